"""Every backend gives the reference's bits, and the reference gives what the contract says."""

from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import BadValueError, reference
from dsa_kernels._families.quantize.samples import DTYPES, FP8_TYPES, JOBS, SAMPLES, QuantizeSample
from dsa_kernels._families.sample import Trial, bits

E4M3, FNUZ = FP8_TYPES


def quantized(q, backend, **options):
    """With weights of 1, so that those returned are the scales."""
    weights = torch.ones(q.shape[:2], device=backend.device)
    results = dsa_kernels.quantize_indexer_queries(q.to(backend.device), weights, **options)
    return [each.cpu() for each in results]


def require_like_reference(q, backend, **options):
    expected = reference.quantize_indexer_queries(q, torch.ones(q.shape[:2]), **options)
    for got, right in zip(quantized(q, backend, **options), expected, strict=True):
        assert torch.equal(bits(got), bits(right))


def test_written_out(backend):
    q = torch.zeros(1, 2, 128)
    q[0, 0, :4] = torch.tensor([-672, 1.5, 25.5, 28.5])  # The last two are ties.
    for options, scale, values in [
        ({"dtype": E4M3}, 1.5, [-448, 1, 16, 20]),
        ({"dtype": E4M3, "power_of_two": True}, 2, [-320, 0.75, 13, 14]),
        ({"dtype": FNUZ}, 3, [-224, 0.5, 8, 10]),
    ]:
        fp8, scales = quantized(q, backend, **options)
        assert fp8[0, 0, :5].tolist() == [*values, 0] and scales[0, 0] == scale
    assert not fp8[0, 1].float().any() and scales[0, 1] == pytest.approx(1e-4 / 224)


def test_every_kind_of_launch(backend):
    for sample in SAMPLES.launches:
        Trial(sample).run(backend.device)


@pytest.mark.parametrize("fp8", FP8_TYPES, ids=str)
def test_quotients_at_and_beside_every_tie(backend, fp8):
    """The GPU divides by a corrected product, whose least error would show here."""
    values = torch.arange(127, dtype=torch.uint8).view(E4M3).float()
    quotients = torch.cat([(values[1:] + values[:-1]) / 2, torch.tensor([0.0, 448.0])])
    largest = (8 * torch.randn(150, 1, 1)).exp() * torch.tensor([1, -1])[:, None]
    largest[:4] = 448 * torch.tensor([1, 2 - 2**-23, 1 + 2**-23, 2**100])[:, None, None]
    q = quotients * (largest / 448)
    q = torch.cat([q, q.nextafter(q * 2), q.nextafter(q * 0)], dim=1)
    q[..., -1] = largest[:, :1, 0]
    require_like_reference(q, backend, dtype=fp8)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_bits(backend, dtype):
    q = torch.randn(24, 2, 128).to(dtype)
    bits(q)[:12].random_(torch.iinfo(bits(q).dtype).min, None)
    q[6:12] = q[6:12].nan_to_num()
    q[12, :, 5], q[13, :, 9], q[14], q[15] = (
        torch.nan,
        -torch.inf,
        -0.0,
        torch.finfo(dtype).tiny / 4,
    )
    for hadamard, power_of_two, fp8 in [
        (False, False, E4M3),
        (True, True, E4M3),
        (False, True, FNUZ),
    ]:
        require_like_reference(q, backend, hadamard=hadamard, power_of_two=power_of_two, dtype=fp8)


def test_the_transform_is_sylvesters_and_orthonormal(backend):
    index = torch.arange(128)
    common_bits = (index[:, None] & index)[..., None] >> torch.arange(7) & 1
    matrix = (-1.0) ** common_bits.sum(-1) / 128**0.5
    fp8, scales = quantized(torch.eye(128)[None], backend, hadamard=True, dtype=E4M3)
    torch.testing.assert_close(fp8[0].float() * scales[0, :, None], matrix)


