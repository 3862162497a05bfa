"""Exact, ahead-of-time compiled kernels for sparse-attention serving."""

from dsa_kernels import _upstream, reference
from dsa_kernels._topk import (
    deepseek_v4_topk_transform_512,
    fast_topk,
    fast_topk_transform_fused,
    fast_topk_transform_ragged_fused,
    fast_topk_v2,
    topk,
    topk_transform_packed_v2,
    topk_transform_paged,
    topk_transform_paged_v2,
    topk_transform_ragged_v2,
)

__all__ = [
    "deepseek_v4_topk_transform_512",
    "fast_topk",
    "fast_topk_transform_fused",
    "fast_topk_transform_ragged_fused",
    "fast_topk_v2",
    "reference",
    "topk",
    "topk_transform_packed_v2",
    "topk_transform_paged",
    "topk_transform_paged_v2",
    "topk_transform_ragged_v2",
]

_upstream.define_if_upstream_is_absent()
