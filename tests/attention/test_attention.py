"""Sparse attention's results, on every backend that has it."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import BadValueError, reference
from helpers.attention_cases import SLOTS, make_call, same_bits


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize(
    ("heads", "k"),
    [(1, 1), (3, 127), (8, 128), (9, 129), (16, 513), (17, 33), (128, 5), (2, 4096)],
)
def test_any_heads_and_any_k(device, heads, k):
    make_call(1 if k > 1000 else 2, heads, k, device).check()


def test_the_reference_is_torchs_own_attention():
    call = make_call(2, 4, 50)
    keys = reference.unpack_attention_cache(call.cache[call.slots])
    theirs = torch.nn.functional.scaled_dot_product_attention(
        call.q.double(), keys, keys[..., :512], scale=call.scale
    )
    torch.testing.assert_close(reference.sparse_attention(*vars(call).values())[0], theirs)


def test_a_slot_holds_its_elements_then_its_scales_then_its_rotary_part(device):
    slot = [0x38] * 511 + [0xC0] + [0, 0, 0x80, 0x3F] * 3 + [0, 0, 0x40, 0x40] + [0x80, 0x3F] * 64
    call = make_call(1, 1, 1, device).but(
        q=torch.ones(1, 1, 576, dtype=torch.bfloat16, device=device),
        cache=torch.tensor([slot], dtype=torch.uint8, device=device),
        slots=int32([[0]], device),
        scale=0.5,
    )
    out, lse = call.check()
    assert out.flatten().tolist() == [1] * 384 + [3] * 127 + [-6]
    assert lse.item() == pytest.approx((384 + 3 * 127 - 6 + 64) / 2)


def test_every_e4m3_number_comes_through_exactly(device):
    call = make_call(1, 1, 1, device).but(slots=int32([[0]], device))
    numbers = torch.arange(512, device=device).to(torch.uint8)
    call.cache[0, :512] = numbers.masked_fill(numbers % 128 == 127, 0)
    call.scales()[0] = 1
    assert torch.equal(
        call.run()[0][0, 0], call.cache[0, :512].view(torch.float8_e4m3fn).bfloat16()
    )


@pytest.mark.parametrize("k", [0, 300])
def test_a_row_with_no_key_gives_zeros_and_minus_infinity(device, k):
    call = make_call(3, 3, k, device)
    call.slots[0] = -1
    sink = torch.tensor([0, -torch.inf, 99], device=device)
    out, lse = call.run(lengths=int32([k, 0, -5], device), sink=sink)
    assert out.eq(0).all() and lse.eq(-torch.inf).all()


def test_no_rows_and_no_slots(device):
    call = make_call(2, 3, 4, device)
    assert call.but(q=call.q[:0], slots=call.slots[:0]).run()[0].shape == (0, 3, 512)
    assert call.but(cache=call.cache[:0], slots=call.slots.fill_(-1)).run()[0].eq(0).all()


def test_a_sink_joins_the_denominator_but_not_the_lse(device):
    call = make_call(2, 5, 140, device)
    out, lse = call.check(sink=torch.tensor([-torch.inf, 0, 7, 12, 1e30], device=device))
    plain, plain_lse = call.run()
    assert torch.equal(out[:, 0], plain[:, 0]) and torch.equal(lse, plain_lse)
    assert out[:, 4].eq(0).all()


@pytest.mark.parametrize("scale", [0, -0.04, 5.0])
def test_flat_reversed_and_sharp_scores(device, scale):
    make_call(1, 4, 300, device).but(scale=scale).check()


def test_slots_that_a_row_does_not_name_may_hold_anything(device):
    """The first rows leave NaN in a block's buffers, for the last to find."""
    call = make_call(50, 2, 128, device)
    call.cache[:100] = 0xFF
    call.slots.clamp_(min=100)
    lengths = int32([128] * 3 + [0] * 41 + [1, 9, 127, 33, 5, 64], device)
    call.slots[torch.arange(128, device=device) >= lengths[:, None]] = 7
    call.slots[:3] = 7
    out, _ = call.run(lengths=lengths)
    alone = call.but(q=call.q[44:], slots=call.slots[44:]).check(lengths=lengths[44:])[0]
    assert out[:3].isnan().all() and torch.equal(out[44:], alone)


