"""Sparse attention's record."""

import torch

from dsa_kernels._families.attention.functions import sparse_attention
from dsa_kernels._families.family import Family
from dsa_kernels.reference._attention import KEY_SIZE, SLOT_BYTES


def _call_without_rows(
    device: torch.device,
    *,
    dtype: torch.dtype = torch.bfloat16,
    heads: int = 16,
    head_size: int = KEY_SIZE,
    slot_bytes: int = SLOT_BYTES,
    k: int = 2048,
) -> None:
    sparse_attention(
        torch.empty(0, heads, head_size, dtype=dtype, device=device),
        torch.empty(0, slot_bytes, dtype=torch.uint8, device=device),
        torch.empty(0, k, dtype=torch.int32, device=device),
        1.0,
    )


ATTENTION = Family("attention", _call_without_rows)
