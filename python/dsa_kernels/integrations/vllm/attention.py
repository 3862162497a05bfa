"""Routes vLLM's FlashMLA sparse attention over an FP8 cache to `sparse_attention`.

We need neither its joined and padded queries nor its plan, which its kernel's first call makes.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.attention.functions import sparse_attention
from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations.private_hook import replace_methods
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.vllm.releases import ATTENTION_BACKEND
from dsa_kernels.integrations.worker import WORKER


def obstacle(impl: Any) -> str | None:
    """Why we leave every call of a layer's implementation."""
    if type(impl) is not sys.modules[ATTENTION_BACKEND].FlashMLASparseImpl:
        return f"attention is a {type(impl).__name__}"
    if impl.kv_cache_dtype != "fp8_ds_mla":
        return f"--kv-cache-dtype is {impl.kv_cache_dtype}, and not fp8"
    if impl.dcp_world_size > 1 or impl.pcp_world_size > 1:
        return "context parallelism is on"
    if type(impl.index_group).__name__ != "SparseMLAIndexGroup":
        return "HiSparse is on"
    if (impl.kv_lora_rank, impl.qk_rope_head_dim) != (512, 64):
        return f"a key has {impl.kv_lora_rank} latent and {impl.qk_rope_head_dim} rotated elements"
    return None


def _is_faster(rows: int, heads: int, step: Any) -> bool:
    """As in benchmarks/runs/h100-attention.json. We read the keys again for each 16 heads."""
    return heads <= 16 or (heads <= 32 and rows <= min(128, step.num_decode_tokens))


def _slots(impl: Any, step: Any, rows: int, block_stride: int) -> Any:
    """vLLM converts decode's winners once for the layers that share them, on a second stream."""
    winners = impl.topk_indices_buffer[step.topk_start : step.topk_start + rows]
    if step.num_decode_tokens == step.num_actual_tokens == rows:
        return impl._convert_logical_to_physical_topk(
            winners, step, block_stride_rows=block_stride, return_valid_counts=False
        )
    return sys.modules[ATTENTION_BACKEND].triton_convert_req_index_to_global_index(
        step.req_id_per_token[:rows],
        step.block_table,
        winners,
        BLOCK_SIZE=step.block_size,
        BLOCK_STRIDE_ROWS=block_stride,
        NUM_TOPK_TOKENS=winners.shape[1],
    )


def _forward_mqa(
    self: Any,
    q: Tensor | tuple[Tensor, Tensor],
    kv_c_and_k_pe_cache: Tensor,
    attn_metadata: Any,
    layer: Any,
) -> tuple[Tensor, None]:
    vllm, cache = sys.modules[ATTENTION_BACKEND], kv_c_and_k_pe_cache
    q, q_rope = q if isinstance(q, tuple) else (q, None)
    rows, heads = q.shape[:2]
    if reason := obstacle(self):
        raise UnsupportedError(f"dsa_kernels: {reason}")
    if not (_is_faster(rows, heads, attn_metadata) or "attention" in WORKER.required):
        raise UnsupportedError(f"dsa_kernels: FlashMLA is faster for this batch of {heads} heads")
    if cache.stride(0) % cache.shape[-1]:
        raise UnsupportedError("dsa_kernels: the cache's blocks are not whole tokens apart")

    keys, block_stride = vllm.flat_kv_row_view(cache.view(torch.uint8), attn_metadata.block_size)
    slots = _slots(self, attn_metadata, rows, block_stride)
    out = None
    if q_rope is not None:  # The room that vLLM has reserved to join the two parts is free.
        (out,) = vllm.current_workspace_manager().get_simultaneous((q.shape, torch.bfloat16))
    return sparse_attention(q, keys, slots, self.softmax_scale, q_rope=q_rope, out=out), None


def hook() -> Hooked:
    owner = f"{ATTENTION_BACKEND}.FlashMLASparseImpl"
    return replace_methods(owner, "attention", {"forward_mqa": _forward_mqa})
