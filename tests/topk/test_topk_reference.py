"""The reference against answers worked out from the contract. Other tests trust it."""

import math

import pytest
import torch

from dsa_kernels import reference
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, DTYPES, INF, NAN, make_row
from helpers.topk_checks import INT32_MAX, int32


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1, 9, 3, 7, 8], [1, 3, 4]),
        ([-5, -1, -3, -2, -4], [1, 2, 3]),
        ([2, 2, 5, 2, 2], [0, 1, 2]),
        ([-0.0, -1, -0.0, -0.0, 0.0], [0, 2, 3]),
        ([INF, INF, INF, NAN, -NAN], [0, 3, 4]),
        ([-NAN, -NAN, 1, -NAN, NAN], [0, 1, 3]),
        ([-INF, -INF, -INF, -INF, -9], [0, 1, 4]),
        ([4, 1], [0, 1, -1]),
    ],
)
def test_rank_and_order(device, dtype, scores, expected):
    scores = torch.tensor([scores], dtype=dtype, device=device)
    assert reference.topk(scores, 3).tolist() == [expected]


@pytest.mark.parametrize(
    ("start", "length", "expected"),
    [
        (0, 8, [0, 3, 7]),
        (1, 5, [1, 2, 4]),  # Positions count from the start.
        (0, 3, [0, 1, 2]),
        (0, 1, [0, -1, -1]),
        (0, 0, [-1, -1, -1]),
        (0, -4, [-1, -1, -1]),
        (-1, 5, [-1, -1, -1]),
        (-1, 2, [-1, -1, -1]),
        (2, INT32_MAX, [1, 3, 5]),  # Above k, the length is cut to the row.
        (6, 4, [0, 1, -1]),
        (9, 4, [-1, -1, -1]),
        (9, 3, [0, 1, 2]),  # Up to k no score is read, so nothing is cut.
    ],
)
def test_windows(start, length, expected):
    scores = torch.tensor([[9.0, 1, 4, 8, 2, 6, 3, 7]])
    chosen = reference.topk(scores, 3, lengths=int32([length]), starts=int32([start]))
    assert chosen.dtype == torch.int32
    assert chosen.tolist() == [expected]


def test_padding_is_not_offset():
    scores = torch.tensor([[1.0, 5, 2, 6]] * 2)
    chosen = reference.ragged_topk(scores, 2, int32([3, 1]), int32([10, 20]), starts=int32([1, 1]))
    assert chosen.tolist() == [[10, 12], [20, -1]]


def test_pages():
    scores = torch.tensor([[0.0, 1, 5, 2, 6, 3, 9]] * 5)
    mapped, raw = reference.paged_topk(
        scores,
        2,
        int32([4, 6, 1, 4, 4]),
        int32([[7, 3], [5, 1]]),
        2,
        starts=int32([1, 1, 1, 1, 1]),
        row_to_batch=int32([0, 1, 1, 2, -1]),
    )
    # The second row's length is cut to the four positions that two pages cover.
    assert raw.tolist() == [[1, 3], [1, 3], [0, -1], [-1, -1], [-1, -1]]
    assert mapped.tolist() == [[15, 7], [11, 3], [10, -1], [-1, -1], [-1, -1]]


def test_requests_of_rows():
    assert reference.row_to_batch(int32([1, 3, 3, 4]), 6).tolist() == [-1, 0, 0, 2, 3, 3]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_agrees_with_sorting_in_python(device, dtype):
    for distribution in DISTRIBUTIONS:
        row = make_row(distribution, 5000, 1500, device, dtype)
        keys = [(0, 0) if math.isnan(score) else (1, -score) for score in row.tolist()]
        expected = sorted(sorted(range(len(keys)), key=keys.__getitem__)[:1500])
        assert reference.topk(row[None], 1500).tolist() == [expected], distribution
