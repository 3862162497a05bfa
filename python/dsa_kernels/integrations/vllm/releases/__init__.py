"""The code of vLLM that each route replaces or relies on. checked.json has its digests.

An installation is never judged by its version.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dsa_kernels.integrations import checked
from dsa_kernels.integrations.source import Source, parts

RECORD = Path(__file__).with_name("checked.json")

INDEXER = "vllm.model_executor.layers.sparse_attn_indexer"
ROCM_INDEXER = "vllm.v1.attention.ops.rocm_aiter_mla_sparse"
INDEXER_BACKEND = "vllm.v1.attention.backends.mla.indexer"
ATTENTION_BACKEND = "vllm.v1.attention.backends.mla.flashmla_sparse"
GENERIC_MODEL = "vllm.model_executor.models.deepseek_v2"
V32_LAYER = "vllm.models.deepseek_v32.attention"
V4_LAYER = "vllm.models.deepseek_v4.attention"
_MLA_LAYER = "vllm.model_executor.layers.attention.mla_attention"
_SPARSE_LAYER = "vllm.model_executor.layers.attention.sparse_mla_attention"


class Adapter(NamedTuple):
    relies_on: Mapping[str, tuple[str, ...]]


_ANY_INDEXER = (
    *parts(INDEXER, "sparse_attn_indexer", "kv_cache_as_quant_view"),
    *parts(
        ROCM_INDEXER,
        "rocm_aiter_sparse_attn_indexer",
        "_indexer_k_is_c4a_block_flat",
        "_indexer_k_quant_and_cache_kernel",
        "cp_gather_indexer_k_quant_cache_triton",
        "indexer_k_cache_is_shuffled",
    ),
    *parts(
        INDEXER_BACKEND,
        "BuildPrefillChunkMetadataKernel.kernel",
        "DeepseekV32IndexerMetadataBuilder._prepare_decode_tensors",
        "DeepseekV32IndexerMetadataBuilder._split_indexer_prefill_chunks",
        "DeepseekV32IndexerMetadataBuilder.build",
        "DeepseekV32IndexerMetadataBuilder.update_draft_decode_metadata",
        "build_prefill_chunk_metadata",
    ),
    "vllm.compilation.breakable_cudagraph:eager_break_during_capture",
    "vllm.utils.deep_gemm:mqa_logits_use_mx_scales",
    "vllm.v1.attention.backends.utils:split_decodes_and_prefills",
)

ADAPTERS = {
    "0.36.0": Adapter(
        {
            "indexer": (*_ANY_INDEXER, f"{GENERIC_MODEL}:DeepseekV32IndexerCache"),
            "v4_indexer": (*_ANY_INDEXER, f"{V4_LAYER}:DeepseekV4IndexerCache"),
            "attention": (
                *parts(
                    ATTENTION_BACKEND,
                    "FlashMLASparseImpl.__init__",
                    "FlashMLASparseImpl._forward_fp8_kv_mixed_batch",
                    "FlashMLASparseImpl._forward_fp8_kv_separate_prefill_decode",
                    "FlashMLASparseImpl._fp8_flash_mla_kernel",
                    "FlashMLASparseImpl.forward_mqa",
                    "_fp8_kv_pages",
                ),
                f"{_SPARSE_LAYER}:SparseMLACommonImpl._convert_logical_to_physical_topk",
                *parts(
                    "vllm.v1.attention.backends.mla.sparse_utils",
                    "flat_kv_row_view",
                    "triton_convert_req_index_to_global_index",
                ),
            ),
            # All of the layer that was read for kernels that depend on the batch.
            "deterministic_mode": (
                *parts(V32_LAYER, "DeepseekV32Attention", "DeepseekV32Indexer"),
                *parts(
                    "vllm.models.deepseek_v32.common.kernels",
                    "_fused_norm_rope_kernel",
                    "_fused_q_kernel",
                    "fused_norm_rope",
                    "fused_q",
                ),
                "vllm.models.deepseek_v32.nvidia.glm52_low_latency_gemm:_runtime_ok",
                "vllm.models.deepseek_v32.nvidia.model:DeepseekV32DecoderLayer",
                f"{GENERIC_MODEL}:DeepSeekV2FusedQkvAProjLinear",
                *parts(_MLA_LAYER, "MLAAttention.__init__", "MLAAttention._use_sparse_mha"),
                f"{_SPARSE_LAYER}:SparseMLACommonMetadataBuilder.build",
            ),
        }
    )
}


def closest(route: str, source: Source) -> checked.Closest:
    return checked.closest(RECORD, route, source)
