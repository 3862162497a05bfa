"""Where SGLang's releases keep the functions that we replace, and ours for each."""

from typing import NamedTuple

from torch import Tensor

from dsa_kernels._families.rotary import functions as _rotary
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.sglang import deep_select, metadata_copy, plan, topk


class Module(NamedTuple):
    family: str
    homes: tuple[str, ...]  # Its names, from the newest release to the oldest.
    functions: dict[str, Function]  # A release may have only some of them.


def _rotary_returning_both(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> tuple[Tensor, Tensor | None]:
    _rotary.rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


_NEW, _OLD = "sglang.kernels.ops.attention", "sglang.jit_kernel"

MODULES = (
    Module(
        "topk",
        ("sgl_kernel",),
        {
            "fast_topk_v2": topk.fast_topk_v2,
            "fast_topk_transform_fused": topk.fast_topk_transform_fused,
            "fast_topk_transform_ragged_fused": topk.fast_topk_transform_ragged_fused,
        },
    ),
    Module(
        "topk",
        (f"{_NEW}.dsv4.topk", f"{_OLD}.dsv4.topk", f"{_OLD}.deepseek_v4"),
        {
            "topk_transform_512": topk.topk_transform_paged,
            "topk_transform_512_v2": topk.topk_transform_paged_v2,
            "topk_transform_paged": topk.topk_transform_paged,
            "topk_transform_paged_v2": topk.topk_transform_paged_v2,
            "topk_transform_packed_v2": topk.topk_transform_packed_v2,
            "topk_transform_ragged_v2": topk.topk_transform_ragged_v2,
            "topk_transform_bf16_small": topk.topk_transform_bf16_small,
            "plan_topk_v2": plan.plan_topk_v2,
        },
    ),
    Module(
        "topk",
        (f"{_NEW}.fast_topk", "sglang.kernels.ops.elementwise.fast_topk"),
        {"fast_topk": topk.fast_topk_v2},
    ),
    Module(
        "topk",
        (f"{_NEW}.deep_select",),
        {"topk": deep_select.topk, "topk_page_transform": deep_select.topk_page_transform},
    ),
    Module(
        "metadata_copy",
        (
            f"{_NEW}.dsa.fused_metadata_copy",
            f"{_NEW}.fused_metadata_copy",
            f"{_OLD}.fused_metadata_copy",
        ),
        {
            "fused_metadata_copy_cuda": metadata_copy.fused_metadata_copy_cuda,
            "fused_metadata_copy_multi_cuda": metadata_copy.fused_metadata_copy_multi_cuda,
        },
    ),
    Module("rotary", ("sgl_kernel",), {"rotary_embedding": _rotary.rotary_embedding}),
    Module(
        "rotary",
        (f"{_NEW}.rope", f"{_OLD}.rope"),
        {
            "apply_rope_with_cos_sin_cache_inplace": _rotary.apply_rope_with_cos_sin_cache_inplace,
            "rotary_embedding": _rotary_returning_both,
        },
    ),
)
