"""Routes the scoring and selection of DeepSeek-V4's `C4Indexer` to `indexer_topk`.

It scores one compressed key for each four tokens, in ordinary pages. SGLang does that in the same
method that makes the queries and stores the new keys, so we call its code for those.
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.indexer.functions import indexer_topk
from dsa_kernels._families.indexer.record import INDEXER
from dsa_kernels.integrations import request_rows
from dsa_kernels.integrations.private_hook import (
    past_handing_back,
    replace_methods,
    require_none,
    why_unsupported,
)
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang.indexer import layout
from dsa_kernels.integrations.sglang.releases.adapter import PAGE_SIZE, V4_MODULE, is_exactly
from dsa_kernels.integrations.sglang.releases.v1_0_1 import has_a_choice_of_scorer
from dsa_kernels.integrations.source import Source

# Kept on SGLang's metadata for the indexer, which outside a graph is new in each step.
_REQUESTS = "_dsa_kernels_requests"


def _obstacles(backend: Any, indexer: Any, device: torch.device) -> Iterator[str]:
    sglang = sys.modules[V4_MODULE]
    if not is_exactly(indexer, V4_MODULE, "C4Indexer"):
        yield f"the indexer is a {type(indexer).__name__}"
    if indexer.use_fp4_indexer:
        yield "the keys are FP4"
    form = {"heads": indexer.n_heads, "head_size": indexer.head_dim, "k": indexer.index_topk}
    if reason := why_unsupported("indexer", device, **form):
        yield reason
    if (page_size := backend.forward_metadata.indexer_metadata.compressed_page_size) != PAGE_SIZE:
        yield f"a page has {page_size} keys"
    if torch.float8_e4m3fn != sglang.FP8_DTYPE:
        yield "SGLang gives its queries the type e4m3fn, on a GPU that has e4m3fnuz"
    if backend.hisparse_coordinator is not None:
        yield "HiSparse is on"
    if sglang.get_global_indexer_capturer() is not None:
        yield "the winners are returned with the output"
    if not backend.dsa_topk_backend.is_sgl_kernel():
        yield f"the top-k backend is {backend.dsa_topk_backend.value}"
    scorers = (
        sglang.envs.SGLANG_OPT_USE_TILELANG_INDEXER,
        sglang.envs.SGLANG_FP8_PAGED_MQA_LOGITS_TORCH,
    )
    if any(each.get() for each in scorers) and has_a_choice_of_scorer():
        yield "an environment variable chooses another scorer"


def _is_plain_prefill(batch: Any, step: Any, rows: int) -> bool:
    """Whether the batch's lengths describe the rows now, and no graph will replay them later."""
    sglang = sys.modules[V4_MODULE]
    return bool(
        batch.forward_mode.is_extend_without_speculative()
        and batch._original_forward_mode is None
        and batch.tbo_parent_token_range is None
        and not step.use_prefill_cuda_graph
        and not sglang.is_in_breakable_cuda_graph()
        and not sglang.is_in_tc_piecewise_cuda_graph()
        and not (step.page_table.is_cuda and torch.cuda.is_current_stream_capturing())
        and sum(batch.extend_seq_lens_cpu) == rows
    )


def _by_request(backend: Any, batch: Any, step: Any, rows: int) -> tuple[Tensor, Tensor | None]:
    """SGLang has a table row for each query. Where their requests are not known, so do we."""
    table = step.page_table[:rows]
    if sys.modules[V4_MODULE].get_parallel().attn_cp_size > 1:
        return table, None
    if batch.forward_mode.is_target_verify() and batch.ragged_verify_layout is None:
        if rows == batch.batch_size * backend.speculative_num_draft_tokens:
            return request_rows.of_even_requests(table, batch.batch_size)
    elif _is_plain_prefill(batch, step, rows):
        if _REQUESTS not in vars(step):
            ends = batch.extend_seq_lens.cumsum(0, dtype=torch.int32)
            vars(step)[_REQUESTS] = table[ends - 1], torch.nn.functional.pad(ends, (1, 0))
        requests: tuple[Tensor, Tensor] = vars(step)[_REQUESTS]
        return requests
    return table, None


def _forward(
    self: Any,
    x: Tensor,
    q_lora: Tensor,
    c4_indexer: Any,
    forward_batch: Any,
    alt_streams: Any = None,
    enable_multi_stream: bool = False,
    q_lora_ready: Any = None,
    skip_compressor: bool = False,
    q_lora_quant: Any = None,
) -> None:
    if forward_batch.forward_mode.is_idle():
        return
    require_none(_obstacles(self, c4_indexer, x.device))
    step, core = self.forward_metadata.indexer_metadata, self.forward_metadata.core_metadata
    queries = min(x.shape[0], q_lora.shape[0], core.positions.shape[0])
    inputs = x[:queries], q_lora[:queries], c4_indexer, core.positions[:queries], forward_batch
    if enable_multi_stream:
        q, weights = self._forward_prepare_multi_stream(*inputs, alt_streams, q_lora_ready)
    else:
        quantised = q_lora_quant if q_lora.shape[0] == queries else None
        q, weights = self._forward_prepare_normal(*inputs, skip_compressor, quantised)

    slots, positions = core.c4_sparse_page_indices, core.c4_sparse_raw_indices
    rows = min(queries, step.compressed_seq_lens.shape[0], slots.shape[0])
    table, bounds = _by_request(self, forward_batch, step, rows)
    with past_handing_back(INDEXER.switch):  # The compressor must not take the tokens twice.
        indexer_topk(
            q[:rows],
            weights[:rows].squeeze(-1),
            self.token_to_kv_pool.get_index_k_with_scale_buffer(layer_id=c4_indexer.layer_id),
            table,
            step.compressed_seq_lens[:rows].flatten(),
            slots.shape[1],
            cu_seqlens_q=bounds,
            slots=True,
            scratch_bytes=step.mqa_logits_budget_bytes,
            layout=layout(),
            out=slots[:rows],
            out_positions=None if positions is None else positions[:rows],
        )


def hook(_: Source) -> Hooked:
    methods = {"forward_c4_indexer": _forward}
    return replace_methods(f"{V4_MODULE}.C4IndexerBackendMixin", "v4_indexer", methods)
