"""Top-k up to its limits."""

import pytest
import torch

import dsa_kernels
from dsa_kernels._families.topk.hard_rows import make_row
from helpers.topk_checks import MAX_ROWS, MAX_WIDTH, Batch, K, Output, assert_same_rows, shared

pytestmark = pytest.mark.long

GIB = 2**30


@shared
def long_rows(device, length, names, dtype=torch.float32):
    return Batch.of([make_row(name, length, K, device, dtype) for name in names], labels=names)


def test_rows_of_four_million(topk_backend):
    if topk_backend.device == "cpu":
        long_rows("cpu", 2**22, ("normal",)).check()
        return
    batch = long_rows("cuda", 2**22, ("normal", "ascending", "equal", "winners_last", "spike"))
    for part in [batch, *batch.in_groups_of(1)]:
        part.check()


def test_the_widest_row(topk_backend):
    """The winners are planted, from the first position to the last, so no sort is needed."""
    device = topk_backend.device
    dtype = torch.float32 if device == "cuda" else torch.bfloat16
    winners = torch.linspace(0, MAX_WIDTH - 1, K, dtype=torch.float64, device=device).long()
    scores = torch.rand(1, 2**16, device=device).to(dtype).repeat(1, MAX_WIDTH // 2**16)
    scores[0, winners] = 2
    for rows in (1, 140) if device == "cuda" else (1,):
        out = Output(rows, K, device)
        dsa_kernels.topk(scores.expand(rows, -1), K, out=out.tensor)
        out.assert_holds(winners.int().expand(rows, -1))


def test_the_widest_row_of_hard_scores(gpu_topk_backend):
    for dtype in (torch.float32, torch.bfloat16):
        names = ("normal", "late_plateau", "winners_last")
        for batch in long_rows("cuda", MAX_WIDTH, names, dtype).in_groups_of(1):
            batch.check()


def require_gpu_memory(size):
    if torch.cuda.get_device_properties(0).total_memory < size:
        pytest.skip(f"needs {size // GIB} GiB of GPU memory")


@shared
def causal_rows(width):
    return Batch.of([torch.randn(width - 200 * row, device="cuda") for row in range(16)])


@pytest.mark.parametrize(("rows", "width"), [(131072, 16400), (513, 2**22)])
def test_more_than_2_to_the_31_scores(gpu_topk_backend, rows, width):
    require_gpu_memory(32 * GIB)
    distinct = causal_rows(width)
    picks = torch.randint(len(distinct), (rows,), device="cuda")
    scores = distinct.scores[picks]
    assert scores.numel() > 2**31
    out = Output(rows, K, "cuda")
    dsa_kernels.topk(scores, K, lengths=distinct.lengths[picks], out=out.tensor)
    out.assert_holds(distinct.expected[picks])


def test_more_than_2_to_the_31_outputs(gpu_topk_backend):
    require_gpu_memory(32 * GIB)
    batch, rows = long_rows("cuda", 2100, ("normal",)), 2**20 + 1
    out = Output(rows, K, "cuda")
    dsa_kernels.topk(batch.scores.expand(rows, -1), K, out=out.tensor)
    out.assert_holds(batch.expected.expand(rows, -1))


def test_the_most_rows(topk_backend):
    device = topk_backend.device
    rows = 1000 if topk_backend.lanes else MAX_ROWS  # The emulator has a fibre for each lane.
    scores = torch.arange(8.0, device=device).expand(rows, -1)
    lengths = torch.randint(9, (rows,), dtype=torch.int32, device=device)
    assert_same_rows(dsa_kernels.topk(scores, 1, lengths=lengths), lengths[:, None] - 1)
