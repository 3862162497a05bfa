"""Top-k's sample calls."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import torch
from torch import Generator, Tensor

import dsa_kernels as dk
from dsa_kernels import _runtime, reference
from dsa_kernels._families.sample import (
    Sample,
    Samples,
    Tensors,
    int32,
    integers,
    log_uniform,
    poisoned,
)
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, DTYPES, make_row

K, PAGE_SIZE = 2048, 64


class _Form(NamedTuple):
    takes: str  # Its tensors besides `scores`, `lengths` and `out`.
    call: Callable[[Tensors, int], object]  # Given those, and k.
    page_size: int = PAGE_SIZE
    sorts: bool = False


def _topk(t: Tensors, k: int) -> Tensor:
    return dk.topk(
        t["scores"],
        k,
        lengths=t["lengths"],
        starts=t["starts"],
        out=t["out"],
        offsets=t.get("offsets"),
        page_table=t.get("table"),
        page_size=PAGE_SIZE if "table" in t else 1,
        table_rows=t.get("table_rows"),
        out_positions=t.get("positions"),
        out_values=t.get("values"),
    )


def _op(name: str, arguments: str) -> Callable[[Tensors, int], None]:
    """One of upstream's ops, whose schemas are fixed."""
    names = arguments.split()
    return lambda t, k: _runtime.call(name, *[t[each] for each in names])


_FORMS = {
    "topk": _Form("starts", _topk),
    "op_transform_fused": _Form(
        "starts table cu_seqlens_q",
        _op("fast_topk_transform_fused", "scores lengths out table cu_seqlens_q starts"),
        page_size=1,
    ),
    "op_transform_ragged_fused": _Form(
        "starts offsets",
        _op("fast_topk_transform_ragged_fused", "scores lengths out offsets starts"),
    ),
    "deepseek_v4_sorted": _Form(
        "table",
        lambda t, k: dk.deepseek_v4_topk_transform_512(
            t["scores"], t["lengths"], t["table"], t["out"], PAGE_SIZE, sort_output=True
        ),
        sorts=True,
    ),
    "transform_paged": _Form(
        "table positions",
        lambda t, k: dk.topk_transform_paged(
            t["scores"], t["lengths"], t["table"], t["out"], PAGE_SIZE, t["positions"]
        ),
    ),
    "transform_packed_v2": _Form(
        "starts table table_rows",
        lambda t, k: dk.topk_transform_packed_v2(
            t["scores"],
            t["lengths"],
            t["table"],
            t["out"],
            PAGE_SIZE,
            row_starts=t["starts"],
            row_to_batch=t["table_rows"],
        ),
    ),
    "topk_with_values": _Form("starts table table_rows positions values", _topk),
    "topk_with_offsets": _Form("starts offsets", _topk),
    "op_fast_topk": _Form("starts", _op("fast_topk", "scores out lengths starts")),
    "op_deepseek_v4": _Form(
        "table positions",
        lambda t, k: _runtime.call(
            "deepseek_v4_topk_transform_512",
            *(t["scores"], t["lengths"], t["table"], t["out"], PAGE_SIZE, t["positions"]),
        ),
    ),
    "transform_ragged_v2": _Form(
        "starts offsets",
        lambda t, k: dk.topk_transform_ragged_v2(
            t["scores"],
            t["lengths"],
            out_offsets=t["offsets"],
            out_indices=t["out"],
            row_starts=t["starts"],
        ),
    ),
}
# Between them these write every kind of output.
_MAIN_FORMS = [*_FORMS][:7]


class _Window(NamedTuple):
    distribution: str
    length: int
    start: int


