"""The selection is exact whatever the scores hold."""

import itertools

import pytest
import torch

from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, DTYPES, make_row
from helpers.sweeps import sweep
from helpers.topk_checks import Batch, K, Output, shared

pytestmark = pytest.mark.long

# The row length and the rows of a call choose the strategy: whole or split, direct or streamed.
LENGTHS = {"cpu": [K + 1, 7000, 30000, 131072], "cuda": [K + 1, 7000, 30000, 65536, 131072, 300001]}
ROWS_AT_ONCE = {"cpu": [1, 5, len(DISTRIBUTIONS)], "cuda": [1, 8, len(DISTRIBUTIONS)]}


@shared
def every_distribution(device, dtype, length, k, copies=1):
    names = list(DISTRIBUTIONS) * copies
    return Batch.of([make_row(name, length, k, device, dtype) for name in names], k, labels=names)


@pytest.mark.parametrize("dtype", sweep(DTYPES, quick=[torch.float32]), ids=str)
def test_distributions(topk_backend, dtype):
    device = topk_backend.device
    for length, rows in itertools.product(LENGTHS[device], ROWS_AT_ONCE[device]):
        for batch in every_distribution(device, dtype, length, K).in_groups_of(rows):
            batch.check()


@pytest.mark.parametrize("k", sweep([1, 2, 31, 512, 1000, 2047], quick=[1, 512]))
def test_distributions_with_other_k(topk_backend, k):
    for length in (3000, 20000, 150000) if topk_backend.device == "cuda" else (3000, 40000):
        batch = every_distribution(topk_backend.device, torch.float32, length, k)
        for part in [batch, *batch.in_groups_of(6)]:
            part.check()


@pytest.mark.parametrize("length", [8192, 100000])
def test_distributions_in_a_batch_that_fills_the_gpu(gpu_topk_backend, length):
    every_distribution("cuda", torch.float32, length, K, 7).check()


def test_distributions_in_rows_of_a_million(gpu_topk_backend):
    batch = every_distribution("cuda", torch.float32, 2**20, K)
    for part in [batch, *batch.in_groups_of(1)]:
        part.check()


@shared
def normal_rows(device, rows, length):
    return Batch.of(list(torch.randn(rows, length, device=device)))


def test_many_long_normal_rows(topk_backend):
    normal_rows(topk_backend.device, 64, 262144).check()


@shared
def crowded_thresholds(device):
    """The k-th score sits in a crowd: equal, or a few ulps apart. Its size passes each buffer's."""
    rows, labels = [], []
    for size in [2**power + step for power in range(5, 16) for step in (-1, 0, 1)]:
        for ulps in (1, 16):
            row = torch.rand(50000, device=device)
            order = torch.randperm(len(row), device=device)
            above = K - min(size // 2, K // 2)
            row[order[:above]] += 100
            row[order[above : above + size]] = 8 + torch.randint(ulps, (size,)).to(device) / 2**20
            rows.append(row)
            labels.append(f"{size} scores within {ulps} ulps")
    return Batch.of(rows, labels=labels)


def test_crowds_at_the_threshold(topk_backend):
    batch = crowded_thresholds(topk_backend.device)
    for part in [batch, *batch.in_groups_of(4)]:
        part.check()


@shared
def plateaus_among_near_keys(device):
    """Scores 1, 2, 4 ... 2^31 keys either side of a plateau outlast each round of narrowing."""
    steps = torch.tensor([sign << bit for sign in (1, -1) for bit in range(32)], device=device)
    infinity = 0x7F800000
    centres = [0, 1, -1, 255, -256, 2**23, 0x3F800000, 0x3F7FFFFF, -0x3F800000, -0x3F7FFFFF]
    centres += [infinity - 1, infinity, infinity + 1, 1 - infinity, -infinity]
    rows = []
    for centre in centres:
        keys = torch.full((20000,), centre, device=device)
        keys[: 16 * len(steps)] += steps.repeat(16)
        bits = keys.clamp(-infinity, infinity + 1)
        row = bits.abs().int().view(torch.float32).copysign(bits)
        rows.append(row[torch.randperm(len(row), device=device)])
    return Batch.of(rows, labels=[f"plateau at {centre:#x}" for centre in centres])


def test_the_most_rounds_of_narrowing(topk_backend):
    batch = plateaus_among_near_keys(topk_backend.device)
    for part in [batch, *batch.in_groups_of(2)]:
        part.check()


@shared
def all_patterns(device, dtype):
    """Row i holds the 4,096 bit patterns from 4,096 i - 2,048, so some span a change of sign."""
    patterns = (torch.arange(2**16, device=device) - 2048).short().view(dtype).view(16, -1)
    return Batch.of([row[torch.randperm(4096, device=device)] for row in patterns], 2047)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_16_bit_pattern(topk_backend, dtype):
    all_patterns(topk_backend.device, dtype).check()


@shared
def tied_rows(device, rows):
    return Batch.of(list(torch.randn(rows, 40000, device=device).bfloat16()))


def test_a_row_is_the_same_alone_and_in_a_batch(topk_backend):
    batch = tied_rows(topk_backend.device, 300)
    together = batch.select()
    assert torch.equal(together, batch.expected)
    for row in (0, len(batch) // 2, len(batch) - 1):
        alone = Output(1, K, batch.device)
        batch[row : row + 1].select(alone.tensor)
        alone.assert_holds(together[row : row + 1])
