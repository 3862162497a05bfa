"""The indexer's results. Small integers make all arithmetic exact, so most tests compare bits."""

from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from helpers.indexer_batches import (
    PAGE_BYTES,
    Batch,
    check_exact_scores,
    check_exact_topk,
    for_each_head_count,
    make_batch,
    on_each_device,
)

pytestmark = on_each_device

K = 48
BATCHES = {
    "one key": [(1, 1)],
    "page edges": [(1, length) for length in (0, 1, 63, 64, 65, 127, 128, 129, 192, 193)],
    "every tile shape": [(rows, 150 + 23 * rows) for rows in range(1, 19)],
    "rows that only look even": [(1, 300), (0, 0), (18, 200), (6, 130), (5, 500)],
    "even up to the last two of 40": [(2, 40 + 9 * i) for i in range(38)] + [(3, 100), (1, 90)],
    "an even tile for each lane of a warp": [(3, 40 + 9 * index) for index in range(32)],
    "two even tiles for each lane": [(5, 40 + 9 * index) for index in range(64)],
    "one even tile too many": [(2, 40 + 9 * index) for index in range(65)],
    "even requests in half tiles": [(19, 300), (19, 150), (19, 19)],
    "even requests in whole tiles": [(19, 100 + 30 * index) for index in range(9)],
    "prefill from nothing": [(200, 200)],
    "a long request among short ones": [(1, 100)] * 5 + [(4, 9000)] + [(1, 70)] * 5,
    "empty requests": [(0, 0), (3, 200), (0, 500), (0, 0), (5, 130), (0, 0)],
}


@for_each_head_count
@pytest.mark.parametrize("name", BATCHES)
def test_a_batch(device, heads, name):
    batch = make_batch(BATCHES[name], heads, device)
    for form in (batch, batch.as_decode()):
        check_exact_scores(form)
        check_exact_topk(form, K)


def test_the_reference_follows_the_formula_and_the_layout(device):
    cache = torch.zeros(3, PAGE_BYTES, dtype=torch.uint8)
    cache[2, 128 * 5 + 7] = torch.tensor(3.0).to(torch.float8_e4m3fn).view(torch.uint8)
    cache[2, 8192 + 4 * 5 :][:4] = torch.tensor([0.25]).view(torch.uint8)
    q, weights = torch.zeros(1, 32, 128), torch.zeros(1, 32)
    q[0, :3, 7], weights[0, :3] = torch.tensor([2.0, -4, 1]), torch.tensor([5.0, 100, -1])
    table, lengths = torch.tensor([[0, 2]]).int(), torch.tensor([70]).int()
    batch = Batch(q.to(torch.float8_e4m3fn), weights, cache, table, lengths, None).to(device)
    expected = [0.0] * 69 + [0.25 * (5 * 6 - 3)]
    for module in (reference, dsa_kernels):
        assert batch.scores(module)[0, :70].tolist() == expected
        assert batch.topk(1, module).item() == 69
        assert batch.topk(1, module, slots=True).item() == 2 * 64 + 5


def test_every_e4m3_value_is_read_right(device):
    every = torch.arange(256, dtype=torch.uint8)
    q, keys = torch.zeros(256, 32, 128).byte(), torch.zeros(4, 64, 128).byte()
    q[:, 9, 100], keys[:, :, 100] = every, every.view(4, 64)
    cache = reference.pack_indexer_cache(keys.view(torch.float8_e4m3fn), torch.ones(4, 64))
    table, lengths = torch.arange(4)[None], torch.full((256,), 256)
    bounds = torch.tensor([0, 256])
    batch = Batch(q.view(torch.float8_e4m3fn), torch.ones(256, 32), cache, table, lengths, bounds)
    values = every.view(torch.float8_e4m3fn).float()
    expected = values.outer(values).relu()
    torch.testing.assert_close(
        batch.to(device).scores().cpu(), expected, rtol=0, atol=0, equal_nan=True
    )


