"""SGLang's own kernels read what we store, and we read what they store."""

import importlib

import torch

import dsa_kernels
from dsa_kernels import reference
from helpers.real_sglang import IS_OLD
from helpers.sglang_indexer import PAGE, serve

TOKENS = 100


def kernels(name):
    return importlib.import_module(f"sglang.kernels.ops.{name}")


def is_close(got, expected):
    """Within FP8's rounding."""
    return (got - expected).norm() < 0.05 * expected.norm()


def test_sglang_gathers_the_indexers_keys_that_we_store():
    keys = torch.randn(TOKENS, 128)
    with serve() as server:
        pool, slots = server.pool, server.slots[0, :TOKENS]
        dsa_kernels.store_indexer_keys(keys, pool.get_index_k_with_scale_buffer(0), slots)
        table, length = slots[None, ::PAGE] // PAGE, torch.tensor([TOKENS], dtype=torch.int32)
        fp8, scales = pool.get_index_k_scale_buffer(0, length, table, TOKENS, TOKENS)
    assert is_close(fp8.view(torch.float8_e4m3fn).float() * scales.view(torch.float32), keys)


def test_sglang_puts_the_indexers_keys_where_we_do():
    keys = torch.randn(TOKENS, 1, 128)
    fp8, scales = reference.quantize_indexer_queries(keys, torch.ones(TOKENS, 1))
    with serve() as server:
        pool, slots = server.pool, server.slots[0, :TOKENS].long()
        ours = pool.get_index_k_with_scale_buffer(0).clone()
        dsa_kernels.store_indexer_keys(keys, ours, slots)
        pool.set_index_k_scale_buffer(0, slots, fp8[:, 0], scales)
        assert torch.equal(pool.get_index_k_with_scale_buffer(0), ours)


def test_sglang_widens_the_attention_keys_that_we_store():
    keys, cache = torch.randn(4, 1, 576), torch.zeros(4, 656, dtype=torch.uint8)
    dsa_kernels.store_attention_keys(keys, cache, torch.arange(4))
    widen = kernels("attention.dsa.dequant_k_cache").dequantize_k_cache
    assert is_close(widen(cache[:, None].view(torch.float8_e4m3fn)).float(), keys)


def test_sglang_stores_attention_keys_as_we_do():
    """These need no rounding, which Triton's interpreter does otherwise than a GPU."""
    keys = torch.randint(1, 8, (4, 1, 576)) * 64 * 2.0 ** torch.arange(4)[:, None, None]
    keys[..., ::128] = 448 * 2.0 ** torch.arange(4)[:, None, None]
    cache = torch.zeros(4, 656, dtype=torch.uint8)
    dsa_kernels.store_attention_keys(keys, cache, torch.arange(4))
    module = kernels("attention.dsa.quant_k_cache" if IS_OLD else "quantization.dsa_quant_k_cache")
    theirs = module.quantize_k_cache(keys[None].bfloat16())
    assert torch.equal(theirs.view(torch.uint8).view_as(cache), cache)
