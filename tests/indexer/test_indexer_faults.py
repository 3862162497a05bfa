"""The indexer reports each kind of wrong value, and never padding."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import BadValueError, reference
from helpers.indexer_batches import PAGE_KEYS, check_exact_topk, make_batch, on_each_device

pytestmark = on_each_device

K = 200
# The second request is too short for `indexer_topk` to score.
REQUESTS = [(3, 700), (2, 150), (1, 300)]


@contextmanager
def raises(message):
    with pytest.raises(BadValueError, match=message):
        yield
        dsa_kernels.synchronize()


def scales_of(batch):
    return batch.cache[:, 8192:].view(torch.float32)


def check_each_call_raises(batch, message):
    for call in (batch.scores, lambda: batch.topk(K), lambda: batch.topk(K, slots=True)):
        with raises(message):
            call()


@pytest.mark.parametrize("length", [769, 2**31 - 1])
def test_a_length_past_the_table(device, length):
    batch = make_batch([(3, 768), (2, 768)], 32, device, spare_columns=0)
    batch.lengths[3] = length
    for form in (batch, batch.as_decode()):
        check_each_call_raises(form, f"lengths .* table's 768 slots .* is {length} in row 3")
        with raises(f"is {length} in row 3"):
            form.topk(K, scratch_bytes=0)


@pytest.mark.parametrize("page", [-1, 20, 2**26 + 1, -(2**31)])
@pytest.mark.parametrize("place", [(0, 0), (0, 10), (1, 2)])
def test_a_page_outside_the_cache(device, page, place):
    batch = make_batch(REQUESTS, 32, device)
    batch.page_table[place] = page
    message = f"page_table .* cache's 20 pages .* is {page} in row"
    check_each_call_raises(batch, f"{message} {place[0]}")
    with raises(message):
        batch.as_decode().topk(K)


@pytest.mark.usefixtures("wild_values")
@pytest.mark.parametrize("page", [-1, 20, 2**26 + 1, -(2**31), 2**32 + 1])
def test_the_winners_in_such_a_page_get_no_slot(device, page):
    batch = make_batch(REQUESTS, 32, device)
    batch.page_table = batch.page_table.long()
    batch.page_table[:, 0] = page
    for form in (batch, batch.as_decode()):
        check_exact_topk(form, K, slots=True, sink_tokens=PAGE_KEYS)
        slots = form.topk(K, slots=True, sink_tokens=PAGE_KEYS)
        assert (slots[:, :PAGE_KEYS] == -1).all() and (slots[:, PAGE_KEYS:149] >= 0).all()


@pytest.mark.parametrize(("owner", "key"), [(0, 0), (0, 333), (0, 699), (1, 63), (2, 299)])
def test_a_negative_scale(device, owner, key):
    batch = make_batch(REQUESTS, 32, device)
    page = int(batch.page_table[owner, key // PAGE_KEYS])
    scales_of(batch)[page, key % PAGE_KEYS] = -0.5
    for form in (batch, batch.as_decode()):
        check_each_call_raises(form, f"cache .* negative scale .* has -0.5 in page {page},")


@pytest.mark.parametrize("length", [64, 3000])
def test_a_cache_that_is_filled_as_its_shape_suggests(device, length):
    batch = make_batch([(1, length)], 32, device, exact=False)
    keys, scales = batch.cache[:, :8192], batch.cache[:, 8192:]
    cache = torch.cat([keys.view(-1, 64, 1, 128), scales.view(-1, 64, 1, 4)], dim=-1)
    check_each_call_raises(replace(batch, cache=cache), "negative scale")


def test_request_bounds_that_descend(device):
    batch = make_batch([(2, 128)] * 3, 32, device)
    for bounds, entry in [([0, 4, 2, 6], 2), ([7, 6, 6, 6], 1), ([0, 6, 99, 98], 3)]:
        batch.cu_seqlens_q = batch.cu_seqlens_q.new_tensor(bounds)
        check_each_call_raises(batch, f"cu_seqlens_q .* is {bounds[entry]} in entry {entry}")


@pytest.mark.parametrize("offset", [-1, -150, 2**31 - 149, -(2**31)])
@pytest.mark.parametrize("scratch_bytes", [None, 0])
def test_an_offset(device, offset, scratch_bytes):
    batch = make_batch(REQUESTS, 32, device, spare_columns=300)
    offsets = torch.zeros_like(batch.lengths)
    offsets[4] = offset
    with raises(f"offsets .* is {offset} in row 4"):
        batch.topk(K, offsets=offsets, scratch_bytes=scratch_bytes)


def test_padding_and_what_lies_past_a_length_pass(device):
    batch = make_batch([(1, 10), *REQUESTS, (2, 64), (1, 10)], 32, device, spare_columns=300)
    scales = scales_of(batch)
    scales[scales.isnan()] = -1
    scales[batch.page_table[1, 0], :2] = scales.new_tensor([-0.0, -torch.nan])
    batch.cu_seqlens_q[0], batch.cu_seqlens_q[-1] = 1, len(batch.q) - 1
    batch.lengths[0] = batch.lengths[-1] = 2**31 - 1
    batch.lengths[-3], batch.lengths[-2] = 0, -4
    batch.page_table[0] = batch.page_table[-2:] = -1
    offsets = torch.where(batch.lengths.clamp(0, 1000) % 1000 == 0, -1, 2**31 - 700).int()
    batch.scores()
    for options in ({"slots": True}, {"offsets": offsets}):
        assert torch.equal(batch.topk(K, **options), batch.topk(K, reference, **options))
    dsa_kernels.synchronize()