@for_each_head_count
def test_the_error_on_gaussian_input(device, heads, request):
    batch = make_batch([(4, 4099), (1, 4096)], heads, device, exact=False)
    scores, expected = batch.scores()[:, :4096], batch.scores(reference)[:, :4096]
    error = (scores - expected).square().mean(1).sqrt() / expected.std(1)
    is_widened = request.node.callspec.params["device"].scorer_products == "fp16"
    assert error.max() <= (5e-4 if device == "cuda" and not is_widened else 1e-6)


@for_each_head_count
def test_a_token_has_the_same_bits_in_prefill_verify_and_decode(device, heads):
    prefill = make_batch([(171, 700)], heads, device, exact=False)
    is_live, scores, winners = prefill.is_live(), prefill.scores(), prefill.topk(K, slots=True)
    # The same rows as requests of 1, 2, ... 18 rows.
    bounds = torch.arange(19, device=device).cumsum(0).int()
    verify = replace(prefill, page_table=prefill.page_table.expand(18, -1), cu_seqlens_q=bounds)
    for batch in (verify, prefill.as_decode()):
        assert torch.equal(
            batch.scores()[is_live].view(torch.int32), scores[is_live].view(torch.int32)
        )
        assert torch.equal(batch.topk(K, slots=True), winners)
    q, weights, cache, table, lengths = prefill.tensors
    alone = Batch(q[77:78], weights[77:78], cache, table, lengths[77:78], None)
    assert torch.equal(alone.scores()[0, is_live[77]], scores[77, is_live[77]])
    assert torch.equal(
        winners,
        reference.indexer_select(
            scores, table, lengths, K, cu_seqlens_q=prefill.cu_seqlens_q, slots=True
        ),
    )


@pytest.mark.parametrize("k", [1, 512, 2048])
def test_it_equals_the_topk_of_the_scores(device, k):
    batch = make_batch([(3, k + 1), (1, k), (2, 5000), (1, k - 1)], 32, device, exact=False)
    expected = dsa_kernels.topk(batch.scores(), k, lengths=batch.lengths)
    assert torch.equal(batch.topk(k), expected)


@pytest.mark.parametrize(("sink", "local"), [(4, 0), (0, 1), (4, 30), (K, 0), (0, K), (18, 30)])
def test_sink_and_local_tokens(device, sink, local):
    batch = make_batch([(9, 2000), (1, 20), (2, K + 1), (2, 130), (1, 3000)], 64, device)
    for form in (batch, batch.as_decode()):
        check_exact_topk(form, K, sink_tokens=sink, local_tokens=local)
    winners = batch.topk(K, sink_tokens=sink, local_tokens=local)[-1].tolist()
    assert {*range(sink), *range(3000 - local, 3000)} <= {*winners}


@pytest.mark.parametrize("length", [300, 20_000])
@pytest.mark.parametrize("nans", [1, K - 7, K - 6, K - 5, 64])
def test_forced_tokens_win_over_nan_which_still_wins_over_the_rest(device, length, nans):
    batch = make_batch([(1, length)], 32, device)
    scales, pages = batch.cache[:, 8192:].view(torch.float32), batch.page_table[0]
    scales[pages[1]] = torch.inf  # Earlier than the NaNs, so they would win a tie.
    keys = batch.cache[:, :8192].view(torch.float8_e4m3fn)
    batch.weights.fill_(1)
    keys[int(pages[1])] = batch.q[0, 0].repeat(64)
    scales[pages[2], :nans] = torch.nan
    free = [*range(64, 64 + K - 6 - nans), *range(128, 128 + min(nans, K - 6))]
    expected = [0, 1, *free, *range(length - 4, length)]
    for module in (dsa_kernels, reference):
        assert batch.topk(K, module, sink_tokens=2, local_tokens=4).tolist() == [expected]
    check_exact_topk(batch, K, slots=True, sink_tokens=2, local_tokens=4)