@pytest.mark.parametrize("byte", [0, 511, 514, 655], ids=["first", "last", "scale", "rope"])
def test_a_nan_in_a_key_spreads_to_its_rows_alone(device, byte):
    call = make_call(2, 3, 140, device)
    call.slots.clamp_(min=1)[0, 135] = 0
    nan = {514: slice(514, 516), 655: slice(654, 656)}.get(byte, byte)
    call.cache[0, nan] = 0xFF
    call.q[1, 1, 200] = torch.nan
    out, lse = call.run()
    spoilt = [[True] * 3, [False, True, False]]
    assert out.isnan().all(-1).tolist() == out.isnan().any(-1).tolist() == spoilt
    assert lse.isnan().tolist() == spoilt


@pytest.mark.parametrize("exponent", [-80, -20, 20, 80])
def test_queries_and_scales_outside_float16s_range(device, exponent):
    call = make_call(1, 4, 200, device)
    call.scales().mul_(2.0**exponent)
    call.rope().mul_(2.0**exponent)
    call.q.mul_(2.0**-exponent)
    call.check()


def test_each_head_and_each_group_has_a_range_of_its_own(device):
    call = make_call(1, 3, 200, device)
    groups = torch.tensor([1, 2.0**40, 2.0**-40, 2.0**9], device=device)
    plain = call.run()[0].view(3, 4, 128)
    call.scales().mul_(groups)
    call.q[..., :512].div_(groups.repeat_interleave(128))
    assert torch.equal(call.run()[0].view(3, 4, 128), (plain * groups[:, None]).bfloat16())
    call.q[0, 1] *= 2.0**30
    call.check()


def test_a_huge_key_of_no_weight_does_not_drown_the_others(device):
    call = make_call(1, 2, 100, device)
    call.q[..., :512] = call.q[..., :512].abs()
    call.cache[call.slots[0, 7], :512] = 0xFE  # -448
    call.scales()[call.slots[0, 7]] = 2.0**50
    call.check()


@pytest.mark.parametrize("heads", [3, 12])
def test_a_rows_bits_do_not_depend_on_the_batch(device, heads):
    """Between them, these batches give a block leaves, branches and whole rows."""
    one = make_call(1, heads, 1100, device)
    alone = one.check()
    for rows in (4, 14, 22, 44) if device == "cpu" else (4, 14, 22, 44, 66, 132, 500):
        batch = make_call(rows, heads, 1100, device).but(cache=one.cache)
        # The emulator and the CPU are spared the other rows' keys.
        lengths = torch.randint(2 if device == "cpu" else 1100, (rows,), device=device)
        batch.q[-2], batch.slots[-2], lengths[-2] = one.q[0], one.slots[0], 1100
        assert same_bits([each[-2:-1] for each in batch.run(lengths=lengths)], alone), rows


def test_a_heads_bits_do_not_depend_on_the_others(device):
    call = make_call(1, 19, 150, device)
    some = call.but(q=call.q[:, 5:18]).run()
    assert same_bits([each[:, 5:18] for each in call.run()], some)


def test_a_rows_bits_do_not_depend_on_where_its_keys_stand(device):
    call = make_call(1, 2, 530, device)
    dense, everywhere = call.run(), torch.randperm(4096, device=device)[:530].sort().values
    for columns, k in ((everywhere, 4096), (slice(530), 2048), (slice(1, None), 531)):
        slots = call.slots.new_full((1, k), -1)
        slots[0, columns] = call.slots[0]
        assert same_bits(call.but(slots=slots).run(), dense)
    longer = torch.cat([call.slots, call.slots + SLOTS], dim=1)
    assert same_bits(call.but(slots=longer).run(lengths=int32([530], device)), dense)
    moved = call.but(cache=call.cache.flip(0), slots=SLOTS - 1 - call.slots)
    assert same_bits(moved.run(), dense)