@pytest.mark.parametrize("page_size", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("layout", ["plain", "tiled"])
def test_each_page_size_in_each_shape_with_gaps_between_pages(backend, page_size, layout):
    keys, slots = torch.randn(40, 128), torch.randperm(3 * page_size)[:40]
    expected = torch.full((3, 132 * page_size + 16), 7, dtype=torch.uint8)
    memory = [expected.to(backend.device, copy=True) for _ in range(3)]
    reference.store_indexer_keys(keys, expected[:, :-16], slots, layout=layout)
    for each, shape in zip(memory, [(-1,), (page_size, 132), (page_size, 1, 132)], strict=True):
        cache, inputs = (
            each[:, :-16].unflatten(1, shape),
            (keys.to(each.device), slots.to(each.device)),
        )
        dsa_kernels.store_indexer_keys(inputs[0], cache, inputs[1], layout=layout, dtype=E4M3)
        assert torch.equal(each.cpu(), expected)


def test_the_indexer_scores_what_was_stored():
    keys, q, weights = torch.randn(128, 128), torch.randn(1, 32, 128), torch.randn(1, 32)
    cache, table = torch.zeros(2, 8448, dtype=torch.uint8), torch.tensor([[1, 0]])
    dsa_kernels.store_indexer_keys(keys, cache, torch.arange(128).roll(64), hadamard=True)
    queries = dsa_kernels.quantize_indexer_queries(q, weights, hadamard=True)
    scores = dsa_kernels.indexer_scores(*queries, cache, table, torch.tensor([128]))
    exact = weights @ (q[0] @ keys.T).relu()
    assert (scores - exact).norm() < 0.08 * exact.norm()


def test_any_strides(backend):
    with torch.device(backend.device):
        q, weights = torch.randn(128, 3, 5).permute(2, 1, 0), torch.randn(3).expand(5, 3)
        keys, slots = torch.randn(5, 1, 2 * 576).half()[..., ::2], torch.arange(10).int()[::2]
        caches = torch.zeros(2, 9, 656, dtype=torch.uint8)
    got = dsa_kernels.quantize_indexer_queries(q, weights, dtype=E4M3)
    expected = reference.quantize_indexer_queries(q.cpu(), weights.cpu())
    assert all(torch.equal(bits(a).cpu(), bits(b)) for a, b in zip(got, expected, strict=True))
    dsa_kernels.store_attention_keys(keys, caches[0], slots)
    dsa_kernels.store_attention_keys(keys[:, 0].contiguous(), caches[1], slots.long())
    assert torch.equal(*caches) and caches[0].any(1).tolist() == [True, False] * 4 + [True]


@pytest.mark.parametrize("job", JOBS[1:])
def test_a_slot_outside_the_cache_is_reported_and_stores_nothing(backend, job):
    sample = QuantizeSample(job, torch.bfloat16, 6)
    for slot in (-2, 8 if job == "attention_keys" else 128, 2**32 + 1):
        t = Trial(sample).on(backend.device)
        t["slots"].fill_(-1)[4] = slot
        with pytest.raises(BadValueError, match=f"slots must be -1 or .* is {slot} in row 4"):
            sample.call(t)
            dsa_kernels.synchronize()
        assert not t["cache"].any()


@pytest.mark.usefixtures("wild_values")
def test_the_other_keys_of_such_a_call_are_stored(backend):
    Trial(replace(SAMPLES.wrong_value, rows=40)).run(backend.device)


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    cache = torch.empty(2**22, 656, dtype=torch.uint8, device="cuda")
    keys = torch.empty(2**31 + 576, dtype=torch.bfloat16, device="cuda").as_strided(
        (2, 576), (2**31, 1)
    )
    keys.normal_()
    expected = torch.empty(2, 656, dtype=torch.uint8)
    reference.store_attention_keys(keys.cpu(), expected, torch.arange(2))
    dsa_kernels.store_attention_keys(keys, cache, torch.arange(2**22 - 2, 2**22, device="cuda"))
    assert torch.equal(cache[-2:].cpu(), expected)