def test_scores_that_we_allocate_are_minus_infinity_past_each_length(device):
    batch = make_batch([(1, 50), (19, 300), (1, 0), (2, 9000), (1, 50)], 32, device)
    decode = batch.as_decode()
    batch.cu_seqlens_q[0] += 1  # No request holds the first row, or the last.
    batch.cu_seqlens_q[-1] -= 1
    for form in (batch, decode):
        assert torch.equal(form.scores(), form.scores(reference))


@pytest.mark.parametrize("rows", [0, 1, 3, 17])
def test_any_limit_on_scratch(device, rows):
    batch = make_batch([(11, 300), (1, 100), (0, 0), (27, 200)], 32, device)
    limit = rows * batch.page_table.shape[1] * 64 * 4
    for form in (batch, batch.as_decode()):
        winners = form.topk(K, slots=True, local_tokens=2, scratch_bytes=limit)
        assert torch.equal(winners, form.topk(K, reference, slots=True, local_tokens=2))


@pytest.mark.parametrize("rows", [3, 100])
def test_positions_beside_the_slots(device, rows):
    batch = make_batch([(11, 300), (1, 100), (2, 5)], 32, device)
    limit = rows * batch.page_table.shape[1] * 64 * 4
    padded = torch.full((14, K + 3), 7, dtype=torch.int32, device=device)
    options = {"slots": True, "local_tokens": 2}
    slots = batch.topk(K, scratch_bytes=limit, out_positions=padded[:, :K], **options)
    assert torch.equal(slots, batch.topk(K, reference, **options))
    assert torch.equal(padded[:, :K], batch.topk(K, reference, local_tokens=2))
    assert (padded[:, K:] == 7).all()
    for wrong in (padded, padded[:, :K].long(), slots):
        with pytest.raises(dsa_kernels.UnsupportedError, match="out_positions"):
            batch.topk(K, out=slots, out_positions=wrong)


def test_more_requests_than_a_chunk_goes_through(device):
    """Most have no rows."""
    few = make_batch([(2, 100 + 5 * index) for index in range(10)], 32, device)
    owners = torch.arange(20_000, device=device) // 2000
    bounds = (torch.arange(20_001, device=device) + 700) // 2000 * 2
    many = replace(few, page_table=few.page_table[owners], cu_seqlens_q=bounds)
    for limit in (None, 3 * few.page_table.shape[1] * 64 * 4):
        assert torch.equal(many.topk(K, slots=True, scratch_bytes=limit), few.topk(K, slots=True))


@pytest.mark.parametrize("rows", [(3, 20), (3, 50), (4, 4), (70, 70)])
def test_any_row_of_a_request_may_be_its_longest(device, rows):
    batch = make_batch([(count, 1024) for count in rows], 32, device)
    batch.lengths.random_(32).square_()
    check_exact_scores(batch)
    check_exact_topk(batch, K)


def test_slots_and_offsets(device):
    batch = make_batch([(5, 300), (1, 20), (0, 0), (2, 700)], 32, device)
    offsets = torch.randint(10**6, (8,), device=device).int()
    for form in (batch, batch.as_decode()):
        check_exact_topk(form, K, slots=True)
        check_exact_topk(form, K, offsets=offsets)


@pytest.mark.parametrize("slots", [False, True])
def test_a_row_that_no_request_holds_is_all_padding(device, slots):
    batch = make_batch([(6, 300), (6, 200)], 64, device)
    batch.cu_seqlens_q = batch.cu_seqlens_q.new_tensor([2, 6, 9])
    check_exact_topk(batch, K, slots=slots)
    is_padding = (batch.topk(K, slots=slots) == -1).all(1)
    assert is_padding.tolist() == [True] * 2 + [False] * 7 + [True] * 3
    none = replace(batch, page_table=batch.page_table[:0], cu_seqlens_q=batch.cu_seqlens_q[:1])
    assert (none.topk(K, slots=slots) == -1).all()


