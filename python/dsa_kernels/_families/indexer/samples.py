"""The indexer's sample calls."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import torch
from torch import Generator, Tensor

import dsa_kernels as dk
from dsa_kernels import reference
from dsa_kernels._families.indexer.layout import HEAD_SIZE, PAGE_KEYS
from dsa_kernels._families.quantize.functions import native_fp8
from dsa_kernels._families.sample import (
    Sample,
    Samples,
    Tensors,
    int32,
    integers,
    log_uniform,
    normal,
    poisoned,
)

K = 2048
# The root-mean-square error of a row's scores, in deviations of the row.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class IndexerSample(Sample):
    """The pages are shuffled, and whatever no row may read is NaN or outside the cache."""

    # Each group is a number of requests, the causal rows of each, and its greatest length.
    groups: tuple[tuple[int, int, int], ...]
    heads: int
    k: int = 64
    writes: Literal["slots", "positions", "scores", "slots and positions"] = "slots"
    is_decode: bool = False  # Every row is passed as a request of its own.
    forced: int = 0  # Sink tokens, and as many local ones.
    # Small integers, and scales that are powers of two, make the arithmetic exact on any device.
    # Gaussian input is for scores alone, since its rounding can change a winner.
    is_exact: bool = True
    allocates: bool = False  # The function makes the output, and pads scores with -inf.
    page_size: int = PAGE_KEYS
    layout: str = "plain"

    def _values(self, generator: Generator, *shape: int, dtype: torch.dtype) -> Tensor:
        if not self.is_exact:
            return (normal(generator, *shape).to(dtype).float() + 0).to(dtype)  # -0 is NaN in fnuz.
        return (integers(generator, 7, *shape) - 3).to(dtype)

    def tensors(self, generator: Generator) -> Tensors:
        requests = [(rows, length) for count, rows, length in self.groups for _ in range(count)]
        counts = [-(-length // self.page_size) for _, length in requests]
        pages = sum(counts) + 1
        keys = self._values(generator, pages, self.page_size, HEAD_SIZE, dtype=torch.float8_e4m3fn)
        scales = (2 << integers(generator, 4, pages, self.page_size)).float()
        if not self.is_exact:
            scales = normal(generator, pages, self.page_size).abs() + 0.5

        table = torch.full((len(requests), max(counts) + 1), 2**30, dtype=torch.int32)
        owned = torch.randperm(pages, generator=generator)[1:].split_with_sizes(counts)
        for row, own, (_, length) in zip(table, owned, requests, strict=True):
            row[: len(own)] = own
            if (used := length % self.page_size) and not self.is_wild:
                keys[own[-1], used:] = scales[own[-1], used:] = torch.nan
        lengths = int32([max(n - back, 0) for rows, n in requests for back in range(rows)[::-1]])
        rows = len(lengths)
        # Other contents have other lengths, but for the last row's.
        lengths[:-1] -= integers(generator, 2, rows - 1) * (lengths[:-1] // 3)
        if self.is_wild:
            lengths[0], table[-1, 0] = 2**31 - 1, -1

        t = {
            "q": self._values(generator, rows, self.heads, HEAD_SIZE, dtype=torch.float8_e4m3fn),
            "weights": self._values(generator, rows, self.heads, dtype=torch.float32),
            "cache": reference.pack_indexer_cache(keys, scales, layout=self.layout),
            "table": table,
            "lengths": lengths,
            "cu_seqlens_q": int32([0, *itertools.accumulate(rows for rows, _ in requests)]),
            "out": poisoned(rows, self.k),
        }
        if self.is_decode:
            t["table"] = table[reference.row_to_batch(t.pop("cu_seqlens_q"), rows)]
        if self.writes == "positions":
            t["offsets"] = integers(generator, 2**30, rows)
        if self.writes == "slots and positions":
            t["positions"] = poisoned(rows, self.k)
        if self.writes == "scores":
            t["out"] = poisoned(rows, table.shape[1] * self.page_size).float()
        return t

    def _run(self, module: Any, t: Tensors, **options: Any) -> Any:
        inputs = t["q"], t["weights"], t["cache"], t["table"], t["lengths"]
        options |= {"cu_seqlens_q": t.get("cu_seqlens_q"), "layout": self.layout}
        if self.writes == "scores":
            return module.indexer_scores(*inputs, **options)
        options.setdefault("slots", self.writes != "positions")
        return module.indexer_topk(
            *inputs,
            self.k,
            offsets=t.get("offsets"),
            sink_tokens=self.forced,
            local_tokens=self.forced,
            **options,
        )

    def call(self, t: Tensors) -> None:
        if native_fp8(t["q"].device) == torch.float8_e4m3fnuz:
            # The same bytes mean half as much there, in both the queries and the keys.
            t = t | {"q": t["q"].view(torch.float8_e4m3fnuz), "weights": 4 * t["weights"]}
        if self.allocates:
            t["out"].copy_(self._run(dk, t))
        elif "positions" in t:
            self._run(dk, t, out=t["out"], out_positions=t["positions"])
        else:
            self._run(dk, t, out=t["out"])

    def reference(self, t: Tensors) -> None:
        t["out"].copy_(self._run(reference, t))
        if "positions" in t:
            t["positions"].copy_(self._run(reference, t, slots=False))

    def agrees(self, name: str, got: Tensors, expected: Tensors) -> bool:
        """In an `out` that is passed, scores past a row's length are unspecified."""
        if name != "out" or self.writes != "scores" or self.allocates:
            return super().agrees(name, got, expected)
        tolerance = 0 if self.is_exact else TOLERANCE
        rows = zip(got["out"], expected["out"], expected["lengths"].tolist(), strict=True)
        return all(
            (row[:n] - right[:n]).square().mean().sqrt() <= tolerance * right[:n].std()
            for row, right, n in rows
        )


