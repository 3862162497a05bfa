"""SGLang 1.0.1."""

import sys
from collections.abc import Iterator

from dsa_kernels.integrations.sglang.releases import adapter
from dsa_kernels.integrations.sglang.releases.adapter import Adapter, Scoring
from dsa_kernels.integrations.source import parts

_OPS = "sglang.kernels.ops.attention"
_MODELS = "sglang.srt.models"
_LAYERS = "sglang.srt.layers.attention"


def has_a_choice_of_scorer() -> bool:
    """On most other GPUs, the variables for a slower scorer are how SGLang runs at all."""
    return bool(sys.modules["sglang.srt.runtime_context"].get_platform().is_sm90)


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
        or (envs.SGLANG_FP8_PAGED_MQA_LOGITS_TORCH.get() and has_a_choice_of_scorer())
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
        adapter.UTILS_MODULE,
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

_ROW_SPLIT_PARTS = (
    *_INDEXER_PARTS,
    *parts(adapter.UTILS_MODULE, "kv_balanced_row_bounds", "_extend_row_kv"),
    "sglang.srt.distributed.parallel_state:GroupCoordinator.all_gatherv",
)

# The three methods that we replace, and all that reads what they return.
_ATTENTION_PARTS = (
    *parts(
        adapter.BACKEND_MODULE,
        *(
            f"DeepseekSparseAttnBackend.{method}"
            for method in (
                "_compute_flashmla_metadata",
                "_flashmla_kv_q",
                "_forward_flashmla_kv",
                "_apply_cuda_graph_metadata",
                "forward_decode",
                "forward_extend",
            )
        ),
        "DeepseekSparseAttnMultiStepBackend._init_forward_metadata_replay",
        "DSAFlashMLAMetadata",
        "_plan_live_rows",
    ),
    f"{_LAYERS}.dsa.dsa_metadata_manager:DSAMetadataManagementMixin",
    "sglang.kernels.ops.quantization.dsa_quant_k_cache:quantize_k_cache_separate",
)

# Any method of the class could come to read a query or a key between the steps that we join.
_STORES_PARTS = (
    f"{adapter.INDEXER_MODULE}:Indexer",
    f"{adapter.INDEXER_MODULE}:rotate_activation",
    f"{_LAYERS}.dsa.dsa_prefill_cuda_graph:pcg_dsa_indexer_prefill_split",
    "sglang.kernels.ops.quantization.act_quant_triton:act_quant",
)

_V4_PARTS = (
    *parts(
        adapter.V4_MODULE,
        "C4IndexerBackendMixin",
        "C4Indexer.compute_q",
        "_aiter_fp8_paged_mqa_logits",
    ),
    f"{_LAYERS}.dsv4.metadata:PagedIndexerMetadata",
)

_POOLED_PARTS = (
    *parts(
        adapter.POOLED_MODULE,
        "_mqa_logits_row_chunks",
        "_should_fuse_kpool_topk",
        "IndexerKPool._get_index_k_read_buffer",
        "IndexerKPool._get_kpool_decode_metadata",
        "IndexerKPool._get_topk_paged",
        "IndexerKPool._get_topk_ragged_kpool_plan",
        "IndexerKPool._kpool_fused_topk_mapping",
        "IndexerKPool._kpool_topk_by_row_chunks",
        "IndexerKPool._topk_from_kpool_logits",
    ),
    *parts(
        adapter.POOLED_KERNELS_MODULE,
        "_append_kpool_tail_to_topk_kernel",
        "_kpool_topk_unfused",
        "append_kpool_tail_to_topk",
        "build_pooled_page_table_64",
    ),
    f"{_LAYERS}.dsa.kpool_plan:_kpool_plan_to_gpu",
    f"{_LAYERS}.dsa.dsa_indexer_metadata:DSAIndexerMetadata",
)

# All that leads up to the routes that it needs, and what admits the mode.
_DETERMINISTIC_PARTS = (
    f"{adapter.INDEXER_MODULE}:Indexer",
    f"{adapter.BACKEND_MODULE}:DeepseekSparseAttnBackend.set_dsa_prefill_impl",
    f"{_LAYERS}.dsa.dsa_prefill_cuda_graph:pcg_dsa_indexer_prefill_split",
    *parts(
        f"{_MODELS}.deepseek_v2",
        "DeepseekV2AttentionMLA.prepare_qkv_latent",
        "DeepseekV2AttentionMLA.q_b_proj_forward",
    ),
    f"{_MODELS}.deepseek_common.attention_forward_methods.forward_mla:DeepseekMLAForwardMixin",
    "sglang.srt.arg_groups.attention_hook:handle_deterministic_inference",
    "sglang.srt.batch_invariant_ops.batch_invariant_ops:enable_batch_invariant_mode",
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
        "row_split": _ROW_SPLIT_PARTS,
        "stores": _STORES_PARTS,
        "v4_indexer": _V4_PARTS,
        "pooled_indexer": _POOLED_PARTS,
        "attention": _ATTENTION_PARTS,
        "deterministic_mode": _DETERMINISTIC_PARTS,
        "plan": adapter.plan_parts(
            f"{_OPS}.dsv4.topk", "sglang/kernels/jit/csrc/deepseek_v4/topk_v2.cuh"
        ),
    },
    indexer_obstacles=_indexer_obstacles,
)
