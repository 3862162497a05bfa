"""Rotary embedding's record."""

import torch

from dsa_kernels._families.family import Family
from dsa_kernels._families.rotary.functions import rotary_embedding


def _call_without_rows(
    device: torch.device, *, dtype: torch.dtype = torch.bfloat16, head_size: int = 64
) -> None:
    positions = torch.empty(0, dtype=torch.int64, device=device)
    query = torch.empty(0, 1, head_size, dtype=dtype, device=device)
    cache = torch.empty(0, 2, dtype=torch.float32, device=device)
    rotary_embedding(positions, query, None, head_size, cache)


ROTARY = Family("rotary", _call_without_rows)
