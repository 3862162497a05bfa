"""Routes the scoring and selection of SGLang's `Indexer` to `indexer_topk`.

SGLang has stored the new keys and joined its second stream before it calls either method. Nothing
here reads a value on the device, so a captured call replays as the lengths and tables change.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.indexer.functions import indexer_topk
from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations import request_rows
from dsa_kernels.integrations.private_hook import replace_methods, require_none
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang import row_split
from dsa_kernels.integrations.sglang.releases.adapter import (
    INDEXER_MODULE,
    PAGE_SIZE,
    UTILS_MODULE,
    Adapter,
    Scoring,
)

# SGLang sets no limit on fewer scores than this.
_FEWEST_LIMITED_SCORES = 8_000_000


def layout() -> str:
    """Of the pages of every indexer. This is how SGLang tells AITER."""
    return "tiled" if sys.modules[UTILS_MODULE].aiter_can_use_preshuffle_paged_mqa() else "plain"


def by_request(table: Tensor, rows: int, metadata: Any) -> tuple[Tensor, Tensor | None]:
    """In decode, verify and draft-extend, SGLang has a table row for each query."""
    requests = metadata.get_seqlens_int32().shape[0]
    if table.shape[0] != rows or rows % max(requests, 1):
        raise UnsupportedError("dsa_kernels: the page table does not have a row for each query")
    return request_rows.of_even_requests(table, requests)


def _require_support(adapter: Adapter, indexer: Any, batch: Any, metadata: Any) -> None:
    sglang = sys.modules[INDEXER_MODULE]
    backend, pool = sglang.get_attn_backend(), sglang.get_token_to_kv_pool()
    require_none(
        adapter.indexer_obstacles(Scoring(indexer, batch, metadata, backend, pool, sglang.envs))
    )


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
    split: row_split.Split | None = None,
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
    mine = slice(rows)
    if split:
        mine, cu_seqlens_q = split.mine, split.my_bounds(cu_seqlens_q)
    if rows:
        indexer_topk(
            q[mine],
            weights[mine].squeeze(-1),
            # This also waits for a layer that is still being loaded from the host.
            sglang.get_token_to_kv_pool().get_index_k_with_scale_buffer(layer_id),
            page_table,
            lengths[mine],
            indexer.index_topk,
            cu_seqlens_q=cu_seqlens_q,
            slots=is_mapped and not is_ragged,
            offsets=None if offsets is None else offsets[mine],
            sink_tokens=indexer.num_init_tokens,
            local_tokens=indexer.num_local_tokens,
            scratch_bytes=scratch_bytes,
            layout=layout(),
            out=out[mine],
        )
    if split:
        split.gather(out[:rows])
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
    """Decode, verify and draft-extend."""
    _require_support(adapter, self, forward_batch, metadata)
    rows = metadata.get_seqlens_expanded().shape[0]
    table, bounds = by_request(metadata.get_page_table_64(), rows, metadata)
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
    split = row_split.of(forward_batch, metadata.get_seqlens_expanded().shape[0])
    return _select(
        self, layer_id, q_fp8, weights, metadata, table, bounds, topk_result, scratch, split
    )


def hook(adapter: Adapter) -> Hooked:
    methods = {"_get_topk_paged": _paged, "_get_topk_ragged": _ragged}
    ours = {name: functools.partial(method, adapter) for name, method in methods.items()}
    return replace_methods(f"{INDEXER_MODULE}.Indexer", "indexer", ours)
