"""SGLang's rotary functions, under its names and parameters.

Up to 0.5.18, its indexer rotates a lone key by passing it as the query too. Our ops refuse that, so
these rotate it once.
"""

from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.rotary import functions as _rotary


def _are_one(query: Tensor, key: Tensor | None) -> bool:
    if torch.compiler.is_compiling() or not (isinstance(query, Tensor) and isinstance(key, Tensor)):
        return False
    return key.data_ptr() == query.data_ptr() and key.is_set_to(query)


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> None:
    other = None if _are_one(query, key) else key
    _rotary.rotary_embedding(positions, query, other, head_size, cos_sin_cache, is_neox)


def rotary_embedding_returning_both(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> tuple[Tensor, Tensor | None]:
    rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


def apply_rope_with_cos_sin_cache_inplace(
    q: Tensor,
    k: Tensor,
    cos_sin_cache: Tensor,
    positions: Tensor,
    *,
    is_neox: bool,
    rope_dim: int = 0,
    fused_args: Any = None,
) -> None:
    if fused_args is None and not rope_dim and _are_one(q, k):
        _rotary.rotary_embedding(positions, k, None, k.shape[-1], cos_sin_cache, is_neox)
    else:
        _rotary.apply_rope_with_cos_sin_cache_inplace(
            q,
            k,
            cos_sin_cache,
            positions,
            is_neox=is_neox,
            rope_dim=rope_dim,
            fused_args=fused_args,
        )
