"""Each refusal names its argument and comes before any write."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import UnsupportedError

STORES = {
    "indexer": (dsa_kernels.store_indexer_keys, 128, (2, 8448)),
    "attention": (dsa_kernels.store_attention_keys, 576, (8, 656)),
}


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("keys", torch.Tensor.double, "must have dtype float32, float16 or bfloat16"),
        ("keys", lambda keys: keys[:, :64], r"must have shape \[tokens, "),
        ("keys", lambda keys: keys[:, None].expand(-1, 2, -1), "must have shape"),
        ("keys", lambda keys: keys[0, 0], "must have shape"),
        ("keys", lambda keys: keys[:1].expand(2**40, -1), "must have at most"),
        ("cache", lambda cache: cache.view(torch.int8), "must have dtype uint8"),
        ("cache", lambda cache: cache[:, :528], "must have shape"),
        ("cache", torch.Tensor.flatten, "must have shape"),
        ("cache", lambda cache: cache[:1].expand(2, -1), "must have contiguous"),
        ("cache", lambda cache: cache.T.contiguous().T, "must have contiguous"),
        ("cache", lambda c: c.new_zeros(c.numel() + 8)[8:].view_as(c), "must start at a multiple"),
        ("slots", lambda slots: slots[:2], r"must have shape \[3\]"),
        ("slots", torch.Tensor.float, "must have dtype int32 or int64"),
    ],
)
def test_a_store(store, name, spoil, message):
    function, size, shape = STORES[store]
    cache = torch.zeros(shape, dtype=torch.uint8)
    good = {"keys": torch.ones(3, size), "cache": cache, "slots": torch.arange(3)}
    with pytest.raises(UnsupportedError, match=f"{name} {message}"):
        function(**{**good, name: spoil(good[name])})
    assert not cache.any()


def test_the_options_and_overlap_of_a_store():
    cache, store = torch.zeros(2, 8448, dtype=torch.uint8), dsa_kernels.store_indexer_keys
    keys, slots = torch.ones(1, 128), torch.arange(1)
    for message, call in [
        ("layout must be 'plain' or 'tiled'", lambda: store(keys, cache, slots, layout="shuffled")),
        ("dtype must be None, float8_e4m3fn", lambda: store(keys, cache, slots, dtype=torch.half)),
        ("power of two P from 16 to 256", lambda: store(keys, cache[:, : 132 * 48], slots)),
        ("must not share memory", lambda: store(cache[1:, :512].view(torch.float32), cache, slots)),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            call()
    with pytest.raises(TypeError, match="slots must be a tensor, but is list"):
        store(keys, cache, [0])
    store(keys[:0], cache, slots[:0])
    assert not cache.any()


def test_queries():
    q, weights = torch.ones(3, 2, 128), torch.ones(3, 2)
    for message, arguments in [
        ("q must have dtype float32, float16", (q.to(torch.float8_e4m3fn), weights)),
        (r"q must have shape \[rows, heads, 128\]", (q[0], weights)),
        ("q must have at most", (q[:1].expand(2**40, -1, -1), weights)),
        (r"weights must have shape \[3, 2\]", (q, weights[..., None])),
        ("weights must have dtype float32, float16", (q, weights.double())),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            dsa_kernels.quantize_indexer_queries(*arguments)
    for empty in (slice(0), (slice(None), slice(0))):
        results = dsa_kernels.quantize_indexer_queries(q[empty], weights[empty])
        assert [each.shape for each in results] == [q[empty].shape, weights[empty].shape]
