"""The forms of the indexer's input: heads, sizes of page, layouts and FP8 types."""

import itertools
from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import BadValueError, reference
from dsa_kernels._families.quantize.functions import native_fp8
from helpers.backends import INDEXER_BACKENDS
from helpers.indexer_batches import (
    Batch,
    check_exact_scores,
    check_exact_topk,
    make_batch,
    on_backends,
    on_each_device,
)
from helpers.sweeps import sweep

K = 48
PAGE_SIZES, LAYOUTS = (16, 32, 64, 128, 256), ("plain", "tiled")
FORMS = [*itertools.product((8, 16, 32, 64), PAGE_SIZES, LAYOUTS)]
QUICK_FORMS = [(8, 16, "tiled"), (16, 32, "plain"), (32, 128, "plain"), (64, 256, "tiled")]


@on_backends(INDEXER_BACKENDS)
@pytest.mark.parametrize("form", sweep(FORMS, quick=QUICK_FORMS), ids=str)
def test_a_form(device, form):
    """The table ends inside a span, where its pages are small."""
    heads, page_size, layout = form
    requests = [(1, 15), (19, 129), (2, 65), (0, 0), (5, 272)]
    batch = make_batch(requests, heads, device, spare_columns=0, page_size=page_size, layout=layout)
    for each in (batch, batch.as_decode()):
        check_exact_scores(each)
        check_exact_topk(each, K, slots=True, sink_tokens=3, local_tokens=17)
    assert torch.equal(batch.scores(), batch.scores(reference))


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(32 * 132,), (32, 132), (32, 1, 132)], ids=str)
def test_a_byte_lies_where_the_formula_says(device, layout, shape):
    dtype, t, d = native_fp8(torch.device(device)), 21, 103
    byte = 128 * t + d
    if layout == "tiled":
        byte = 2048 * (t // 16) + 256 * (d // 16) + 16 * (t % 16) + d % 16
    cache = torch.zeros(3, 32 * 132, dtype=torch.uint8)
    cache[2, byte] = torch.tensor(3.0).to(dtype).view(torch.uint8)
    cache[2, 32 * 128 + 4 * t :][:4] = torch.tensor([0.25]).view(torch.uint8)
    q, weights = torch.zeros(1, 8, 128), torch.full((1, 8), 5.0)
    q[0, 7, d] = 2
    table, lengths = torch.tensor([[0, 2]]), torch.tensor([60])
    batch = Batch(q.to(dtype), weights, cache.view(3, *shape), table, lengths, None, layout)
    for module in (reference, dsa_kernels):
        scores = batch.to(device).scores(module)
        assert scores.tolist() == [[0] * 53 + [7.5] + [0] * 6 + [-torch.inf] * 4]
        assert batch.to(device).topk(1, module, slots=True).item() == 2 * 32 + t


@on_each_device
@pytest.mark.parametrize("heads", [8, 16])
def test_a_scores_bits_depend_on_no_page_layout_or_batch(device, heads):
    dtype = native_fp8(torch.device(device))
    keys, scales = torch.randn(256, 128).to(dtype), torch.rand(256)
    q, weights = torch.randn(5, heads, 128).to(dtype), torch.randn(5, heads)
    lengths, bounds, results = torch.full((5,), 256), torch.tensor([0, 5]), []
    for size, layout in zip(PAGE_SIZES, itertools.cycle(LAYOUTS)):
        parts = keys.view(-1, size, 128), scales.view(-1, size)
        cache = reference.pack_indexer_cache(*parts, layout=layout)
        batch = Batch(q, weights, cache, torch.arange(len(cache))[None], lengths, bounds, layout)
        results += [each.to(device).scores() for each in (batch, batch.as_decode())]
    assert all(torch.equal(each, results[0]) for each in results)


def test_the_cpu_reads_every_fnuz_value_right():
    every = torch.arange(256, dtype=torch.uint8)
    q, keys = torch.zeros(256, 8, 128).byte(), torch.zeros(1, 256, 128).byte()
    q[:, 3, 100], keys[0, :, 100] = every, every
    cache = reference.pack_indexer_cache(keys, torch.ones(1, 256))
    table, lengths = torch.zeros(256, 1).int(), torch.full((256,), 256)
    batch = Batch(q.view(torch.float8_e4m3fnuz), torch.ones(256, 8), cache, table, lengths, None)
    values = every.view(torch.float8_e4m3fnuz).float()
    for module in (reference, dsa_kernels):
        torch.testing.assert_close(
            batch.scores(module), values.outer(values).relu(), rtol=0, atol=0, equal_nan=True
        )


@on_each_device
@pytest.mark.parametrize(("page_size", "key"), [(16, 130), (16, 299), (256, 200), (256, 299)])
def test_wrong_values_are_found_in_any_size_of_page(device, page_size, key):
    batch = make_batch([(2, 300)], 8, device, page_size=page_size, layout="tiled")
    scales = batch.cache[:, 128 * page_size :].view(torch.float32)
    scales[scales.isnan()] = -1  # Past the length.
    check_exact_topk(batch, K)
    dsa_kernels.synchronize()

    page = int(batch.page_table[0, key // page_size])
    outside = replace(batch, page_table=batch.page_table.where(batch.page_table != page, 99))
    scales[page, key % page_size] = -2
    for wrong, message in (batch, f"has -2 in page {page},"), (outside, "is 99 in row 0"):
        with pytest.raises(BadValueError, match=message):
            wrong.topk(K)
            dsa_kernels.synchronize()
