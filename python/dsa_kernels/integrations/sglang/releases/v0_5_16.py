"""SGLang 0.5.16, the last release with the package `jit_kernel`."""

from dsa_kernels.integrations.sglang.releases import adapter
from dsa_kernels.integrations.sglang.releases.adapter import Adapter
from dsa_kernels.integrations.source import parts

_JIT = "sglang.jit_kernel"

_INDEXER_PARTS = (
    *adapter.INDEXER_PARTS,
    *parts(adapter.BACKEND_MODULE, "DSAIndexerMetadata"),
    *parts(
        f"{_JIT}.dsa.paged_mqa_logits",
        "deepgemm_paged_mqa_logits_native",
        "deepgemm_paged_mqa_logits_split",
    ),
)

ADAPTER = Adapter(
    homes={
        "dsv4.topk": f"{_JIT}.dsv4.topk",
        "fused_metadata_copy": f"{_JIT}.fused_metadata_copy",
        "rope": f"{_JIT}.rope",
    },
    relies_on={
        "indexer": _INDEXER_PARTS,
        "plan": adapter.plan_parts(
            f"{_JIT}.dsv4.topk", "sglang/jit_kernel/csrc/deepseek_v4/topk_v2.cuh"
        ),
    },
    indexer_obstacles=adapter.shared_indexer_obstacles,
)
