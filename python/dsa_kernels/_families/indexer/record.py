"""The indexer's record."""

import torch

from dsa_kernels._families.family import Family
from dsa_kernels._families.indexer.functions import indexer_topk


def _call_without_rows(
    device: torch.device,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    heads: int = 64,
    head_size: int = 128,
    page_size: int = 64,
    k: int = 1,
) -> None:
    indexer_topk(
        torch.empty(0, heads, head_size, dtype=dtype, device=device),
        torch.empty(0, heads, dtype=torch.float32, device=device),
        torch.empty(1, page_size, 1, head_size + 4, dtype=torch.uint8, device=device),
        torch.empty(0, 0, dtype=torch.int32, device=device),
        torch.empty(0, dtype=torch.int32, device=device),
        k,
    )


INDEXER = Family("indexer", _call_without_rows)
