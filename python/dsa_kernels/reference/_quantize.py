"""Quantising and the caches' stores, with the kernels' order of operations and so their bits."""

import math

import torch
from torch import Tensor

from dsa_kernels.reference._rotary import round_to, store

_GROUP, _LATENT = 128, 512
_LARGEST = {torch.float8_e4m3fn: 448, torch.float8_e4m3fnuz: 224}


def _transformed(groups: Tensor) -> Tensor:
    """The orthonormal Walsh-Hadamard transform, in Sylvester's order."""
    for gap in (1, 2, 4, 8, 16, 32, 64):
        low, high = torch.unflatten(groups, -1, (_GROUP // (2 * gap), 2, gap)).unbind(-2)
        groups = torch.stack([low + high, low - high], dim=-2).flatten(-3)
    return groups * math.sqrt(1 / _GROUP)


def _quantized(
    groups: Tensor, hadamard: bool, power_of_two: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The bytes of `[..., 128]`, and the scales `[...]`."""
    groups = _transformed(groups.float()) if hadamard else groups.float()
    bounds = groups.abs().amax(-1).clamp(min=1e-4)
    scales = bounds / torch.full_like(bounds, _LARGEST[dtype])  # A GPU multiplies for a number.
    if power_of_two:
        fractions, exponents = scales.frexp()
        is_rounded = scales.isfinite() & (fractions > 0.5)
        scales = torch.where(is_rounded, (exponents + 127 << 23).view(torch.float32), scales)
    quotients = groups / scales[..., None]
    quotients = quotients.masked_fill(quotients.isnan(), torch.nan)  # Without a sign.
    return quotients.to(dtype).view(torch.uint8), scales


def _bytes(values: Tensor, dtype: torch.dtype) -> Tensor:
    return round_to(values, dtype).contiguous().view(torch.uint8)


def quantize_indexer_queries(
    q: Tensor,
    weights: Tensor,
    *,
    hadamard: bool = False,
    power_of_two: bool = False,
    dtype: torch.dtype = torch.float8_e4m3fn,
) -> tuple[Tensor, Tensor]:
    """What `dsa_kernels.quantize_indexer_queries` returns."""
    quantized, scales = _quantized(q, hadamard, power_of_two, dtype)
    products = round_to(weights.float() * scales, torch.float32)
    return quantized.view(dtype), products.view(torch.float32)


def store_indexer_keys(
    keys: Tensor,
    cache: Tensor,
    slots: Tensor,
    *,
    hadamard: bool = False,
    power_of_two: bool = False,
    dtype: torch.dtype = torch.float8_e4m3fn,
    layout: str = "plain",
) -> None:
    """What `dsa_kernels.store_indexer_keys` does."""
    pages = cache.view(len(cache), -1)
    page_keys = pages.shape[1] // (_GROUP + 4)
    is_stored = (slots >= 0) & (slots < len(pages) * page_keys)
    quantized, scales = _quantized(keys.flatten(1)[is_stored], hadamard, power_of_two, dtype)
    stored = slots[is_stored, None].long()
    page, t, d = stored // page_keys, stored % page_keys, torch.arange(_GROUP, device=keys.device)
    if layout == "tiled":
        pages[page, 2048 * (t // 16) + 256 * (d // 16) + 16 * (t % 16) + d % 16] = quantized
    else:
        pages[page, _GROUP * t + d] = quantized
    pages[page, _GROUP * page_keys + 4 * t + d[:4]] = _bytes(scales[:, None], torch.float32)


def store_attention_keys(
    keys: Tensor, cache: Tensor, slots: Tensor, *, power_of_two: bool = False
) -> None:
    """What `dsa_kernels.store_attention_keys` does."""
    latent, rope = keys.flatten(1).tensor_split([_LATENT], dim=1)
    groups = torch.unflatten(latent, 1, (-1, _GROUP))
    quantized, scales = _quantized(groups, False, power_of_two, torch.float8_e4m3fn)
    parts = quantized.flatten(1), _bytes(scales, torch.float32), _bytes(rope, torch.bfloat16)
    store(cache, slots, torch.cat(parts, dim=1))
