"""The record of quantising and storing."""

import torch

from dsa_kernels._families.family import Family
from dsa_kernels._families.quantize.functions import store_indexer_keys
from dsa_kernels.reference._indexer import HEAD_SIZE


def _call_without_rows(
    device: torch.device,
    *,
    dtype: torch.dtype = torch.bfloat16,
    page_size: int = 64,
    layout: str = "plain",
) -> None:
    store_indexer_keys(
        torch.empty(0, HEAD_SIZE, dtype=dtype, device=device),
        torch.empty(1, page_size, HEAD_SIZE + 4, dtype=torch.uint8, device=device),
        torch.empty(0, dtype=torch.int32, device=device),
        layout=layout,
    )


QUANTIZE = Family("quantize", _call_without_rows)
