"""SGLang 1.0.1."""

from collections.abc import Iterator

from dsa_kernels.integrations.sglang.releases import adapter
from dsa_kernels.integrations.sglang.releases.adapter import Adapter, Scoring, parts

_OPS = "sglang.kernels.ops.attention"
_LAYERS = "sglang.srt.layers.attention"


def _indexer_obstacles(call: Scoring) -> Iterator[str]:
    yield from adapter.shared_indexer_obstacles(call)
    indexer, _, metadata, backend, pool, envs = call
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
        or pool.index_page_size != adapter.PAGE_SIZE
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


_INDEXER_PARTS = (
    *adapter.INDEXER_PARTS,
    *parts(
        adapter.INDEXER_MODULE,
        "Indexer._HEAD_DIM_WITH_SF",
        "Indexer._dcp_split_paged_rows",
        "Indexer._indexer_tp_split",
        "Indexer._mqa_logits",
        "Indexer._paged_mqa_logits",
        "_index_k_dcp",
    ),
    *parts(adapter.TOPK_BACKEND_MODULE, "_topk_transform_v2_packed", "_topk_transform_v2_ragged"),
    *parts(f"{_LAYERS}.dsa.dsa_indexer_metadata", "DSAIndexerMetadata"),
    *parts(
        f"{_LAYERS}.dsa.utils",
        "_use_torch_mqa_logits",
        "resolve_fp8_mqa_logits_fn",
        "resolve_fp8_paged_mqa_logits_fn",
        "use_bf16_indexer_logits",
    ),
    *parts(
        f"{_OPS}.dsa.paged_mqa_logits",
        "deepgemm_paged_mqa_logits_native",
        "deepgemm_paged_mqa_logits_split",
    ),
)

ADAPTER = Adapter(
    homes={
        "sgl_kernel": "sgl_kernel",
        "dsv4.topk": f"{_OPS}.dsv4.topk",
        "fast_topk": f"{_OPS}.fast_topk",
        "deep_select": f"{_OPS}.deep_select",
        "fused_metadata_copy": f"{_OPS}.dsa.fused_metadata_copy",
        "rope": f"{_OPS}.rope",
    },
    relies_on={
        "indexer": _INDEXER_PARTS,
        "plan": adapter.plan_parts(
            f"{_OPS}.dsv4.topk", "sglang/kernels/jit/csrc/deepseek_v4/topk_v2.cuh"
        ),
    },
    indexer_obstacles=_indexer_obstacles,
)
