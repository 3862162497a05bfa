"""The checks of an indexer call's values under `DSA_KERNELS_CHECK=1`."""

import torch
from torch import Tensor

from dsa_kernels._check import require, require_pages
from dsa_kernels.reference._indexer import PAGE_KEYS, requests_of_rows


def _check_bounds(bounds: Tensor, rows: int) -> None:
    """Rows that no request holds are allowed: a graph's padding is such."""
    inside = (bounds >= 0) & (bounds <= rows)
    require(inside, "cu_seqlens_q", bounds, f"from 0 to the {rows} rows of q", "entry")
    rises = bounds.diff(prepend=bounds[:1]) >= 0
    require(rises, "cu_seqlens_q", bounds, "in ascending order", "entry")


def require_right_values(
    cache_pages: int,
    table: Tensor,
    lengths: Tensor,
    cu_seqlens_q: Tensor | None,
    offsets: Tensor | None,
) -> None:
    """The op has taken the shapes. The values are as given, before any was cut to int32."""
    if cu_seqlens_q is not None:
        _check_bounds(cu_seqlens_q, len(lengths))
    requests, is_held = requests_of_rows(table, lengths, cu_seqlens_q)
    lengths = torch.where(is_held, lengths.long(), 0)
    covers = table.shape[1] * PAGE_KEYS
    require(lengths >= 0, "lengths", lengths, "at least 0")
    require(lengths <= covers, "lengths", lengths, f"at most the page table's {covers} slots")
    if offsets is not None:
        offsets = offsets.long()
        fits = (offsets >= -(2**31)) & (offsets <= 2**31 - lengths)
        meets_padding = (offsets < 0) & (offsets + lengths > -1)
        expected = "such that no position plus it is -1 or passes int32"
        require((fits & ~meets_padding) | (lengths == 0), "offsets", offsets, expected)
    requests = torch.where(is_held, requests, 0)
    expected = f"one of the cache's {cache_pages} pages"
    require_pages("page_table", table, requests, lengths, PAGE_KEYS, cache_pages - 1, expected)
