"""The configurations in which SGLang's `Indexer` computes what `indexer_topk` does.

These are private attributes of the releases in `RELEASES`. To add a release, read its
`_get_topk_paged` and `_get_topk_ragged` for every branch that changes the scores, the page table or
the rows that a rank selects for.
"""

from collections.abc import Iterator
from typing import Any

RELEASES = ("0.5.16", "1.0.1")

INDEXER_MODULE = "sglang.srt.layers.attention.dsa.dsa_indexer"
BACKEND_MODULE = "sglang.srt.layers.attention.dsa_backend"
BACKEND_CLASS = "DeepseekSparseAttnBackend"
PAGE_SIZE = 64


def _is_exactly(value: object, module: str, name: str) -> bool:
    return (type(value).__module__, type(value).__name__) == (module, name)


def _in_both(indexer: Any, backend: Any, pool: Any, batch: Any, metadata: Any) -> Iterator[str]:
    # These come first, because another class may lack what the rest reads.
    if not _is_exactly(indexer, INDEXER_MODULE, "Indexer"):
        yield f"the indexer is a {type(indexer).__name__}"
    if not _is_exactly(backend, BACKEND_MODULE, BACKEND_CLASS):
        yield f"the attention backend is a {type(backend).__name__}"
    if not _is_exactly(pool, "sglang.srt.mem_cache.memory_pool", "DSATokenToKVPool"):
        yield f"the cache is a {type(pool).__name__}"
    if type(metadata).__name__ != "DSAIndexerMetadata":
        yield f"the metadata is a {type(metadata).__name__}"
    if pool.page_size != PAGE_SIZE:
        yield f"a page has {pool.page_size} tokens"
    if indexer.dsa_enable_prefill_cp or batch.attn_cp_metadata is not None:
        yield "context parallelism is on"
    if backend.hisparse_coordinator is not None:
        yield "HiSparse is on"
    if indexer.paged_mqa_logits_backend.value != "deepgemm":
        yield f"the scoring backend is {indexer.paged_mqa_logits_backend.value}"
    if not metadata.topk_backend.is_sgl_kernel():
        yield f"the top-k backend is {metadata.topk_backend.value}"
    # SGLang then leaves a multiprocessor to the receive, and our kernel expects all of them.
    if indexer.logits_with_pp_recv and batch.forward_mode.is_extend_without_speculative():
        yield "this pipeline stage receives during prefill"


def _in_1_0_1(indexer: Any, backend: Any, pool: Any, metadata: Any, envs: Any) -> Iterator[str]:
    if indexer.fp4_index_k or pool.use_fp4_indexer:
        yield "the keys are FP4"
    if indexer.linear_gate is not None:
        yield "FlashIndexer chooses the heads"
    if backend.attn_dcp_size > 1 or backend.dsa_shards_index_k:
        yield "context parallelism is on"
    if backend.plans_padded_extend_rows:
        yield "the model is Kimi K3.1"
    if indexer.tp_split_min_rows is not None or metadata.attn_metadata.shard_q_bounds is not None:
        yield "the rows are split among ranks"
    if (
        backend.dsa_index_kpool != 1
        or pool.index_page_size != PAGE_SIZE
        or metadata.indexer_page_table is not None
        or metadata.attn_metadata.indexer_logical_page_table is not None
    ):
        yield "the indexer's pages are not attention's"
    if (
        indexer.sampled_prefill_topk is not None
        or envs.SGLANG_DSA_INDEXER_BF16_LOGITS.get()
        or envs.SGLANG_FP8_PAGED_MQA_LOGITS_TORCH.get()
    ):
        yield "an environment variable chooses another scorer"


def obstacle(release: str, module: Any, indexer: Any, batch: Any, metadata: Any) -> str | None:
    """Why SGLang must score this call itself, if it must. `module` is the indexer's."""
    backend, pool = module.get_attn_backend(), module.get_token_to_kv_pool()
    reason = next(_in_both(indexer, backend, pool, batch, metadata), None)
    if reason is None and release == "1.0.1":
        return next(_in_1_0_1(indexer, backend, pool, metadata, module.envs), None)
    return reason
