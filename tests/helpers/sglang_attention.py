"""Calls of SGLang's real attention backend. Plain torch stands in for FlashMLA."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import torch

import dsa_kernels
from dsa_kernels import reference
from helpers import sglang_indexer


def _flash_mla(*, q, k_cache, indices, softmax_scale, num_splits, cache_seqlens, **_):
    assert q.shape[2] in (64, 128) and len(num_splits) == len(cache_seqlens) + 1 == len(q) + 1
    cache = k_cache.view(torch.uint8).view(-1, 656)
    out, _ = reference.sparse_attention(q[:, 0], cache, indices[:, 0], softmax_scale)
    return out.bfloat16().unsqueeze(1), None


@contextlib.contextmanager
def serve(heads, **arguments):
    """The server also gets `flash_mla`, which counts its calls, and random keys for attention."""
    arguments = {"dsa_decode_backend": "flashmla_kv"} | arguments
    with sglang_indexer.serve(32, attention_heads=heads, arguments=arguments) as server:
        server.flash_mla = mock.Mock(side_effect=_flash_mla)
        server.patch(type(server.backend), "_call_flash_mla_with_kvcache", server.flash_mla)
        join = lambda *parts: torch.cat(parts, -1)  # noqa: E731
        server.patch(sglang_indexer.backends, "concat_mla_absorb_q_general", join)
        cache = server.pool.get_key_buffer(1).view(torch.uint8).view(-1, 656)
        keys = torch.randn(len(cache), 576)
        dsa_kernels.store_attention_keys(keys, cache, torch.arange(len(cache)))
        yield server


def queries(server, batch):
    """As the model makes them, the first part has its heads outermost."""
    rows, heads = len(batch.positions), server.backend.num_q_heads
    return torch.randn(heads, rows, 512).bfloat16().transpose(0, 1), torch.randn(
        rows, heads, 64
    ).bfloat16()


def attend(server, batch, q, winners, backend=None):
    backend = backend or server.backend
    layer = SimpleNamespace(
        layer_id=1,
        is_cross_attention=False,
        tp_q_head_num=backend.num_q_heads,
        head_dim=576,
        v_head_dim=512,
        scaling=0.1,
    )
    forward = backend.forward_decode if batch.forward_mode.is_decode() else backend.forward_extend
    return forward(q[0], None, None, layer, batch, q_rope=q[1], topk_indices=winners)
