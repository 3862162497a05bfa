"""What the indexer refuses."""

import re
from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import UnsupportedError
from dsa_kernels._families.quantize.functions import native_fp8
from helpers.backends import BACKENDS
from helpers.indexer_batches import POISON, make_batch, on_backends

K = 8


def small_batch(device="cpu"):
    return make_batch([(3, 100), (1, 70)], 32, device)


def misaligned(cache):
    return cache.new_zeros(cache.numel() + 1)[1:].view_as(cache)


WRONG_INPUTS = [
    ("q", lambda q: q.float(), "must have dtype float8_e4m3fn or float8_e4m3fnuz, but has float32"),
    ("q", lambda q: q.view(torch.float8_e5m2), "must have dtype float8_e4m3fn"),
    ("q", lambda q: q[:, :24], r"must have shape \[rows, 8, 16, 32 or 64, 128\]"),
    ("q", lambda q: q[..., :64], "must have shape"),
    ("q", lambda q: q[0], "must have shape"),
    ("q", lambda q: q[:1].expand(2**40, -1, -1), "must have at most 2097152 rows"),
    ("weights", lambda w: w.bfloat16(), "must have dtype float32"),
    ("weights", lambda w: w[:3], r"must have shape \[4, 32\]"),
    ("weights", lambda w: w[..., None], "must have shape"),
    ("cache", lambda c: c.view(torch.int8), "must have dtype uint8"),
    ("cache", lambda c: c[:, :8192], r"must have shape \[pages, 132 \* P\]"),
    *(
        ("cache", lambda c, keys=keys: c.new_zeros(5, keys, 132), "must have shape")
        for keys in (0, 1, 8, 48, 512)
    ),
    ("cache", lambda c: c[0], "must have shape"),
    ("cache", lambda c: c.view(-1, 132, 64), "must have shape"),
    ("cache", lambda c: c[:0], "must have at least 1 page"),
    ("cache", lambda c: c.new_zeros(5, 8456)[:, :8448], "must have contiguous pages"),
    ("cache", lambda c: c.new_zeros(5, 64, 1, 144)[..., :132], "must have contiguous pages"),
    ("cache", lambda c: c[:1].expand(5, -1), "must have contiguous pages that do not overlap"),
    ("cache", misaligned, "must start at a multiple of 16 bytes"),
    ("page_table", lambda t: t[0], "must be 2-D"),
    ("page_table", lambda t: t.float(), "must have dtype int32"),
    ("page_table", lambda t: t[:, :1].long().expand(2, 2**40), "must have at most"),
    ("lengths", lambda n: n[:3], r"must have shape \[4\]"),
    ("lengths", lambda n: n[:1].long().expand(2**40), r"must have shape \[4\]"),
    ("lengths", lambda n: n.float(), "must have dtype int32"),
    ("cu_seqlens_q", lambda b: b[:2], r"must have shape \[3\]"),
    ("cu_seqlens_q", lambda b: b.short(), "must have dtype int32"),
]


@pytest.mark.parametrize(("name", "spoil", "message"), WRONG_INPUTS)
def test_a_wrong_input_is_named_and_nothing_is_written(name, spoil, message):
    batch = small_batch()
    batch = replace(batch, **{name: spoil(getattr(batch, name))})
    scores, winners = torch.full((4, 192), float(POISON)), torch.full((4, K), POISON).int()
    for call in (
        batch.scores,
        lambda: batch.scores(out=scores),
        lambda: batch.topk(K),
        lambda: batch.topk(K, out=winners),
    ):
        with pytest.raises(UnsupportedError, match=f"{name} {message}"):
            call()
    assert (scores == POISON).all() and (winners == POISON).all()


