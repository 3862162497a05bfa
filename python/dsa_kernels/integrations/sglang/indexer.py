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
from dsa_kernels.integrations.hook import Function, FunctionHook
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.sglang.indexer_support import (
    INDEXER_MODULE,
    obstacle,
)

# Kept on SGLang's `DSAMetadata`, which lives as long as the step or graph that reads it.
_REQUEST_BOUNDS = "_dsa_kernels_cu_seqlens_q"


def _require_support(release: str, indexer: Any, forward_batch: Any, metadata: Any) -> None:
    if reason := obstacle(release, sys.modules[INDEXER_MODULE], indexer, forward_batch, metadata):
        raise UnsupportedError(f"dsa_kernels: {reason}")


def _request_bounds(step: Any, rows: int, rows_each: int, device: torch.device) -> Tensor:
    """Made once for all layers, and outside the graph when a warm-up precedes its capture."""
    bounds: Tensor | None = vars(step).get(_REQUEST_BOUNDS)
    if bounds is None:
        bounds = torch.arange(0, rows + 1, rows_each, dtype=torch.int32, device=device)
        if not (bounds.is_cuda and torch.cuda.is_current_stream_capturing()):
            vars(step)[_REQUEST_BOUNDS] = bounds
    return bounds


def _select(
    indexer: Any,
    layer_id: int,
    q: Tensor,
    weights: Tensor,
    metadata: Any,
    page_table: Tensor,
    cu_seqlens_q: Tensor | None,
    topk_result: Tensor | None = None,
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
            out=out[:rows],
        )
    if topk_result is None and rows < q.shape[0]:
        out[rows:].fill_(-1)
    return out


# After the release, these three have the parameters of SGLang's methods.


def _paged(
    release: str,
    self: Any,
    forward_batch: Any,
    layer_id: int,
    q_fp8: Tensor,
    weights: Tensor,
    metadata: Any,
) -> Tensor:
    """Decode, verify and draft-extend, for which SGLang has a table row for each query."""
    _require_support(release, self, forward_batch, metadata)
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
    release: str,
    self: Any,
    forward_batch: Any,
    layer_id: int,
    q_fp8: Tensor,
    weights: Tensor,
    metadata: Any,
    topk_result: Tensor | None = None,
    x: Any = None,  # Only FlashIndexer reads it.
) -> Tensor:
    """Extend and prefill, for which SGLang has a table row for each request."""
    _require_support(release, self, forward_batch, metadata)
    table, bounds = metadata.get_page_table_64(), metadata.attn_metadata.cu_seqlens_q
    return _select(self, layer_id, q_fp8, weights, metadata, table, bounds, topk_result)


def _ragged_in_0_5_16(
    release: str,
    self: Any,
    enable_dual_stream: bool,
    forward_batch: Any,
    layer_id: int,
    q_fp8: Tensor,
    weights: Tensor,
    metadata: Any,
    topk_result: Tensor | None = None,
) -> Tensor:
    return _ragged(release, self, forward_batch, layer_id, q_fp8, weights, metadata, topk_result)


def _wrap(owner: type, name: str, around: Function, original: Function) -> None:
    @functools.wraps(getattr(owner, name))
    def method(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    # The compiler cannot trace SGLang's DeepGEMM calls either, and must not trace our state.
    setattr(owner, name, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


def _hook_indexer(release: str, module: ModuleType) -> None:
    owner = module.Indexer
    paged, ragged = owner._get_topk_paged, owner._get_topk_ragged

    for name, ours, original in (
        ("_get_topk_paged", _paged, paged),
        ("_get_topk_ragged", _ragged_in_0_5_16 if release == "0.5.16" else _ragged, ragged),
    ):
        target = f"{INDEXER_MODULE}.Indexer.{name}"
        hook = FunctionHook(target, functools.partial(ours, release), original)
        _wrap(owner, name, hook, original)


def route(release: str) -> list[str]:
    """Returns the names of the methods that will be replaced, once SGLang imports them."""
    on_import(INDEXER_MODULE, functools.partial(_hook_indexer, release))
    return [f"{INDEXER_MODULE}.Indexer._get_topk_{form}" for form in ("paged", "ragged")]
