"""Each launch plan (csrc/kernels/topk/launch_plan.cuh) selects exactly.

All rows view one row of scores and most are short, so that large batches stay cheap.
"""

import pytest

from helpers.sweeps import sweep
from helpers.topk_checks import K, check_rows_of
from helpers.topk_scores import make_row

# Both sides of each switch of an H100, of the emulator's 44 multiprocessors, and of both.
H100_ROWS = [7, 8, 30, 31, 120, 121, 132, 133, 224, 225, 263, 264, 265]
EMULATOR_ROWS = [2, 3, 10, 11, 40, 41, 44, 45, 64, 65, 87, 88, 89]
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


@pytest.mark.parametrize(
    "distribution", sweep(["normal", "ties", "ascending", "winners_in_one_slice"], quick=["ties"])
)
@pytest.mark.parametrize("k", [1, K])
def test_a_row_split_over_several_clusters(topk_backend, distribution, k):
    shortest_split = 1536 * 1024
    row = make_row(distribution, 3 * 2**20 + 5, k, topk_backend.device)
    for lengths in ([len(row)], [shortest_split], [shortest_split - 1], [5], [len(row), 9000]):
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
