"""The tensors of a top-k case, and the check of an answer."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dsa_kernels import reference
from dsa_kernels._bench.case import Call, Workload
from dsa_kernels._bench.timing import EVICTING_BYTES


@dataclass
class TopkWorkload(Workload):
    """Paged if it has a table. Otherwise ragged, with each row's start as its offset."""

    scores: Tensor
    k: int
    lengths: Tensor
    starts: Tensor
    table: Tensor | None
    page_size: int
    cold_calls: int  # How many successive calls must miss the cache.
    is_sorted: bool = False

    @property
    def live_bytes(self) -> int:
        return int(self.lengths.sum()) * self.scores.element_size()

    def producer(self) -> Call:
        return functools.partial(self.scores[:, : int((self.starts + self.lengths).max())].mul_, 1)

    def new_output(self) -> Tensor:
        """Filled with a value that is never right."""
        return self.lengths.new_full((len(self.scores), self.k), -2)

    def copies(self) -> list[Workload]:
        def clone() -> Workload:
            table = None if self.table is None else self.table.clone()
            return replace(self, scores=self.scores.clone(), table=table)

        count = min(self.cold_calls, EVICTING_BYTES // self.live_bytes + 1)
        return [self, *(clone() for _ in range(count - 1))]

    @functools.cached_property
    def expected(self) -> Tensor:
        if self.table is None:
            return reference.ragged_topk(
                self.scores, self.k, self.lengths, self.starts, starts=self.starts
            )
        slots, _ = reference.paged_topk(
            self.scores, self.k, self.lengths, self.table, self.page_size
        )
        return slots.sort().values if self.is_sorted else slots

    def is_right(self, output: Tensor, bit_for_bit: bool) -> bool:
        """A peer may use any order and break ties any way. No peer gets a row shorter than k."""
        if bit_for_bit:
            return torch.equal(output, self.expected)
        columns = self._columns(output).sort(dim=1).values
        positions = columns - self.starts[:, None]
        inside = (positions >= 0) & (positions < self.lengths[:, None])
        if not inside.all() or not columns.diff(dim=1).all():
            return False
        chosen, best = (
            self.scores.gather(1, c).sort(dim=1).values
            for c in (columns, self._columns(self.expected))
        )
        return torch.equal(chosen, best)

    def _columns(self, output: Tensor) -> Tensor:
        """Undoes the mapping. A slot that is not on one of its row's pages gives -1."""
        slots = output.long()
        if self.table is None:
            return slots
        pages, order = self.table.long().sort(dim=1)
        wanted = slots // self.page_size
        found = torch.searchsorted(pages, wanted).clamp(max=pages.shape[1] - 1)
        columns = order.gather(1, found) * self.page_size + slots % self.page_size
        return torch.where(pages.gather(1, found) == wanted, columns, -1)
