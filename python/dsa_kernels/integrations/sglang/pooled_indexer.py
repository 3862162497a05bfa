"""Routes the scoring and selection of GLM-5.3's `IndexerKPool` to `indexer_topk`.

A key there stands for a pool of P tokens. SGLang allocates 64 pools' tokens together, so the pool
in slot s has its tokens in the slots from s * P. A row gets the tokens of its k / P best pools,
then those of its open pool, which has no key yet, and then -1.
"""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.indexer.functions import indexer_topk
from dsa_kernels.integrations import request_rows
from dsa_kernels.integrations.private_hook import replace_methods, require_none
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang.indexer import by_request, layout
from dsa_kernels.integrations.sglang.releases import adapter
from dsa_kernels.integrations.sglang.releases.adapter import PAGE_SIZE, POOLED_MODULE
from dsa_kernels.integrations.source import Source

# Kept on SGLang's plan for a prefill, which is new in each step.
_PREFILL = "_dsa_kernels_prefill"


def _obstacles(indexer: Any, batch: Any, metadata: Any) -> Iterator[str]:
    sglang = sys.modules[POOLED_MODULE]
    backend, pool = sglang.get_attn_backend(), sglang.get_token_to_kv_pool()
    if not adapter.is_exactly(indexer, POOLED_MODULE, "IndexerKPool"):
        yield f"the indexer is a {type(indexer).__name__}"
    if type(metadata).__name__ != "DSAIndexerMetadata":
        yield f"the metadata is a {type(metadata).__name__}"
    if pool.index_page_size != PAGE_SIZE or metadata.indexer_page_table is not None:
        yield "the indexer's pages are not attention's"
    if batch.attn_cp_metadata is not None:
        yield "context parallelism is on"
    if getattr(backend, "hisparse_coordinator", None) is not None:
        yield "HiSparse is on"
    if indexer.paged_mqa_logits_backend.value not in adapter.DEFAULT_SCORERS:
        yield f"the scoring backend is {indexer.paged_mqa_logits_backend.value}"
    if _is_mapped(metadata) and metadata.topk_transform_method.name != "PAGED":
        yield "attention reads gathered keys"


def _is_mapped(metadata: Any) -> bool:
    return bool(sys.modules[POOLED_MODULE]._should_fuse_kpool_topk(metadata))


def _kernels() -> Any:
    return importlib.import_module(adapter.POOLED_KERNELS_MODULE)


def _select(
    indexer: Any,
    layer_id: int,
    q: Tensor,
    weights: Tensor,
    metadata: Any,
    requests: tuple[Tensor, Tensor | None],
    pools: Tensor,
    tokens: Tensor,
    scratch_bytes: int | None = None,
    **open_pool: Tensor | None,
) -> Tensor:
    """`pools` and `tokens` are each row's lengths. Rows of q past them are padding, and get -1."""
    rows, size = tokens.shape[0], indexer.index_kpool
    cache = sys.modules[POOLED_MODULE].get_token_to_kv_pool()
    winners = indexer_topk(
        q[:rows],
        weights[:rows].squeeze(-1),
        indexer._get_index_k_read_buffer(cache, layer_id),
        requests[0],
        pools,
        indexer.index_topk // size,
        cu_seqlens_q=requests[1],
        slots=_is_mapped(metadata),
        scratch_bytes=scratch_bytes,
        layout=layout(),
    )
    places_in_a_pool = request_rows.even_bounds(size - 1, 1, q.device)
    closed = torch.add(places_in_a_pool, winners.unsqueeze(-1), alpha=size).flatten(1)
    # This also writes -1 over what the padding of `winners` has become.
    out: Tensor = _kernels().append_kpool_tail_to_topk(closed, tokens, pools, size, **open_pool)
    if rows < q.shape[0]:
        out = torch.nn.functional.pad(out, (0, 0, 0, q.shape[0] - rows), value=-1)
    return out


def _scratch_bytes(plan: Any, device: torch.device) -> int | None:
    """What SGLang's own scores would take, if its limit made it cut the rows."""
    rows, keys = plan.seq_lens_expanded.shape[0], plan.ragged_total_k_rows
    cut = sys.modules[POOLED_MODULE]._mqa_logits_row_chunks
    first, *others = cut(num_rows=rows, num_cols=keys, device=device)
    return int(first.stop * keys * torch.float32.itemsize) if others else None


# These two have the parameters of SGLang's methods.


def _paged(
    self: Any, forward_batch: Any, layer_id: int, q_fp8: Tensor, weights: Tensor, metadata: Any
) -> Tensor:
    """Decode, verify and draft-extend."""
    require_none(_obstacles(self, forward_batch, metadata))
    is_decode = forward_batch.forward_mode.is_decode_or_idle()
    tokens = metadata.get_seqlens_int32() if is_decode else metadata.get_seqlens_expanded()
    pools, _, table, *_ = self._get_kpool_decode_metadata(
        metadata, metadata.get_page_table_64(), tokens, PAGE_SIZE, build_schedule_metadata=False
    )
    requests = by_request(table[: tokens.shape[0]], tokens.shape[0], metadata)
    token_table = self._kpool_fused_topk_mapping(metadata)[0]
    inputs = q_fp8, weights, metadata, requests, pools, tokens
    return _select(self, layer_id, *inputs, page_table=token_table)


def _ragged(
    self: Any, forward_batch: Any, layer_id: int, q_fp8: Tensor, weights: Tensor, metadata: Any
) -> Tensor:
    """Extend and prefill."""
    require_none(_obstacles(self, forward_batch, metadata))
    plan = metadata.attn_metadata.kpool_extend_plan
    tokens = plan.seq_lens_expanded
    if _PREFILL not in vars(plan):
        table = _kernels().build_pooled_page_table_64(
            metadata.get_page_table_64(), self.index_kpool
        )
        offsets = None
        if _is_mapped(metadata):  # A row's own token is the last of its open pool, if it has one.
            requests, own = plan.ragged_paged_page_table_row_index, tokens - 1
            offsets = plan.ragged_paged_page_table[requests, own] - own
        vars(plan)[_PREFILL] = table, offsets, _scratch_bytes(plan, q_fp8.device)
    table, offsets, scratch_bytes = vars(plan)[_PREFILL]
    requests = table, metadata.attn_metadata.cu_seqlens_q
    inputs = q_fp8, weights, metadata, requests, plan.pooled_seq_lens_expanded, tokens
    return _select(self, layer_id, *inputs, scratch_bytes, topk_offsets=offsets)


def hook(_: Source) -> Hooked:
    methods = {"_get_topk_paged": _paged, "_get_topk_ragged_kpool_plan": _ragged}
    return replace_methods(f"{POOLED_MODULE}.IndexerKPool", "pooled_indexer", methods)
