"""Top-k in plain PyTorch."""

import torch
from torch import Tensor


def topk(
    scores: Tensor, k: int, *, lengths: Tensor | None = None, starts: Tensor | None = None
) -> Tensor:
    """What `dsa_kernels.topk` returns."""
    rows, width = scores.shape
    out = torch.full((rows, k), -1, dtype=torch.int32, device=scores.device)
    row_lengths = [2**31] * rows if lengths is None else lengths.tolist()
    row_starts = [0] * rows if starts is None else starts.tolist()
    for row, (length, start) in enumerate(zip(row_lengths, row_starts, strict=True)):
        if length > k:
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


def ragged_topk(
    scores: Tensor, k: int, lengths: Tensor, offsets: Tensor, *, starts: Tensor | None = None
) -> Tensor:
    """Each position plus its row's offset."""
    positions = topk(scores, k, lengths=lengths, starts=starts)
    return torch.where(positions < 0, -1, positions + offsets[:, None])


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
    batch = torch.arange(len(scores), device=scores.device)
    batch = batch if row_to_batch is None else row_to_batch.long()
    covered = lengths.long().clamp(max=table.shape[1] * page_size)
    covered = torch.where((batch >= 0) & (batch < len(table)), covered, 0)
    positions = topk(scores, k, lengths=covered, starts=starts)
    rows, columns = (positions >= 0).nonzero(as_tuple=True)
    chosen = positions[rows, columns]
    mapped = torch.full_like(positions, -1)
    mapped[rows, columns] = table[batch[rows], chosen // page_size] * page_size + chosen % page_size
    return mapped, positions


def row_to_batch(cu_seqlens_q: Tensor, rows: int) -> Tensor:
    """The request that holds each row; out of range for a row that none holds."""
    indices = torch.arange(rows, dtype=torch.int32, device=cu_seqlens_q.device)
    return torch.searchsorted(cu_seqlens_q, indices, right=True, out_int32=True) - 1
