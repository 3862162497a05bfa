"""Each launch plan (csrc/kernels/topk/launch_plan.cuh) selects exactly.

All rows view one row of scores and most are short, so that large batches stay cheap.
"""

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels._families.topk.hard_rows import make_row
from helpers.sweeps import sweep
from helpers.topk_checks import K, Output, check_rows_of, int32

pytestmark = pytest.mark.long

# Both sides of each switch of an H100, of the emulator's 44 multiprocessors, and of both.
H100_ROWS = [7, 8, 30, 31, 120, 121, 132, 133, 263, 264, 265]
EMULATOR_ROWS = [2, 3, 10, 11, 40, 41, 44, 45, 87, 88, 89]
SHARED_ROWS = [257, 512, 513, 1024, 1025]


@pytest.mark.parametrize("width", sweep([16384, 100_001, 300_001], quick=[100_001]))
def test_a_few_long_rows_among_many(topk_backend, width):
    row = make_row("recency", width, K, topk_backend.device)
    for rows in [*(H100_ROWS if topk_backend.device == "cuda" else EMULATOR_ROWS), *SHARED_ROWS]:
        lengths = [index % 3 for index in range(rows)]
        for index, length in [(0, 3000), (rows // 3, 13000), (rows // 2, width // 3), (-1, width)]:
            lengths[index] = length
        check_rows_of(row, lengths)


@pytest.mark.parametrize("width", sweep([200_001, 300_001], quick=[300_001]))
@pytest.mark.parametrize("long_rows", sweep([0, 1, 9], quick=[9]))
def test_a_batch_of_several_schedules(topk_backend, width, long_rows):
    """Neighbours differ in length, so a row that is skipped or mistaken for another shows."""
    row = make_row("normal", width, K, topk_backend.device)
    for rows in (1023, 1027, 1536):
        lengths = [1 + index % 7 for index in range(rows)]
        lengths[rows - long_rows :] = [width - 20_000 * index for index in range(long_rows)]
        check_rows_of(row, lengths, k=8)


@pytest.mark.parametrize("extra", sweep([-1, 0, 1], quick=[0, 1]))
def test_as_many_stragglers_as_their_launch_takes(topk_backend, extra):
    """One too many, and the shorter class goes to the next launch. A row must be in just one."""
    most, batches = (80, (200, 300)) if topk_backend.device == "cuda" else (40, (60, 100))
    row = make_row("normal", 65_537, 64, topk_backend.device)
    for rows in batches:
        lengths = [65_537, 65_536, *[32_769] * (most - 2 + extra), 32_768, 16_377, 16_376]
        check_rows_of(row, [*lengths, *[3] * (rows - len(lengths))], k=64)


def test_the_longest_short_row_at_every_alignment(topk_backend):
    device, rows = topk_backend.device, 300
    scores = make_row("normal", 40_000, 64, device, torch.bfloat16).expand(rows, -1)
    starts = int32([row % 8 for row in range(rows)], device)
    lengths = int32([*[16_376] * 8, *[16_384] * 8, *[5] * (rows - 16)], device)
    out = Output(rows, 64, device)
    dsa_kernels.topk(scores, 64, lengths=lengths, starts=starts, out=out.tensor)
    out.assert_holds(reference.topk(scores, 64, lengths=lengths, starts=starts))


def test_the_last_groups_are_spread_over_spare_blocks(topk_backend):
    """Each batch's groups take a few more than half of the blocks."""
    row = make_row("normal", 40_000, 64, topk_backend.device)
    for rows in (31, 32, 61, 64, 75) if topk_backend.device == "cuda" else (11, 21, 25):
        check_rows_of(row, [len(row) - 7 * index for index in range(rows)], k=64)
    check_rows_of(row, [len(row), 20_000] * (22 if topk_backend.device == "cuda" else 7), k=64)


@pytest.mark.parametrize(
    "distribution", sweep(["normal", "ties", "ascending", "winners_in_one_slice"], quick=["ties"])
)
@pytest.mark.parametrize("k", [1, K])
def test_a_row_of_millions(topk_backend, distribution, k):
    row = make_row(distribution, 3 * 2**20 + 5, k, topk_backend.device)
    for lengths in ([len(row)], [5], [len(row), 9000]):
        check_rows_of(row, lengths, k)


@pytest.mark.parametrize(
    "distribution",
    ["sample_highest", "sample_lowest", "cdna_samples_highest", "cdna_samples_lowest_rising"],
)
def test_a_coarse_sample_that_misleads(topk_backend, distribution):
    row = make_row(distribution, 70_001, K, topk_backend.device)
    check_rows_of(row, [len(row)] + [0] * 1023)


@pytest.mark.parametrize("long_rows", sweep([1, 8, 25], quick=[8]))
@pytest.mark.parametrize("other_length", sweep([0, 1, 2, 700], quick=[1, 700]))
def test_long_rows_among_idle_or_short_ones_in_a_wide_buffer(topk_backend, long_rows, other_length):
    row = make_row("normal", 400_000, 64, topk_backend.device)
    for rows in (60, 256):
        lengths = [other_length] * rows
        lengths[3 : 3 + 2 * long_rows : 2] = [len(row), *[70_000] * (long_rows - 1)]
        check_rows_of(row, lengths, k=64)
