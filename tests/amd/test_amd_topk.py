"""Top-k's machine code on hard rows. The shapes step past each place where a plan may change."""

import itertools
import random

import pytest
import torch

import dsa_kernels as dk
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, DTYPES, make_row
from helpers.interpreter.comparison import compare_call

INT = torch.int32
K = 2048


def check(gpu, dtype, rows, width, scores=None, form=None, k=None, long_rows=2):
    """The first of the long rows is as long as it can be. The rest have at most two scores."""
    scores = scores or random.choice([*DISTRIBUTIONS])
    form = form or random.choice(["plain", "values", "paged", "packed", "ragged"])
    k = k or random.choice([K, K, K, 512, random.randint(1, K)])
    # Memory that is never touched costs nothing.
    x = torch.empty(rows, width + random.choice([0, 0, 0, 3]), dtype=dtype)[:, :width]
    lengths = torch.randint(min(3, width + 1), (rows,), dtype=INT)
    starts = torch.zeros(rows, dtype=INT)
    for turn, row in enumerate(random.sample(range(rows), min(long_rows, rows))):
        x[row] = make_row(scores, width, k, "cpu", dtype)
        if form not in ("paged", "sorted"):
            starts[row] = min(random.choice([0, random.randrange(9)]), width - 1)
        longest = width - int(starts[row])
        lengths[row] = random.randint(0, longest) if turn else longest
    page = random.choice([1, 64]) if rows * width < 2**22 else 64
    table = torch.randint(2**20, (3 if form == "packed" else rows, width // page + 1), dtype=INT)
    small, wants_positions = torch.randint(3, (rows,), dtype=INT), random.random() < 0.5

    def call():
        out, positions = torch.full((2, rows, k), -9, dtype=INT)
        values = torch.zeros(rows, k, dtype=dtype) if form == "values" else None
        if form in ("plain", "values"):
            dk.topk(x, k, lengths=lengths, starts=starts, out=out, out_values=values)
        elif form == "paged":
            raw = positions if wants_positions else None
            dk.topk_transform_paged(x, lengths, table, out, page, raw)
        elif form == "sorted":
            dk.deepseek_v4_topk_transform_512(x, lengths, table, out, page, sort_output=True)
        elif form == "packed":
            dk.topk_transform_packed_v2(
                x, lengths, table, out, page, row_starts=starts, row_to_batch=small
            )
        else:
            dk.topk_transform_ragged_v2(
                x, lengths, out_offsets=small, out_indices=out, row_starts=starts
            )
        return out, positions if values is None else values

    compare_call(gpu, f"{form} top-{k} of {rows} x {width} {dtype}, {scores}", call)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "widths", [(2049, 4096, 5000), (8192, 12001, 16384), (16385, 32768), (65536, 90000)], ids=str
)
def test_every_distribution(gpu, dtype, widths):
    for scores in DISTRIBUTIONS:
        check(gpu, dtype, random.choice([1, 3, 8]), random.choice(widths), scores)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_distribution_in_a_split_row(gpu, dtype):
    for scores in DISTRIBUTIONS:
        rows, width = random.choice([1, 8, 64]), random.choice([131072, 140001, 300001])
        check(gpu, dtype, rows, width, scores, long_rows=1)


def test_every_distribution_among_many_rows(gpu):
    cus = gpu.target.cus
    for scores, dtype in zip(DISTRIBUTIONS, itertools.cycle(DTYPES)):
        check(gpu, dtype, 2 * cus + 1, random.choice([3000, 9000, 16376]), scores, long_rows=6)
        check(gpu, dtype, cus // 2 + 1, 140001, scores, long_rows=1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_longest_row_the_most_rows_and_sorted_results(gpu, dtype):
    check(gpu, dtype, 1, 2**20, k=K)
    for blocks_per_cu, width in itertools.product((1, 4, 8), (4096, 16376)):
        check(gpu, dtype, blocks_per_cu * gpu.target.cus + 1, width, long_rows=4)
    for width in (100, 3000, 40000, 131072):
        check(gpu, dtype, 3, width, form="sorted", k=random.choice([512, 1024]))


def test_batches_on_both_sides_of_each_count_of_parts(gpu):
    edges = {2 * gpu.target.cus // parts for parts in (1, 2, 3, 4, 6, 8, 16, 32)}
    for rows in sorted(edges | {edge + 1 for edge in edges} | {16, 32, 64, 128, 1024}):
        check(gpu, random.choice(DTYPES), rows, random.choice([50000, 98304, 140001]))


def test_random_widths(gpu):
    for _ in range(200):
        width = int(2 ** random.uniform(0, 17))
        check(gpu, random.choice(DTYPES), random.randint(1, 3), width, long_rows=3)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("rows", "width"), [(1, 12000), (1, 81920), (0, 163840), (1, 2**19)])
def test_rows_that_mislead_the_sample(gpu, dtype, rows, width, monkeypatch):
    """Watches where the kernel samples a row, and puts the best or the worst scores just there."""
    rows = rows or gpu.target.cus
    x, lengths = torch.empty(rows, width, dtype=dtype), torch.zeros(rows, dtype=INT)
    row, lengths[0] = x[0], width

    def call():
        return [dk.topk(x, K, lengths=lengths)]

    monkeypatch.setattr(gpu, "clock", 1_000_000)  # It salts the second sample.
    # In a falling row, what a kernel reads apart from its sample lies together.
    row.copy_(torch.linspace(1, -1, width))
    compare_call(gpu, "falling row", call)
    for attempt in ("first sample", "first two samples"):
        sampled = gpu.scattered_reads(row, call)
        assert sampled.any() or width <= 16384  # A row that short may be read whole.
        row.copy_(torch.linspace(-1, 1, width) - 100 * sampled)
        compare_call(gpu, f"row that is lowest in its {attempt}", call)
        # Fewer than k, spread over the row.
        raised = sampled & (torch.arange(width) // 16 % (sampled.sum() // 1500 + 1) == 0)
        row.copy_(torch.linspace(1, -1, width) + raised * (100 + torch.rand(width)))
        compare_call(gpu, f"row that is highest in its {attempt}", call)