@dataclass(frozen=True)
class TopkSample(Sample):
    """Each row repeats one of a few windows, so that the reference sorts few rows."""

    form: str
    dtype: torch.dtype
    k: int
    rows: int
    width: int
    # With two distributions, at most four rows are long, and those hold them. Otherwise every
    # window is random, in its length and start too.
    hard_rows: tuple[str, str] | None = None

    def _windows(self, random: Random) -> tuple[list[_Window], list[int]]:
        """The windows, and the one that each row holds. The first is the first row's."""
        if self.hard_rows is None:
            windows = [self._random_window(random) for _ in range(min(self.rows, 4))]
            return windows, [0, *random.choices(range(len(windows)), k=self.rows - 1)]
        # The first and last rows reach both ends of the allocation.
        hard = _Window(self.hard_rows[0], self.width - 3, 3)
        if self.rows == 1 and self.k != K:
            return [hard], [0]
        windows = [
            _Window("sample_highest", self.width, 0),
            hard,
            _Window(self.hard_rows[1], 5001, 1),
            _Window("normal", self.width // 2, 2),
            *(_Window("normal", length, 0) for length in (7, 1)),
        ]
        between = [2, 3, *[4, 5] * self.rows][: max(self.rows - 2, 0)]
        picks = [0, *between, 1][: self.rows]
        return windows[: max(picks) + 1], picks

    def _random_window(self, random: Random) -> _Window:
        start = random.choice([0, random.randrange(64)])
        longest = self.width - start
        lengths = longest, random.randint(1, longest), log_uniform(random, longest // 64, longest)
        return _Window(random.choice([*DISTRIBUTIONS]), random.choice(lengths), start)

    def tensors(self, generator: Generator) -> Tensors:
        form = _FORMS[self.form]
        takes = form.takes.split()
        windows, picks = self._windows(Random(int(integers(generator, 2**31 - 1))))
        starts = [window.start if "starts" in takes else 0 for window in windows]
        scores = torch.full((len(windows), self.width), torch.nan, dtype=self.dtype)
        for row, start, (name, length, _) in zip(scores, starts, windows, strict=True):
            row[start : start + length] = make_row(
                name, length, self.k, "cpu", self.dtype, generator
            )
        lengths = [window.length for window in windows]
        if self.is_wild:
            lengths[0] = 2**31 - 1

        held, pages = int32(picks), -(-self.width // form.page_size)
        t = {"windows": held, "scores": scores[held], "lengths": int32(lengths)[held]}
        if "table" in takes:
            table = integers(generator, 2**30 // form.page_size, len(windows), pages)
            t["table"] = table if "table_rows" in takes else table[held]
        optional = {
            "starts": int32(starts)[held],
            "offsets": integers(generator, 2**30, len(windows))[held],
            "table_rows": held.clone(),
            "cu_seqlens_q": torch.arange(self.rows + 1, dtype=torch.int32),
            "positions": poisoned(self.rows, self.k),
            "values": torch.ones(self.rows, self.k, dtype=self.dtype),
        }
        t |= {name: optional[name] for name in takes if name in optional}
        return t | {"out": poisoned(self.rows, self.k)}

    def call(self, t: Tensors) -> None:
        _FORMS[self.form].call(t, self.k)

    def reference(self, t: Tensors) -> None:
        form = _FORMS[self.form]
        held = t["windows"].tolist()
        a_row_of = {window: row for row, window in enumerate(held)}
        rows, places = [*a_row_of.values()], [[*a_row_of].index(window) for window in held]
        shared = {"cu_seqlens_q", *(["table"] if "table_rows" in t else [])}
        few = {name: each if name in shared else each[rows] for name, each in t.items()}
        few["out"] = reference.topk(
            few["scores"],
            self.k,
            lengths=few["lengths"],
            starts=few.get("starts"),
            offsets=few.get("offsets"),
            page_table=few.get("table"),
            page_size=form.page_size if "table" in t else 1,
            table_rows=few.get("table_rows"),
            out_positions=few.get("positions"),
            out_values=few.get("values"),
        )
        if form.sorts:  # As unsigned words, which puts -1 last.
            few["out"] = few["out"].gather(1, (few["out"].long() % 2**32).argsort(1))
        for name in t.keys() & {"out", "positions", "values"}:
            t[name].copy_(few[name][places])


# Rows and width choose the launch. Widths are odd, so rows are unaligned and end inside a vector.
_SHAPES = [(1, 300001), (3, 131071), (8, 70001), (16, 131071), (32, 70001), (64, 70001)]
_SHAPES += [(128, 40001), (250, 40001), (300, 40001), (300, 16001), (300, 270001)]
_SHAPES += [(1024, 20001), (520, 70001)]
# These alone reach their kernels, of which each type of score has its own.
_RARE_SHAPES = [(5, 8191), (620, 8191), (1, 1600001)]
# These overflow the candidates, crowd the threshold's bin, or fall outside the sampled range.
_HARD_ROWS = ["ties", "sample_lowest", "equal", "outliers_on_a_cluster", "all_nan"]
_HARD_ROWS += ["winners_in_one_slice", "k+1_inf", "ladder", "cdna_samples_highest"]


def _launches() -> Iterator[TopkSample]:
    forms, hard = itertools.cycle(_MAIN_FORMS), itertools.cycle(_HARD_ROWS)
    for index, shape in enumerate(_SHAPES + _RARE_SHAPES):
        narrow_types = DTYPES[1:] if shape in _RARE_SHAPES else [DTYPES[1 + index % 2]]
        for dtype, k in [(torch.float32, K), *((dtype, 511) for dtype in narrow_types)]:
            yield TopkSample(next(forms), dtype, k, *shape, (next(hard), next(hard)))
    for dtype in DTYPES:
        yield TopkSample("topk_with_values", dtype, 511, 3, 20001, (next(hard), next(hard)))


def _draw(random: Random) -> TopkSample:
    k = random.choice([K, K, 1024, 512, random.randint(1, K)])
    rows = log_uniform(random, 1, 300)
    most_scores = 2**24 if random.random() < 0.1 else 2**21
    width = log_uniform(random, 4096, min(most_scores // rows, 2**20))
    if random.random() < 0.05:  # A batch whose launches run side by side.
        rows, width = random.randint(133, 300), random.randint(33_000, 50_000)
    form, dtype = random.choice(_MAIN_FORMS), random.choice([torch.float32, *DTYPES])
    return TopkSample(form, dtype, k, rows, width, is_wild=random.random() < 0.1)


SAMPLES = Samples(
    forms=lambda rows: [TopkSample(form, torch.float32, 16, rows, 100 * rows) for form in _FORMS],
    quick=[
        TopkSample("op_transform_fused", torch.float32, K, 1, 330001, ("ties", "ties")),
        TopkSample("transform_paged", torch.float32, K, 40, 20001, ("spike", "k+1_inf")),
        TopkSample("transform_packed_v2", torch.float32, 512, 140, 33001, ("ties", "3000_nan")),
        TopkSample("transform_ragged_v2", torch.bfloat16, 512, 300, 8191, ("around_74", "equal")),
    ],
    launches=[*_launches()],
    draw=_draw,
    wrong_value=TopkSample("transform_paged", torch.float32, 16, 3, 500, is_wild=True),
    follows_device_limits=True,
)