def test_wrong_options():
    batch, vector = small_batch(), torch.zeros(4).int()
    for message, call in [
        ("k must be from 1 to 2048", lambda: batch.topk(0)),
        ("k must be from 1 to 2048", lambda: batch.topk(2049)),
        ("sink_tokens must be at least 0", lambda: batch.topk(K, sink_tokens=-1)),
        ("local_tokens must be at least 0", lambda: batch.topk(K, local_tokens=-1)),
        ("local_tokens", lambda: batch.topk(K, local_tokens=1.5)),
        ("together be at most k = 8", lambda: batch.topk(K, sink_tokens=1, local_tokens=8)),
        ("together be at most", lambda: batch.topk(K, sink_tokens=2**62, local_tokens=2**62)),
        ("scratch_bytes must be at least 0", lambda: batch.topk(K, scratch_bytes=-1)),
        ("layout must be 'plain' or 'tiled', but is 'x'", replace(batch, layout="x").scores),
        ("offsets must be None when slots", lambda: batch.topk(K, slots=True, offsets=vector)),
        ("offsets must have shape", lambda: batch.topk(K, offsets=vector[:3])),
        ("out must have k = 8", lambda: batch.topk(K, out=torch.zeros(4, 9).int())),
        ("out must have shape", lambda: batch.topk(K, out=torch.zeros(5, K).int())),
        ("out must have dtype int32", lambda: batch.topk(K, out=torch.zeros(4, K).long())),
        ("out must not repeat", lambda: batch.topk(K, out=torch.zeros(K).int().expand(4, K))),
        (r"out must have shape \[4, 192\]", lambda: batch.scores(out=torch.zeros(4, 100))),
        ("out must have stride 1", lambda: batch.scores(out=torch.zeros(192, 4).T)),
        ("page_table must have a row for each", replace(batch, cu_seqlens_q=None).scores),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            call()
    with pytest.raises(TypeError, match="lengths must be a tensor, but is list"):
        replace(batch, lengths=[1, 2, 3, 4]).scores()
    with pytest.raises(TypeError, match="offsets must be a tensor or None, but is int"):
        batch.topk(K, offsets=3)


def test_a_refusal_comes_before_the_output_is_allocated():
    """These scores would take 4 TiB."""
    q, weights, cache, table, lengths = make_batch([(1, 10)], 32).tensors
    rows, wide = 2**16, table[:, :1].repeat(1, 2**18)
    q, weights = q.expand(rows, -1, -1), weights.expand(rows, -1)
    with pytest.raises(UnsupportedError, match="lengths must have shape"):
        dsa_kernels.indexer_scores(q, weights, cache, wide.expand(rows, -1), lengths)


@pytest.mark.parametrize("name", ["weights", "cache", "page_table", "lengths", "cu_seqlens_q"])
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_tensor_on_another_device(name, device):
    batch = small_batch(device)
    with pytest.raises(UnsupportedError, match=f"{name} must be on the device of q"):
        replace(batch, **{name: getattr(batch, name).cpu()}).topk(K)


@pytest.mark.parametrize("page_size", [16, 256])
def test_a_table_covers_at_most_16m_keys(page_size):
    batch, columns = make_batch([(1, 10)], 8, page_size=page_size), 2**24 // page_size
    wide = replace(batch, page_table=batch.page_table[:, :1].repeat(1, columns))
    assert torch.equal(wide.topk(K), batch.topk(K))
    with pytest.raises(
        UnsupportedError, match=f"page_table must have at most .* {columns} columns"
    ):
        replace(batch, page_table=batch.page_table[:, :1].repeat(1, columns + 1)).topk(K)


@on_backends(each for each in BACKENDS if each.name != "cpu")
def test_a_gpu_refuses_the_fp8_type_that_it_lacks(device):
    own = native_fp8(torch.device(device))
    [other] = {torch.float8_e4m3fn, torch.float8_e4m3fnuz} - {own}
    batch = make_batch([(4, 100)], 32, device, dtype=other)
    out = torch.full((4, K), POISON, device=device).int()
    message = f"q must have dtype {own} on .* but has {other}".replace("torch.", "")
    for call in (batch.scores, lambda: batch.topk(K, out=out)):
        with pytest.raises(UnsupportedError, match=message):
            call()
    assert (out == POISON).all()
    assert re.search(message, dsa_kernels.why_unsupported("indexer", device, dtype=other))
