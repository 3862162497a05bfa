"""The indexer's record."""

import torch

from dsa_kernels._families.family import Family
from dsa_kernels._families.indexer.functions import indexer_topk
from dsa_kernels._families.quantize.functions import native_fp8


def _call_without_rows(
    device: torch.device,
    *,
    dtype: torch.dtype | None = None,
    heads: int = 64,
    head_size: int = 128,
    page_size: int = 64,
    layout: str = "plain",
    k: int = 1,
) -> None:
    indexer_topk(
        torch.empty(0, heads, head_size, dtype=dtype or native_fp8(device), device=device),
        torch.empty(0, heads, dtype=torch.float32, device=device),
        torch.empty(1, page_size, 1, head_size + 4, dtype=torch.uint8, device=device),
        torch.empty(0, 0, dtype=torch.int32, device=device),
        torch.empty(0, dtype=torch.int32, device=device),
        k,
        layout=layout,
    )


INDEXER = Family("indexer", _call_without_rows)
