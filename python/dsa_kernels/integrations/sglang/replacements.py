"""The functions of SGLang that we replace, and ours for each."""

from typing import NamedTuple

from dsa_kernels.integrations.function_hook import FunctionHook, TraceableHook
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.sglang import deep_select, metadata_copy, plan, rotary, topk


class Module(NamedTuple):
    family: str
    name: str  # Each release's adapter has its full name.
    functions: dict[str, Function]  # A release may have only some of them.
    hook: type[FunctionHook] = TraceableHook


MODULES = (
    Module(
        "topk",
        "sgl_kernel",
        {
            "fast_topk_v2": topk.fast_topk_v2,
            "fast_topk_transform_fused": topk.fast_topk_transform_fused,
            "fast_topk_transform_ragged_fused": topk.fast_topk_transform_ragged_fused,
        },
    ),
    Module(
        "topk",
        "dsv4.topk",
        {
            "topk_transform_paged": topk.topk_transform_paged,
            "topk_transform_paged_v2": topk.topk_transform_paged_v2,
            "topk_transform_packed_v2": topk.topk_transform_packed_v2,
            "topk_transform_ragged_v2": topk.topk_transform_ragged_v2,
            "topk_transform_bf16_small": topk.topk_transform_bf16_small,
            "plan_topk_v2": plan.plan_topk_v2,
        },
    ),
    Module("topk", "fast_topk", {"fast_topk": topk.fast_topk_v2}),
    Module(
        "topk",
        "deep_select",
        {"topk": deep_select.topk, "topk_page_transform": deep_select.topk_page_transform},
    ),
    Module(
        "metadata_copy",
        "fused_metadata_copy",
        {
            "fused_metadata_copy_cuda": metadata_copy.fused_metadata_copy_cuda,
            "fused_metadata_copy_multi_cuda": metadata_copy.fused_metadata_copy_multi_cuda,
        },
        FunctionHook,  # It runs between graphs, and whether we take it depends on exact sizes.
    ),
    Module("rotary", "sgl_kernel", {"rotary_embedding": rotary.rotary_embedding}),
    Module(
        "rotary",
        "rope",
        {
            "apply_rope_with_cos_sin_cache_inplace": rotary.apply_rope_with_cos_sin_cache_inplace,
            "rotary_embedding": rotary.rotary_embedding_returning_both,
        },
    ),
)
