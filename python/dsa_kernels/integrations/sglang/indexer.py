"""Routes the scoring and selection of SGLang's `Indexer` to `indexer_topk`.

SGLang has stored the new keys and joined its second stream before it calls either method. Nothing
here reads a value on the device, so a captured call replays as the lengths and tables change.
"""

import functools
import sys
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.indexer.functions import indexer_topk
from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.private_hook import replace
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang.releases.adapter import (
    INDEXER_MODULE,
    PAGE_SIZE,
    Adapter,
    Scoring,
)

# Kept on SGLang's `DSAMetadata`, which lives as long as the step or graph that reads it.
_REQUEST_BOUNDS = "_dsa_kernels_cu_seqlens_q"
# SGLang sets no limit on fewer scores than this.
_FEWEST_LIMITED_SCORES = 8_000_000


def _require_support(adapter: Adapter, indexer: Any, batch: Any, metadata: Any) -> None:
    sglang = sys.modules[INDEXER_MODULE]
    backend, pool = sglang.get_attn_backend(), sglang.get_token_to_kv_pool()
    call = Scoring(indexer, batch, metadata, backend, pool, sglang.envs)
    try:
        obstacle = next(adapter.indexer_obstacles(call), None)
    except AttributeError as error:  # The code that we replace is as checked, but the rest is not.
        obstacle = f"a setting cannot be read: {error}"
    if obstacle:
        raise UnsupportedError(f"dsa_kernels: {obstacle}")


def _request_bounds(step: Any, rows: int, rows_each: int, device: torch.device) -> Tensor:
    """Made once for all layers, and outside the graph when a warm-up precedes its capture."""
    bounds: Tensor | None = vars(step).get(_REQUEST_BOUNDS)
    if bounds is None:
        bounds = torch.arange(0, rows + 1, rows_each, dtype=torch.int32, device=device)
        if not (bounds.is_cuda and torch.cuda.is_current_stream_capturing()):
            vars(step)[_REQUEST_BOUNDS] = bounds
    return bounds


def _scratch_bytes(indexer: Any, q: Tensor, page_table: Tensor) -> int | None:
    """The memory that SGLang would allow its own scores in a prefill.

    It asks the driver what is free once, which waits for no kernel, and never during its captures.
    """
    if q.shape[0] * page_table.shape[1] * PAGE_SIZE < _FEWEST_LIMITED_SCORES:
        return None
    return int(indexer._get_mqa_logits_budget_bytes(q.device.index))


def _select(
    indexer: Any,
    layer_id: int,
    q: Tensor,
    weights: Tensor,
    metadata: Any,
    page_table: Tensor,
    cu_seqlens_q: Tensor | None,
    topk_result: Tensor | None = None,
    scratch_bytes: int | None = None,
) -> Tensor:
    """Rows of q past the lengths are padding: -1 in a new result, and left alone in a given one."""
    sglang = sys.modules[INDEXER_MODULE]
    lengths = metadata.get_seqlens_expanded()
    rows = lengths.shape[0]
    is_mapped = sglang.envs.SGLANG_DSA_FUSE_TOPK.get() and not metadata.force_unfused_topk
    is_ragged = is_mapped and metadata.topk_transform_method.name == "RAGGED"
    offsets = metadata.attn_metadata.topk_indices_offset if is_ragged else None
    if is_ragged and offsets is None:
        raise UnsupportedError("dsa_kernels: the ragged top-k has no offsets")
    out = topk_result
    if out is None:
        out = q.new_empty((q.shape[0], indexer.index_topk), dtype=torch.int32)
    if rows:
        indexer_topk(
            q[:rows],
            weights[:rows].squeeze(-1),
            # This also waits for a layer that is still being loaded from the host.
            sglang.get_token_to_kv_pool().get_index_k_with_scale_buffer(layer_id),
            page_table,
            lengths,
            indexer.index_topk,
            cu_seqlens_q=cu_seqlens_q,
            slots=is_mapped and not is_ragged,
            offsets=offsets,
            sink_tokens=indexer.num_init_tokens,
            local_tokens=indexer.num_local_tokens,
            scratch_bytes=scratch_bytes,
            out=out[:rows],
        )
    if topk_result is None and rows < q.shape[0]:
        out[rows:].fill_(-1)
    return out


# After the adapter, these two have the parameters of SGLang's methods that matter to us.


def _paged(
    adapter: Adapter,
    self: Any,
    forward_batch: Any,
    layer_id: int,
    q_fp8: Tensor,
    weights: Tensor,
    metadata: Any,
) -> Tensor:
    """Decode, verify and draft-extend, for which SGLang has a table row for each query."""
    _require_support(adapter, self, forward_batch, metadata)
    step, table, bounds = metadata.attn_metadata, metadata.get_page_table_64(), None
    rows, requests = table.shape[0], metadata.get_seqlens_int32().shape[0]
    if rows != metadata.get_seqlens_expanded().shape[0] or rows % max(requests, 1):
        raise UnsupportedError("dsa_kernels: the page table does not have a row for each query")
    if rows > requests:
        # A request's drafts have copies of one row. As one request, they read its keys once.
        table = table[:: rows // requests]
        bounds = _request_bounds(step, rows, rows // requests, table.device)
    return _select(self, layer_id, q_fp8, weights, metadata, table, bounds)


def _ragged(
    adapter: Adapter,
    self: Any,
    forward_batch: Any,
    layer_id: int,
    q_fp8: Tensor,
    weights: Tensor,
    metadata: Any,
    topk_result: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """Extend and prefill, for which SGLang has a table row for each request."""
    _require_support(adapter, self, forward_batch, metadata)
    table, bounds = metadata.get_page_table_64(), metadata.attn_metadata.cu_seqlens_q
    scratch = _scratch_bytes(self, q_fp8, table)
    return _select(self, layer_id, q_fp8, weights, metadata, table, bounds, topk_result, scratch)


_METHODS: dict[str, Function] = {"_get_topk_paged": _paged, "_get_topk_ragged": _ragged}


def _target(name: str) -> str:
    return f"{INDEXER_MODULE}.Indexer.{name}"


def hook(adapter: Adapter) -> Hooked:
    """The methods are hooked once SGLang imports them."""

    def hook_methods(module: ModuleType) -> None:
        for name, ours in _METHODS.items():
            replace(module.Indexer, _target(name), "indexer", functools.partial(ours, adapter))

    on_import(INDEXER_MODULE, hook_methods)
    others = {"the scoring of DeepSeek-V4 and GLM-5.3-Flash": "their indexers are other classes"}
    return Hooked([*map(_target, _METHODS)], others)