def _forms(rows: int) -> list[Sample]:
    groups = ((1, rows - 3, 130 * rows), (1, 2, 70), (1, 1, 30 * rows))
    return [
        IndexerSample(groups, 32, writes="scores"),
        IndexerSample(groups, 32, 16, writes="positions", forced=2),
        IndexerSample(groups, 64, 16, is_decode=True, writes="slots and positions"),
        IndexerSample(groups, 16, 16, page_size=32, layout="tiled"),
    ]


def _launches() -> Iterator[IndexerSample]:
    every_tile = tuple((1, rows, 200 + 64 * rows) for rows in (1, 2, 3, 4, 0, 6, 7, 21))
    for heads, is_decode in itertools.product((32, 64), (False, True)):
        yield IndexerSample(every_tile, heads, is_decode=is_decode, forced=3 * is_decode)
        yield IndexerSample(every_tile, heads, writes="scores", is_decode=is_decode, is_exact=False)
    yield IndexerSample(every_tile, 32, writes="scores", allocates=True)
    # The forms for which sm90 too takes the portable kernels.
    for heads, page_size, layout in (
        (8, 128, "plain"),
        (16, 16, "plain"),
        (32, 256, "tiled"),
        (64, 32, "tiled"),
    ):
        for is_decode in (False, True):
            yield IndexerSample(
                every_tile, heads, is_decode=is_decode, forced=3, page_size=page_size, layout=layout
            )
    for heads in (32, 64):  # Even tiles, which each warp schedules for itself.
        yield IndexerSample(((40, 5, 300),), heads)
        yield IndexerSample(((1, 19, 900),), heads, writes="positions")
    # Enough steps for each block to go round its ring.
    yield IndexerSample(((1, 70, 16_000),), 64, K, forced=5)
    yield IndexerSample(((1, 9, 16_000),), 32, K, is_decode=True)
    for short_requests in (8, 40):  # The selection is scheduled, and then has stragglers.
        groups = ((1, 4, 33_000), (short_requests, 4, 100))
        yield IndexerSample(groups, 32, is_decode=short_requests == 8)
    yield IndexerSample(((130, 32, 40),), 32, 16)  # Two chunks, and too many requests to hand over.


def _draw(random: Random) -> IndexerSample:
    counts = random.choices([1, 1, 2, 3, 4, 6, 8, 19], k=log_uniform(random, 1, 4))
    forced = random.choice([0, 0, 16])
    is_usual = random.random() < 0.6
    return IndexerSample(
        tuple((1, rows, log_uniform(random, 64, 2**15)) for rows in counts),
        random.choice([32, 64] if is_usual else [8, 16, 32, 64]),
        random.choice([K, 512, random.randint(max(2 * forced, 1), K)]),
        is_decode=random.random() < 0.3,
        forced=forced,
        page_size=PAGE_KEYS if is_usual else 16 << random.randrange(5),
        layout="plain" if is_usual else random.choice(["plain", "tiled"]),
        is_wild=random.random() < 0.5,
    )


_FEW_TILES = ((1, 1, 300), (1, 4, 200), (1, 9, 500))

SAMPLES = Samples(
    forms=_forms,
    quick=[
        IndexerSample(((1, 1, 12_500), (1, 1, 100)), 64, K, is_decode=True),
        IndexerSample(_FEW_TILES, 32, is_decode=True, forced=3),
        IndexerSample(_FEW_TILES, 64, writes="positions"),
        IndexerSample(_FEW_TILES, 32, writes="scores", is_exact=False),
    ],
    launches=[*_launches()],
    draw=_draw,
    wrong_value=IndexerSample(_FEW_TILES, 32, is_wild=True),
    follows_device_limits=True,
)