def off_by_one(tensor):
    """The same elements at an odd offset, with odd strides."""
    padded = tensor.new_zeros(*(size + 1 for size in tensor.shape))
    return padded[(slice(1, None),) * tensor.dim()].copy_(tensor)


def every_other(tensor):
    return tensor.repeat_interleave(2, dim=-1)[..., ::2]


def transposed(tensor):
    return tensor.transpose(0, 1).contiguous().transpose(0, 1) if tensor.dim() > 1 else tensor


@pytest.mark.parametrize("k", [20, 140], ids=["whole", "merged"])
@pytest.mark.parametrize("view", [off_by_one, every_other, transposed])
def test_views_give_the_same_bits(device, view, k):
    call, lengths = make_call(2, 3, k, device), int32([k, 17], device)
    sink = torch.randn(3, device=device)
    clean = call.run(lengths=lengths, sink=sink)
    out = (off_by_one if view is every_other else view)(torch.zeros_like(clean[0]))
    lse = view(torch.zeros_like(clean[1]))
    dsa_kernels.sparse_attention(
        view(call.q[..., :512]),
        torch.cat([call.cache, call.cache[:, :16]], dim=1)[:, :656],
        view(call.slots.long() if view is transposed else call.slots),
        call.scale,
        q_rope=view(call.q[..., 512:]),
        lengths=view(lengths.long() if view is transposed else lengths),
        sink=view(sink),
        out=out,
        lse=lse,
    )
    assert same_bits((out, lse), clean)
    if out._base is not None:
        assert out._base.count_nonzero() == out.count_nonzero()


def test_rows_may_share_their_slots_and_their_queries(device):
    call = make_call(1, 2, 30, device)
    shared = call.but(q=call.q.expand(3, -1, -1), slots=call.slots.expand(3, -1))
    assert torch.equal(shared.run()[0], call.run()[0].expand(3, -1, -1))


def raises(message, call, **options):
    with pytest.raises(BadValueError, match=message):
        call.run(**options)
        dsa_kernels.synchronize()


@pytest.mark.parametrize("slot", [SLOTS, -2, 2**31 - 1, -(2**31)])
def test_a_slot_outside_the_cache_is_reported(device, slot):
    call = make_call(2, 1, 140, device)
    call.slots[1, 133] = slot
    raises(f"slots must be -1 or one of the cache's {SLOTS} slots, but is {slot} in row 1", call)
    call.check(lengths=int32([140, 133], device))
    dsa_kernels.synchronize()


def test_a_length_past_the_slots_is_reported(device):
    message = "lengths must be at most the 9 columns of slots, but is 10 in row 1"
    raises(message, make_call(2, 1, 9, device), lengths=int32([9, 10], device))


@pytest.mark.parametrize(("column", "group"), [(0, 0), (40, 1), (70, 2), (127, 3), (130, 0)])
def test_a_negative_scale_is_reported(device, column, group):
    call = make_call(2, 1, 131, device)
    call.slots.clamp_(min=1)[1, column] = 0
    call.scales()[0, group] = -0.5
    raises("cache must have no negative scale .* but has -0.5 in a key of row 1", call)


def test_wrong_values_give_a_defined_result(device, wild_values):
    call = make_call(2, 2, 140, device)
    call.slots[0, ::3], call.slots[1, 5] = SLOTS, -(2**31)
    call.scales()[::2] *= -1
    call.check(lengths=int32([2**31 - 1, 141], device))


def test_an_int64_slot_does_not_wrap():
    call = make_call(1, 1, 2)
    raises(f"but is {2**32 + 1} in row 0", call.but(slots=torch.tensor([[0, 2**32 + 1]])))
