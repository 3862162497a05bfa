"""The top-k wrappers' checks under `DSA_KERNELS_CHECK=1`.

Each tensor comes with the name that its caller knows. One of the wrong shape or on the wrong
device is passed over here, because the op is about to refuse it.
"""

import torch
from torch import Tensor

from dsa_kernels._check import require

Named = tuple[str, Tensor | None]


def _row_values(values: Tensor | None, scores: Tensor) -> Tensor | None:
    if values is None or scores.dim() != 2:
        return None
    fits = values.shape == scores.shape[:1] and values.device == scores.device
    return values.long() if fits else None


def windows(scores: Tensor, out: Tensor, lengths: Named, starts: Named = ("", None)) -> None:
    """Every row that has a choice to make lies inside `scores`."""
    length, start = _row_values(lengths[1], scores), _row_values(starts[1], scores)
    if start is not None:
        require(start >= 0, starts[0], start, "at least 0")
    if length is not None:
        require(length >= 0, lengths[0], length, "at least 0")
    if scores.dim() != 2 or out.dim() != 2:
        return
    width, k = scores.shape[1], out.shape[1]
    # Up to k positions need no scores, and SGLang passes dummy ones.
    reads_scores = True if length is None else length > k
    if start is not None:
        inside = f"within the {width} columns of the scores"
        require(~((start > width) & reads_scores), starts[0], start, inside)
    if length is not None:
        room = width if start is None else width - start
        held = f"at most what the {width} columns of the scores hold from the row's start"
        require(~((length > room) & reads_scores), lengths[0], length, held)


def pages(
    scores: Tensor,
    lengths: Named,
    table: Tensor | None,
    page_size: int,
    row_to_batch: Tensor | None = None,
) -> None:
    """The page table has a row for every row, and a page for every position."""
    if table is None or table.dim() != 2 or page_size < 1:
        return
    if (length := _row_values(lengths[1], scores)) is not None:
        covers = table.shape[1] * page_size
        require(length <= covers, lengths[0], length, f"at most the page table's {covers} slots")
    if (batch := _row_values(row_to_batch, scores)) is not None:
        a_row = f"one of the page table's {len(table)} rows"
        require((batch >= 0) & (batch < len(table)), "row_to_batch", batch, a_row)


def requests(scores: Tensor, cu_seqlens_q: Tensor, row_starts: Tensor | None) -> None:
    """Every row belongs to a request."""
    if scores.dim() != 2 or cu_seqlens_q.dim() != 1 or len(cu_seqlens_q) == 0:
        return
    if row_starts is None and len(cu_seqlens_q) == len(scores) + 1:
        return  # Decode, which leaves cu_seqlens_q unread.
    rises = cu_seqlens_q.diff(prepend=cu_seqlens_q[:1]) >= 0
    require(rises, "cu_seqlens_q", cu_seqlens_q, "in ascending order", "entry")
    rows = torch.arange(len(scores), device=cu_seqlens_q.device)
    first, last = cu_seqlens_q[:1].expand_as(rows), cu_seqlens_q[-1:].expand_as(rows)
    require(first <= rows, "cu_seqlens_q[0]", first, "at most the row's index")
    require(last > rows, "cu_seqlens_q[-1]", last, "above the row's index")
