"""The selection is exact on both sides of every switch: lengths, row counts and layouts."""

import mmap

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels._families.topk.hard_rows import DTYPES, NAN, make_row
from helpers.sweeps import sweep
from helpers.topk_checks import INT32_MAX, Batch, K, Output, int32, shared
from helpers.topk_forms import FORMS, Call

# Internal capacities are powers of two, or halfway between two.
CAPACITIES = sorted(base << power for base in (2048, 3072) for power in range(8))[:-1]
ROW_COUNTS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 66, 67, 128, 132, 133, 264, 265, 300, 600]


def edged_row(length, device, dtype=torch.float32):
    """Normal scores whose first and last win, so that losing either end shows."""
    row = torch.randn(length, device=device)
    row[:1] = row[-1:] = 9
    return row.to(dtype)


@shared
def around(device, dtype, capacity, start, width):
    rows = [edged_row(capacity + step, device, dtype) for step in (-1, 0, 1)]
    return Batch.of(rows, starts=[start] * 3 if start else None, width=width)


@pytest.mark.parametrize("capacity", sweep(CAPACITIES, quick=[2048, 8192, 49152]))
def test_lengths_around_a_capacity(topk_backend, capacity):
    device = topk_backend.device
    around(device, torch.float32, capacity, 0, None).check()
    for dtype in (torch.float32, torch.bfloat16):
        for start, width in [(0, 2**18 + 8), (3, None)]:
            batch = around(device, dtype, capacity, start, width)
            for part in [batch, *batch.in_groups_of(1)]:
                part.check()


@pytest.mark.parametrize("capacity", sweep(CAPACITIES, quick=[2048, 8192, 49152]))
def test_widths_around_a_capacity(topk_backend, capacity):
    """The host chooses by the buffer's width, and an unaligned row spans one more vector."""
    batch = around(topk_backend.device, torch.float32, capacity, 3, None)
    for row in range(3):
        window = batch.scores[row : row + 1, 3 : 3 + capacity + row - 1]
        for rows in (1, 40, 300) if topk_backend.device == "cuda" else (1, 12):
            out = Output(rows, K, batch.device)
            dsa_kernels.topk(window.expand(rows, -1), K, out=out.tensor)
            out.assert_holds(batch.expected[row].expand(rows, -1))


@shared
def every_capacity(device, dtype, longest, copies):
    lengths = [size + step for size in CAPACITIES if size <= longest for step in (-1, 0, 1)]
    rows = [edged_row(length, device, dtype) for length in lengths * copies]
    return Batch.of(rows, starts=[row // len(lengths) for row in range(len(rows))], padding=7)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_lengths_around_every_capacity_in_one_batch(topk_backend, dtype):
    if topk_backend.device == "cuda":
        batch = every_capacity("cuda", dtype, 2**18, 7)
        for part in [batch, batch[:128], batch[:64], *batch[:90].in_groups_of(15)]:
            part.check()
    else:
        every_capacity("cpu", dtype, 2**18, 1).check()


@shared
def mixed_rows(device, rows, width):
    """The first row is full. The others' lengths spread geometrically from below k."""
    lengths = (K / 2 * (2 * width / K) ** torch.rand(rows - 1)).int().clamp(max=width).tolist()
    kinds = ["normal", "ties", "recency", "normal", "ascending"]
    lengths = [width, *lengths]
    labels = [kinds[row % len(kinds)] for row in range(rows)]
    scores = [make_row(*pair, K, device) for pair in zip(labels, lengths, strict=True)]
    return Batch.of(scores, labels=labels)


@pytest.mark.parametrize("first", sweep(range(4), quick=[0]))
def test_row_counts(topk_backend, first):
    if topk_backend.device == "cuda":
        batches = [mixed_rows("cuda", 600, width) for width in (8192, 40000, 262144)]
    else:  # The emulator is slower. test_topk_launch_plans.py has its switches past 67 rows.
        batches = [mixed_rows("cpu", 67, 131072), mixed_rows("cpu", 133, 8192)]
    for batch in batches:
        for rows in ROW_COUNTS[first::4]:
            if rows <= len(batch):
                batch[:rows].check()


@shared
def one_long_row(device, rows, place):
    return Batch.of([edged_row(131072 if row == place else 3000, device) for row in range(rows)])


@pytest.mark.parametrize("place", [0, -1])
def test_one_long_row_among_short_ones(topk_backend, place):
    for rows in (64, 200) if topk_backend.device == "cuda" else (12,):
        one_long_row(topk_backend.device, rows, place % rows).check()


def test_a_short_row_in_a_wide_buffer(topk_backend):
    Batch.of([edged_row(3000, topk_backend.device)], width=2**20).check()


@pytest.mark.parametrize("k", [1, 2, 3, 33, 512, 1024, 2047, 2048])
def test_lengths_around_k(topk_backend, k):
    Batch.of([edged_row(k + step, topk_backend.device) for step in (-1, 0, 1, 2)], k).check()


def test_contiguous_rows_of_odd_width(topk_backend):
    for dtype in DTYPES:
        batch = Batch.of([edged_row(4099, topk_backend.device, dtype) for _ in range(3)])
        assert batch.scores.is_contiguous()
        batch.check()


def test_a_view_without_its_first_column(topk_backend):
    scores = torch.randn(3, 20000, device=topk_backend.device)
    scores[:, 0] = NAN
    Batch(scores[:, 1:], K, int32([19999] * 3, scores.device)).check()


@shared
def every_alignment(device, dtype, length):
    starts = list(range(16 // dtype.itemsize))
    rows = [edged_row(length + 2 * start, device, dtype) for start in starts]
    return Batch.of(rows, starts=starts, width=length + 32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [4096, 65536])
def test_unaligned_starts_and_outputs(topk_backend, dtype, length):
    batch = every_alignment(topk_backend.device, dtype, length)
    for shift in range(4):
        batch.check(shift)


@pytest.mark.usefixtures("wild_values")
def test_rows_that_share_their_scores(topk_backend):
    """A row stride of 0, as in one request's causal rows."""
    scores = torch.randn(1, 9000, device=topk_backend.device).expand(3, -1)
    lengths = int32([8998, 8999, INT32_MAX], scores.device)
    expected = reference.topk(scores, K, lengths=lengths)
    assert torch.equal(dsa_kernels.topk(scores, K, lengths=lengths), expected)


def far_apart(rows):
    """A copy whose rows lie 2^30 elements apart. On the CPU only touched pages take memory."""
    size = (len(rows) - 1) * 2**30 + rows.shape[1]
    if rows.is_cuda:
        storage = rows.new_empty(size)
    else:
        no_reserve = 0x4000
        memory = mmap.mmap(-1, size * rows.itemsize, flags=mmap.MAP_PRIVATE | no_reserve)
        storage = torch.frombuffer(memory, dtype=rows.dtype)
    return storage.as_strided(rows.shape, (2**30, 1)).copy_(rows)


@pytest.mark.parametrize("strided", ["scores", "table"])
def test_row_strides_that_overflow_32_bits(topk_backend, strided):
    device = topk_backend.device
    call = Call(
        torch.randn(3, 40000, device=device),
        K,
        int32([40000, 3000, 40000], device),
        table=torch.randint(2**20, (3, 625), dtype=torch.int32, device=device),
        page_size=64,
    )
    form = FORMS["transform_paged"]
    expected = form.expect(call)
    setattr(call, strided, far_apart(getattr(call, strided)))
    form.check(call, expected)
