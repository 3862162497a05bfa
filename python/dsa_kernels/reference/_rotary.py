"""Rotary embedding, with the kernels' order of operations and therefore their bits."""

import torch
from torch import Tensor


def _fused_multiply_add(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a * b + c` in fp32 with one rounding, which torch has no operation for.

    The product is exact in fp64. An inexact sum is moved to its odd neighbour, which can never be
    a tie for the second rounding.
    """
    product, addend = a.double() * b.double(), c.double()
    total = product + addend
    addend_part = total - product
    error = (product - (total - addend_part)) + (addend - addend_part)
    moves = (error.abs() > 0) & (total.view(torch.int64) % 2 == 0)
    return torch.where(moves, total.nextafter(error * torch.inf), total).float()


def round_to(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns integer bits, in which a NaN has every bit set but the sign."""
    bits = torch.int32 if dtype == torch.float32 else torch.int16
    return values.to(dtype).view(bits).masked_fill(values.isnan(), torch.iinfo(bits).max)


def rotate(heads: Tensor, positions: Tensor, cos_sin_cache: Tensor, is_neox: bool) -> Tensor:
    """Returns a rotated copy of `heads`, which is `[*positions.shape, heads, head_size]`."""
    rows, width = cos_sin_cache.shape
    xs, ys = slice(0, width, 2), slice(1, width, 2)
    if is_neox:
        xs, ys = slice(0, width // 2), slice(width // 2, width)
    rotates = (positions >= 0) & (positions < rows)
    cos, sin = cos_sin_cache[positions[rotates]].float().unsqueeze(1).chunk(2, dim=-1)
    x, y = heads[rotates][..., xs].float(), heads[rotates][..., ys].float()

    new_x = round_to(_fused_multiply_add(x, cos, -(y * sin)), heads.dtype)
    new_y = round_to(_fused_multiply_add(y, cos, x * sin), heads.dtype)
    result = heads.clone(memory_format=torch.contiguous_format)
    result.view(new_x.dtype)[..., xs][rotates] = new_x
    result.view(new_y.dtype)[..., ys][rotates] = new_y
    return result


def store(buffer: Tensor, cache_loc: Tensor, rows: Tensor) -> None:
    """Writes `rows[t]` to `buffer[cache_loc[t]]`, where the buffer has such a row."""
    stores = (cache_loc >= 0) & (cache_loc < len(buffer))
    buffer[cache_loc[stores]] = rows.reshape(len(rows), *buffer.shape[1:])[stores]
