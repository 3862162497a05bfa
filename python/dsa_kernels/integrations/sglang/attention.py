"""Routes SGLang's attention over an FP8 cache to `sparse_attention`.

FlashMLA needs a plan for each step, and its queries joined and padded to 64 heads. We make neither,
so a backend is ours for all its calls or for none.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dsa_kernels._families.attention.functions import sparse_attention
from dsa_kernels._families.attention.record import ATTENTION
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.private_hook import (
    past_handing_back,
    replace_methods,
    require_none,
    why_unsupported,
)
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang.releases.adapter import BACKEND_MODULE, is_exactly
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.worker import WORKER
from dsa_kernels.reference._attention import SLOT_BYTES

BACKEND = "DeepseekSparseAttnBackend"
# As in benchmarks/runs/h100-attention.json. With 64, FlashMLA pads nothing.
_MOST_HEADS = 32


def obstacles(backend: Any) -> Iterator[str]:
    if not is_exactly(backend, BACKEND_MODULE, BACKEND):
        yield f"the attention backend is a {type(backend).__name__}"
    if not backend.dsa_kv_cache_store_fp8 or backend.kv_cache_dim != SLOT_BYTES:
        yield f"the cache is not in FP8, with {SLOT_BYTES} bytes a token"
    if backend.attn_dcp_size > 1 or backend.dsa_shards_index_k:
        yield "context parallelism is on"
    if backend.hisparse_coordinator is not None:
        yield "HiSparse is on"
    if backend.plans_padded_extend_rows:
        yield "the model is Kimi K3.1"
    if backend.num_q_heads > _MOST_HEADS and "attention" not in WORKER.required:
        yield f"a rank has {backend.num_q_heads} heads, with which FlashMLA is faster"
    form = {"heads": backend.num_q_heads, "k": backend.dsa_index_topk}
    if reason := why_unsupported("attention", backend.device, **form):
        yield reason


class _NoPlan:
    """SGLang's copies of a step's metadata pass over a plan whose tensors are None."""

    flashmla_metadata = num_splits = None

    def slice(self, _: slice) -> "_NoPlan":
        return self

    def copy_(self, _: "_NoPlan") -> None:
        pass


class _Queries(NamedTuple):
    latent: Tensor
    rotated: Tensor


# These have the parameters of SGLang's methods that matter to us.


def _plan(self: Any, **_: Any) -> _NoPlan:
    require_none(obstacles(self))
    return _NoPlan()


def _queries(self: Any, q_nope: Tensor, q_rope: Tensor) -> _Queries:
    require_none(obstacles(self))
    return _Queries(q_nope, q_rope)


def _attend(
    self: Any,
    q_all: _Queries,
    kv_cache: Tensor,
    sm_scale: float,
    metadata: Any,
    page_table_1: Tensor,
    **_: Any,
) -> Tensor:
    """Rows of the queries past the lengths are padding, and give zeros."""
    require_none(obstacles(self))
    q, lengths = q_all.latent, metadata.dsa_cache_seqlens_int32
    out = q.new_empty(q.shape)
    rows = min(q.shape[0], lengths.shape[0])
    with past_handing_back(ATTENTION.switch):
        sparse_attention(
            q[:rows],
            kv_cache.view(torch.uint8).view(-1, SLOT_BYTES),
            page_table_1[:rows],
            sm_scale,
            q_rope=q_all.rotated[:rows],
            lengths=lengths[:rows],
            out=out[:rows],
        )
    if rows < q.shape[0]:
        out[rows:].zero_()
    return out.unsqueeze(1)


def hook(_: Source) -> Hooked:
    methods: dict[str, Function] = {
        "_compute_flashmla_metadata": _plan,
        "_flashmla_kv_q": _queries,
        "_forward_flashmla_kv": _attend,
    }
    return replace_methods(f"{BACKEND_MODULE}.{BACKEND}", "attention", methods)
