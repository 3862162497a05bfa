"""Top-k's record."""

import torch

from dsa_kernels._families.family import Family
from dsa_kernels._families.topk.functions import topk


def _call_without_rows(
    device: torch.device, *, dtype: torch.dtype = torch.float32, k: int = 1, page_size: int = 1
) -> None:
    table = torch.empty(0, 0, dtype=torch.int32, device=device)
    topk(torch.empty(0, 0, dtype=dtype, device=device), k, page_table=table, page_size=page_size)


TOPK = Family("topk", _call_without_rows)
