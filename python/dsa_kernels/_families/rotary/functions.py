"""Rotary position embedding, in place."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._runtime.errors import UnsupportedError


class _KVStore(Protocol):
    """What we read of `FusedSetKVBufferArg`. SGLang passes a class of its own."""

    value: Tensor
    k_buffer: Tensor
    v_buffer: Tensor
    cache_loc: Tensor


@dataclass
class FusedSetKVBufferArg:
    """Stores token t's rotated key and its `value` in row `cache_loc[t]` of the two buffers."""

    value: Tensor
    k_buffer: Tensor
    v_buffer: Tensor
    cache_loc: Tensor


def _store_arguments(fused_args: _KVStore | None) -> tuple[Tensor | None, ...]:
    if fused_args is None:
        return None, None, None, None
    for name in ("k_scale", "v_scale"):
        scale = getattr(fused_args, name, None)
        if scale is not None and (isinstance(scale, Tensor) or scale != 1):
            raise UnsupportedError(
                f"dsa_kernels: fused_args.{name} must be None or the number 1, as keys and values "
                f"are stored unscaled, but is {'a tensor' if isinstance(scale, Tensor) else scale}"
            )
    try:
        return fused_args.value, fused_args.k_buffer, fused_args.v_buffer, fused_args.cache_loc
    except AttributeError as error:
        raise UnsupportedError(
            f"dsa_kernels: fused_args must have the attributes of FusedSetKVBufferArg, but {error}"
        ) from None


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> None:
    """Rotates the front of each head of `query` and `key` by row `positions[t]` of the cache.

    Both are `[tokens, heads, head_size]` or `[tokens, heads * head_size]`, with `[batch, seq]` for
    `tokens` if `positions` is 2-D.
    """
    _runtime.call("rotary_embedding", positions, query, key, head_size, cos_sin_cache, is_neox)


def apply_rope_with_cos_sin_cache_inplace(
    q: Tensor,
    k: Tensor,
    cos_sin_cache: Tensor,
    positions: Tensor,
    *,
    is_neox: bool,
    rope_dim: int = 0,
    fused_args: _KVStore | None = None,
) -> None:
    """Rotates `q` and `k`, each `[tokens, heads, head_size]`, and may store into a KV cache too.

    `rope_dim` is 0 or the cache's width. A `cache_loc` of -1 stores nothing.
    """
    store = _store_arguments(fused_args)
    _runtime.call("apply_rope_inplace", q, k, cos_sin_cache, positions, is_neox, rope_dim, *store)
