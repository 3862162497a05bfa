"""What an adapter says of a release, and what the adapters have in common."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsa_kernels.integrations.source import parts

INDEXER_MODULE = "sglang.srt.layers.attention.dsa.dsa_indexer"
BACKEND_MODULE = "sglang.srt.layers.attention.dsa_backend"
TOPK_BACKEND_MODULE = "sglang.srt.layers.attention.dsa.dsa_topk_backend"
UTILS_MODULE = "sglang.srt.layers.attention.dsa.utils"
POOLED_MODULE = "sglang.srt.layers.attention.dsa.dsa_indexer_kpool"
POOLED_KERNELS_MODULE = "sglang.srt.layers.attention.dsa.kpool_fp8_index"
V4_MODULE = "sglang.srt.layers.attention.dsv4.indexer"
POOL_MODULE = "sglang.srt.mem_cache.memory_pool"
PAGE_SIZE = 64
DEFAULT_SCORERS = ("deepgemm", "aiter")  # On NVIDIA and on ROCm.


class Scoring(NamedTuple):
    """SGLang's objects in one call of its `Indexer`."""

    indexer: Any
    batch: Any
    metadata: Any
    backend: Any
    pool: Any
    envs: Any


@dataclass(frozen=True)
class Adapter:
    """How a release, and those before it, differ from the release of the next newer adapter."""

    # The full name of each module of replacements.py.
    homes: Mapping[str, str] = field(default_factory=dict)
    # Today's name for each function or parameter that had another.
    renamed: Mapping[str, str] = field(default_factory=dict)
    # For each route into private code, the parts of the source that it replaces or relies on.
    relies_on: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The reasons for which a call of `Indexer` would not compute what `indexer_topk` does.
    indexer_obstacles: Callable[[Scoring], Iterator[str]] = lambda call: iter(())


def plan_parts(topk_module: str, kernels: str) -> tuple[str, ...]:
    """The planner, and each statement of the kernels that defines, writes or reads a plan."""
    return (
        *parts(topk_module, "plan_topk_v2", "_PLAN_METADATA_INTS_PER_BATCH"),
        f"{kernels}:GlobalMetadata|PlanItem|cluster_threshold|num_cluster_items",
    )


# The two methods that we replace, what they call on the paths that we take, and what we call.
INDEXER_PARTS = (
    *parts(
        INDEXER_MODULE,
        "Indexer._get_topk_paged",
        "Indexer._get_topk_ragged",
        "Indexer._get_index_k_read_buffer",
        "Indexer._get_mqa_logits_budget_bytes",
        "Indexer._mask_init_and_local_tokens",
        "Indexer._pad_heads_for_deep_gemm",
        "Indexer._with_real_sm_count",
    ),
    *parts(BACKEND_MODULE, "DeepseekSparseAttnBackend.get_indexer_metadata"),
    *parts(
        TOPK_BACKEND_MODULE,
        "DSATopKBackend.topk_func",
        "DSATopKBackend.topk_transform",
        "_topk_transform_v2_paged",
    ),
    *parts(
        POOL_MODULE,
        "DSATokenToKVPool.get_index_k_scale_buffer",
        "DSATokenToKVPool.get_index_k_with_scale_buffer",
    ),
)


def is_exactly(value: object, module: str, name: str) -> bool:
    return (type(value).__module__, type(value).__name__) == (module, name)


def shared_indexer_obstacles(call: Scoring) -> Iterator[str]:
    indexer, batch, metadata, backend, pool, _ = call
    # These come first, because another class may lack what the rest reads.
    if not is_exactly(indexer, INDEXER_MODULE, "Indexer"):
        yield f"the indexer is a {type(indexer).__name__}"
    if not is_exactly(backend, BACKEND_MODULE, "DeepseekSparseAttnBackend"):
        yield f"the attention backend is a {type(backend).__name__}"
    if not is_exactly(pool, POOL_MODULE, "DSATokenToKVPool"):
        yield f"the cache is a {type(pool).__name__}"
    if type(metadata).__name__ != "DSAIndexerMetadata":
        yield f"the metadata is a {type(metadata).__name__}"
    if pool.page_size != PAGE_SIZE:
        yield f"a page has {pool.page_size} tokens"
    if indexer.n_heads not in (32, 64):  # Those would take a kernel that no server has run.
        yield f"the indexer has {indexer.n_heads} heads"
    if indexer.dsa_enable_prefill_cp or batch.attn_cp_metadata is not None:
        yield "context parallelism is on"
    if backend.hisparse_coordinator is not None:
        yield "HiSparse is on"
    if indexer.paged_mqa_logits_backend.value not in DEFAULT_SCORERS:
        yield f"the scoring backend is {indexer.paged_mqa_logits_backend.value}"
    if not metadata.topk_backend.is_sgl_kernel():
        yield f"the top-k backend is {metadata.topk_backend.value}"
    # SGLang then leaves a multiprocessor to the receive, and our kernel expects all of them.
    if indexer.logits_with_pp_recv and batch.forward_mode.is_extend_without_speculative():
        yield "this pipeline stage receives during prefill"
