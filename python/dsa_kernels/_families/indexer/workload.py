"""The tensors of an indexer case, and the check of a contender's winners."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dsa_kernels import reference
from dsa_kernels._bench.case import Call, Workload
from dsa_kernels._families.indexer.layout import HEAD_SIZE, PAGE_KEYS
from dsa_kernels._families.quantize.functions import native_fp8

K = 2048
CHECKED_ROWS = 4
# In deviations of a row. A tensor core's rounding can swap winners that are this close.
TOLERANCE = 2e-3
# Long cases are bound by the GPU's power, so each contender starts after the same rest.
REST_SECONDS, RESTS_FROM_SCORES = 0.15, 2**24


@dataclass(frozen=True)
class IndexerWorkload(Workload):
    requests: Sequence[tuple[int, int]]  # Each one's causal rows, and the length of the last.
    q: Tensor
    weights: Tensor
    caches: Sequence[Tensor]  # As of successive layers. A call reads the first.
    table: Tensor
    lengths: Tensor
    cu_seqlens_q: Tensor | None
    layout: str

    @classmethod
    def gaussian(
        cls, requests: Sequence[tuple[int, int]], heads: int, width: int, caches: int, device: str
    ) -> "IndexerWorkload":
        """In the FP8 type and the layout that servers use on the device."""
        dtype = native_fp8(torch.device(device))
        layout = "tiled" if device != "cpu" and torch.version.hip else "plain"

        def fp8(*shape: int) -> Tensor:
            return torch.randn(shape, dtype=torch.bfloat16, device=device).to(dtype)

        counts = [-(-length // PAGE_KEYS) for _, length in requests]
        pages = sum(counts)
        scales = torch.rand(caches * pages, PAGE_KEYS, device=device) + 0.5
        pool = reference.pack_indexer_cache(
            fp8(caches * pages, PAGE_KEYS, HEAD_SIZE), scales, layout=layout
        )
        table = torch.zeros(len(requests), width // PAGE_KEYS, dtype=torch.int32)
        for row, own in zip(table, torch.randperm(pages).split(counts), strict=True):  # type: ignore[no-untyped-call]
            row[: len(own)] = own
        lengths = [n for rows, last in requests for n in range(last - rows + 1, last + 1)]
        bounds = torch.tensor([0, *(rows for rows, _ in requests)]).cumsum(0).int()
        return cls(
            requests,
            fp8(len(lengths), heads, HEAD_SIZE),
            torch.randn(len(lengths), heads, device=device),
            pool.view(caches, pages, -1).unbind(),
            table.to(device),
            torch.tensor(lengths, dtype=torch.int32, device=device),
            None if all(rows == 1 for rows, _ in requests) else bounds.to(device),
            layout,
        )

    @property
    def cache(self) -> Tensor:
        return self.caches[0]

    def row_requests(self) -> Tensor:
        if self.cu_seqlens_q is None:
            return torch.arange(len(self.q), dtype=torch.int32, device=self.q.device)
        return reference.row_to_batch(self.cu_seqlens_q, len(self.q))

    def new_output(self) -> Tensor:
        return self.lengths.new_full((len(self.q), K), -99)

    @functools.cached_property
    def checked_rows(self) -> list[tuple[int, Tensor, Tensor]]:
        """Some rows, each with the reference's scores and the slot of each."""
        checked, requests = [], self.row_requests()
        for row in sorted(
            {(len(self.q) - 1) * i // (CHECKED_ROWS - 1) for i in range(CHECKED_ROWS)}
        ):
            one, pages = slice(row, row + 1), self.table[requests[row]]
            inputs = self.q[one], self.weights[one], self.cache, pages[None], self.lengths[one]
            slots = pages[:, None] * PAGE_KEYS + torch.arange(PAGE_KEYS, device=pages.device)
            live = slice(int(self.lengths[row]))
            scores = reference.indexer_scores(*inputs, layout=self.layout)
            checked.append((row, scores[0, live], slots.flatten()[live]))
        return checked

    def is_right(self, output: Any, bit_for_bit: bool) -> bool:
        """Scores differ between devices in their last bits, so no contender is held to the bit."""
        for row, scores, slots in self.checked_rows:
            won = torch.isin(slots, output[row])
            if won.sum() != min(K, len(scores)):
                return False
            if not won.all() and scores[~won].max() - scores[won].min() > TOLERANCE * scores.std():
                return False
        return True

    def producer(self) -> Call:
        return functools.partial(self.weights.mul_, 1)

    def reset(self) -> None:
        if self.q.is_cuda and self.lengths.sum() >= RESTS_FROM_SCORES:
            time.sleep(REST_SECONDS)

    def copies(self) -> list[Workload]:
        return [replace(self, caches=[cache]) for cache in self.caches]
