"""Without clusters, long rows are split into parts by their lengths (assign_parts.cuh).

All rows view one row of scores, so that large batches stay cheap.
"""

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels._families.sample import bits as bits_of
from dsa_kernels._families.topk.hard_rows import DTYPES, make_row
from helpers.backends import KIB, Backend
from helpers.events import count_events
from helpers.sweeps import sweep
from helpers.topk_checks import K, Output, check_rows_of, int32

pytestmark = pytest.mark.long

SPLIT = 320 * 1024  # The shortest row that CDNA's tuning splits.
PART_EVENT = 15


@pytest.fixture(params=[Backend("emulator64-48k", lanes=64, shared_bytes=48 * KIB).as_param()])
def cdna(request):
    """It has 44 multiprocessors, and so 44 blocks for parts."""
    with request.param.active():
        yield


SHARES = {
    "none is long": ([SPLIT - 1, 9, 0], 0),
    "one among few": ([5, SPLIT, 0], 8),
    "one among many": ([*[3] * 700, SPLIT + 1, 100], 8),
    "the last of the most rows": ([*[0] * 4095, SPLIT], 8),
    "too many rows": ([*[0] * 4096, SPLIT], 0),
    "seven share the blocks": ([SPLIT + 64 * row if row < 7 else 1 for row in range(50)], 7 * 6),
    "only the longest of too many": ([*[SPLIT] * 22, 2 * SPLIT, 7], 8),
    "too many alike": ([SPLIT] * 23, 0),
}


@pytest.mark.parametrize("name", sweep(SHARES, quick=list(SHARES)[:3]))
def test_how_many_blocks_take_parts(cdna, name):
    lengths, parts = SHARES[name]
    row = make_row("normal", 2 * SPLIT, 64, "cpu")
    assert count_events(lambda: check_rows_of(row, lengths, k=64))[PART_EVENT] == parts


@pytest.mark.gpu
@pytest.mark.parametrize("long_rows", [1, 33, 132, 133, 153, 305])
def test_long_rows_share_a_real_gpu(long_rows):
    row = make_row("recency", 4 * SPLIT, K, "cuda")
    with Backend("gpu-portable", "cuda", cluster_blocks=1).active():
        for short_rows in (0, 200, 1500):
            check_rows_of(row, [*[SPLIT + 5] * long_rows, *[3000] * short_rows, len(row)])


@pytest.mark.usefixtures("wild_values")
def test_rows_that_are_cut_short_or_have_no_lengths(topk_backend):
    """The parts are assigned before a row's start and its table have cut it."""
    device, width = topk_backend.device, SPLIT + 1000
    scores = make_row("normal", width, K, device).expand(4, -1)
    starts = int32([0, 1001, width - 7, -1], device)
    expected = reference.topk(scores[:3], K, starts=starts[:3])
    out = dsa_kernels.topk(scores, K, starts=starts)
    assert torch.equal(out[:3], expected)
    assert out[3].eq(-1).all()


@pytest.mark.parametrize("dtype", sweep(DTYPES, quick=DTYPES[2:]))
def test_the_merge_also_writes_values(topk_backend, dtype):
    device = topk_backend.device
    scores = make_row("normal", SPLIT + 3, K, device, dtype).expand(3, -1)
    lengths = int32([100, SPLIT + 3, 5000], device)
    values, expected = torch.zeros(2, 3, K, dtype=dtype, device=device)
    out = dsa_kernels.topk(scores, K, lengths=lengths, out_values=values)
    assert torch.equal(out, reference.topk(scores, K, lengths=lengths, out_values=expected))
    assert torch.equal(bits_of(values), bits_of(expected))


def test_the_merge_also_sorts(topk_backend):
    device, k = topk_backend.device, 512
    scores = make_row("normal", SPLIT, k, device).expand(3, -1)
    lengths = int32([100, SPLIT, 5000], device)
    table = torch.randperm(3 * SPLIT // 64, device=device).int().view(3, -1)
    out = Output(3, k, device)
    dsa_kernels.deepseek_v4_topk_transform_512(
        scores, lengths, table, out.tensor, 64, sort_output=True
    )
    slots = reference.topk(scores, k, lengths=lengths, page_table=table, page_size=64)
    out.assert_holds(slots.gather(1, (slots.long() % 2**32).argsort(dim=1)))