@pytest.mark.usefixtures("wild_values")
def test_wild_lengths_are_cut_and_wild_pages_count_as_zeros(device):
    batch = make_batch([(3, 256), (2, 256), (1, 256)], 32, device, spare_columns=0)
    batch.lengths = batch.lengths.new_tensor([-(2**31), 2**31 - 1, 257, -1, 256, 300])
    batch.page_table[0, 1], batch.page_table[1, 0] = -1, len(batch.cache)
    batch.page_table[2, 2:] = batch.page_table.new_tensor([2**31 - 1, -(2**31)])
    for form in (batch, batch.as_decode()):
        check_exact_scores(form)
        check_exact_topk(form, K, slots=True, local_tokens=3)


@pytest.mark.parametrize("rows", [7, 10])
@pytest.mark.usefixtures("wild_values")
def test_wild_request_bounds_give_positions_inside_the_table(device, rows):
    batch = make_batch([(rows, 256)] * 4, 64, device, spare_columns=0)
    for bounds in ([40, 0, 40, 3, 37], [-(2**31), 2**31 - 1, -5, 99, 7], [0, 30, 10, 35, 40]):
        batch.cu_seqlens_q = batch.cu_seqlens_q.new_tensor(bounds)
        winners = batch.topk(K)
        assert ((winners >= -1) & (winners < 256)).all()


@pytest.mark.usefixtures("wild_values")
def test_no_rows_and_no_pages(device):
    batch = make_batch([(0, 100)], 32, device)
    assert batch.scores().shape == (0, 192) and batch.topk(K).shape == (0, K)
    batch = make_batch([(2, 100)], 32, device)
    batch.page_table = batch.page_table[:, :0]
    assert batch.scores().shape == (2, 0) and (batch.topk(K, slots=True) == -1).all()


def test_the_forms_that_users_have_give_the_same_result(device):
    batch = make_batch([(5, 300), (1, 200)], 32, device, exact=False)
    expected = batch.topk(K, slots=True)

    def padded(tensor, before, after):
        wide = tensor.new_zeros(*tensor.shape[:-1], before + tensor.shape[-1] + after)
        return wide[..., before : before + tensor.shape[-1]].copy_(tensor)

    for name, value in [
        ("q", padded(batch.q, 3, 2)),
        ("q", padded(batch.q.flatten(), 1, 0).view_as(batch.q)),
        ("weights", padded(batch.weights, 128, 0)),
        ("cache", batch.cache.view(-1, 64, 1, 132)),
        ("cache", padded(batch.cache, 16, 32)),
        ("page_table", padded(batch.page_table, 1, 2)),
        ("page_table", batch.page_table.T.contiguous().T),
        ("page_table", batch.page_table.long()),
        ("lengths", batch.lengths.long()),
        ("lengths", batch.lengths.repeat_interleave(2)[::2]),
        ("cu_seqlens_q", batch.cu_seqlens_q.long()),
    ]:
        assert torch.equal(replace(batch, **{name: value}).topk(K, slots=True), expected), name


@pytest.mark.exhaustive
def test_rows_in_several_chunks(device):
    """A table of 16M slots leaves room for a few rows at a time, and 4,096 is the most anyway."""
    narrow = make_batch([(11, 300), (1, 100), (0, 0), (7, 200)], 64, device)
    offsets = torch.arange(19, device=device).int() * 1000
    wide = replace(narrow, page_table=torch.nn.functional.pad(narrow.page_table, (0, 2**18 - 6)))
    for options in ({"slots": True}, {"offsets": offsets, "local_tokens": 2}):
        expected = narrow.topk(K, reference, **options)
        assert torch.equal(wide.topk(K, **options), expected)
        assert torch.equal(wide.as_decode().topk(K, **options), expected)

    many = make_batch([(3, 60)] + [(60, 64)] * 70, 32, device, spare_columns=0)
    check_exact_scores(many)
    check_exact_topk(many, 4, slots=True)


def test_the_wrappers_compile(device):
    def step(batch):
        return batch.topk(K, slots=True, local_tokens=2), batch.scores()[:, :100]

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for requests in ([(3, 300), (2, 200)], [(7, 500), (1, 150), (1, 101)]):
        batch = make_batch(requests, 32, device)
        assert all(map(torch.equal, compiled(batch), step(batch)))
