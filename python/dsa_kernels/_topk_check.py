"""The top-k wrappers' checks under `DSA_KERNELS_CHECK=1`.

Each tensor comes with the name that its caller knows. One of the wrong shape or on the wrong
device is passed over here, because the op is about to refuse it.
"""

import torch
from torch import Tensor

from dsa_kernels._check import can_read, require
from dsa_kernels._topk_limits import is_row_vector

Named = tuple[str, Tensor | None]

_INT32_MAX = 2**31 - 1


def _row_values(values: Tensor | None, scores: Tensor) -> Tensor | None:
    if values is None or not is_row_vector(values, scores) or not can_read(values):
        return None
    return values.long()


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


def offsets(scores: Tensor, lengths: Tensor, offsets: Named) -> None:
    """No position plus its offset wraps, or could be taken for the padding."""
    length, offset = _row_values(lengths, scores), _row_values(offsets[1], scores)
    if length is not None and offset is not None:
        fits = (offset >= 0) & (offset + length - 1 <= _INT32_MAX)
        expected = "at least 0, and fit int32 with the row's last position added"
        require(fits | (length == 0), offsets[0], offset, expected)


def pages(
    scores: Tensor, lengths: Named, table: Named, page_size: int, table_rows: Named = ("", None)
) -> None:
    """The page table has a row for every row, and a usable page for every position."""
    length, entries = _row_values(lengths[1], scores), table[1]
    if length is None or entries is None or entries.dim() != 2 or page_size < 1:
        return
    covers = entries.shape[1] * page_size
    require(length <= covers, lengths[0], length, f"at most the page table's {covers} slots")
    if table_rows[1] is None:
        rows = torch.arange(len(scores), device=scores.device)
        if len(entries) < len(rows):
            return
    elif (named_rows := _row_values(table_rows[1], scores)) is not None:
        rows = named_rows
        a_row = f"one of the page table's {len(entries)} rows"
        require((rows >= 0) & (rows < len(entries)), table_rows[0], rows, a_row)
    else:
        return
    if entries.device != scores.device or entries.dtype != torch.int32 or not length.any():
        return

    # Prefill has many rows for each table row, so each table row is searched once.
    entries = entries[:, : -(-int(length.max()) // page_size)]
    last_page = (_INT32_MAX + 1) // page_size - 1
    has_bad, first_bad = ((entries < 0) | (entries > last_page)).max(dim=1)
    is_used = has_bad[rows] & (first_bad[rows] * page_size < length)
    expected = f"from 0 to {last_page} for every position inside the length"
    require(~is_used, table[0], entries[rows, first_bad[rows]], expected)


def requests(
    scores: Tensor, lengths: Tensor, cu_seqlens_q: Tensor, row_starts: Tensor | None
) -> Tensor | None:
    """Every row belongs to a request. Returns the request of each, if it can be read."""
    if not is_row_vector(lengths, scores) or cu_seqlens_q.dim() != 1 or len(cu_seqlens_q) == 0:
        return None
    if cu_seqlens_q.device != scores.device or not can_read(cu_seqlens_q):
        return None
    if row_starts is None and len(cu_seqlens_q) == len(scores) + 1:
        # The op takes this shape for decode, and does not read the values.
        counts = cu_seqlens_q == torch.arange(len(cu_seqlens_q), device=scores.device)
        expected = "0, 1, 2, ... when there are as many requests as rows and no row_starts"
        require(counts, "cu_seqlens_q", cu_seqlens_q, expected, "entry")
    rises = cu_seqlens_q.diff(prepend=cu_seqlens_q[:1]) >= 0
    require(rises, "cu_seqlens_q", cu_seqlens_q, "in ascending order", "entry")
    rows = torch.arange(len(scores), device=scores.device)
    first, last = cu_seqlens_q[:1].expand_as(rows), cu_seqlens_q[-1:].expand_as(rows)
    require(first <= rows, "cu_seqlens_q[0]", first, "at most the row's index")
    require(last > rows, "cu_seqlens_q[-1]", last, "above the row's index")
    return torch.searchsorted(cu_seqlens_q.contiguous(), rows, right=True) - 1
