"""Top-k in plain PyTorch."""

import torch
from torch import Tensor


def _positions(
    scores: Tensor, k: int, lengths: list[int], starts: list[int], most_unread: int
) -> Tensor:
    """A length above `most_unread` is cut to what the row holds."""
    rows, width = scores.shape
    out = torch.full((rows, k), -1, dtype=torch.int32, device=scores.device)
    for row, (length, start) in enumerate(zip(lengths, starts, strict=True)):
        if length > most_unread:
            length = min(length, width - start)
        if start < 0 or length <= 0:
            continue
        if length <= k:
            out[row, :length] = torch.arange(length)
            continue
        window = scores[row, start : start + length].float()
        # A GPU's radix sort goes by the bits, so give all NaNs one pattern and both zeros another.
        window = torch.where(window.isnan(), torch.nan, window + 0.0)
        out[row] = window.sort(descending=True, stable=True).indices[:k].sort().values
    return out


def topk(
    scores: Tensor,
    k: int,
    *,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    offsets: Tensor | None = None,
    page_table: Tensor | None = None,
    page_size: int = 1,
    table_rows: Tensor | None = None,
    out_positions: Tensor | None = None,
    out_values: Tensor | None = None,
) -> Tensor:
    """What `dsa_kernels.topk` returns and writes."""
    every_row = torch.arange(len(scores), device=scores.device)
    most_unread = 0 if lengths is None or out_values is not None else k
    lengths = torch.full_like(every_row, 2**31) if lengths is None else lengths.long()
    starts = torch.zeros_like(every_row) if starts is None else starts.long()
    table_rows = every_row if table_rows is None else table_rows.long()
    if page_table is not None:
        has_table = (table_rows >= 0) & (table_rows < len(page_table))
        lengths = torch.where(has_table, lengths.clamp(max=page_table.shape[1] * page_size), 0)
    out = _positions(scores, k, lengths.tolist(), starts.tolist(), most_unread)

    rows, columns = (out >= 0).nonzero(as_tuple=True)
    chosen = out[rows, columns]
    if out_positions is not None:
        out_positions.copy_(out)
    if out_values is not None:
        out_values.fill_(-torch.inf)[rows, columns] = scores[rows, starts[rows] + chosen]
    if offsets is not None:
        out[rows, columns] = (chosen + offsets[rows]).int()
    if page_table is not None:
        pages = page_table[table_rows[rows], chosen // page_size]
        out[rows, columns] = (pages * page_size + chosen % page_size).int()
    return out


def ragged_topk(
    scores: Tensor, k: int, lengths: Tensor, offsets: Tensor, *, starts: Tensor | None = None
) -> Tensor:
    """Each position plus its row's offset."""
    return topk(scores, k, lengths=lengths, starts=starts, offsets=offsets)


def paged_topk(
    scores: Tensor,
    k: int,
    lengths: Tensor,
    table: Tensor,
    page_size: int = 1,
    *,
    starts: Tensor | None = None,
    row_to_batch: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each position mapped through its row of the page table, and the positions themselves."""
    positions = scores.new_empty((len(scores), k), dtype=torch.int32)
    slots = topk(
        scores,
        k,
        lengths=lengths,
        starts=starts,
        page_table=table,
        page_size=page_size,
        table_rows=row_to_batch,
        out_positions=positions,
    )
    return slots, positions


def row_to_batch(cu_seqlens_q: Tensor, rows: int) -> Tensor:
    """The request that holds each row; out of range for a row that none holds."""
    indices = torch.arange(rows, dtype=torch.int32, device=cu_seqlens_q.device)
    return torch.searchsorted(cu_seqlens_q, indices, right=True, out_int32=True) - 1
