"""SGLang's top-k functions, under its names and parameters."""

import torch
from torch import Tensor

from dsa_kernels._families.topk.functions import new_indices, select


def fast_topk(values: Tensor, topk: int, dim: int) -> tuple[Tensor, Tensor]:
    """Upstream's wrapper of this name, which is unrelated to the op: torch's (values, indices)."""
    if topk == 1:
        return torch.max(values, dim=dim, keepdim=True)
    return torch.topk(values, topk, dim=dim)


def fast_topk_v2(
    score: Tensor, lengths: Tensor, topk: int, row_starts: Tensor | None = None
) -> Tensor:
    """Returns each winner's position."""
    indices = new_indices(score, topk, lengths=lengths, starts=row_starts)
    select("fast_topk", score, indices, lengths, row_starts)
    return indices


def fast_topk_transform_fused(
    score: Tensor,
    lengths: Tensor,
    page_table_size_1: Tensor,
    cu_seqlens_q: Tensor,
    topk: int,
    row_starts: Tensor | None = None,
) -> Tensor:
    """Returns `page_table_size_1[b, position]`, where `cu_seqlens_q` gives row r's request b."""
    indices = new_indices(
        score,
        topk,
        lengths=lengths,
        starts=row_starts,
        page_table=page_table_size_1,
        cu_seqlens_q=cu_seqlens_q,
    )
    select(
        "fast_topk_transform_fused",
        score,
        lengths,
        indices,
        page_table_size_1,
        cu_seqlens_q,
        row_starts,
    )
    return indices


def fast_topk_transform_ragged_fused(
    score: Tensor,
    lengths: Tensor,
    topk_indices_offset: Tensor,
    topk: int,
    row_starts: Tensor | None = None,
) -> Tensor:
    """Returns `position + topk_indices_offset[r]`."""
    indices = new_indices(
        score, topk, lengths=lengths, starts=row_starts, offsets=topk_indices_offset
    )
    select(
        "fast_topk_transform_ragged_fused", score, lengths, indices, topk_indices_offset, row_starts
    )
    return indices


def deepseek_v4_topk_transform_512(
    scores: Tensor,
    seq_lens: Tensor,
    page_table: Tensor,
    page_indices: Tensor,
    page_size: int,
    raw_indices: Tensor | None = None,
    sort_output: bool = False,
) -> None:
    """As `topk_transform_paged`. Without `raw_indices`, `sort_output` orders by mapped value."""
    select(
        "deepseek_v4_topk_transform_512",
        scores,
        seq_lens,
        page_table,
        page_indices,
        page_size,
        raw_indices,
        sort_output,
    )


def topk_transform_paged(
    scores: Tensor,
    seq_lens: Tensor,
    page_tables: Tensor | None,
    out_page_indices: Tensor,
    page_size: int,
    out_raw_indices: Tensor | None = None,
) -> None:
    """Writes `page_tables[r, p // page_size] * page_size + p % page_size` for each winner p.

    k is the width of `out_page_indices`. `out_raw_indices` receives p, column for column, and so
    does `out_page_indices` when there is no table.
    """
    select(
        "paged_topk",
        scores,
        seq_lens,
        page_tables,
        out_page_indices,
        page_size,
        out_raw_indices,
        None,
        None,
    )


def topk_transform_paged_v2(
    scores: Tensor,
    seq_lens: Tensor,
    page_tables: Tensor | None,
    out_page_indices: Tensor,
    page_size: int,
    metadata: Tensor | None,
    out_raw_indices: Tensor | None = None,
    *,
    deterministic: bool = False,
    trigger_at_entry: bool = False,
) -> None:
    """As `topk_transform_paged`. It needs no plan and is always deterministic."""
    topk_transform_paged(
        scores, seq_lens, page_tables, out_page_indices, page_size, out_raw_indices
    )


def topk_transform_packed_v2(
    scores: Tensor,
    seq_lens: Tensor,
    page_tables: Tensor,
    out_page_indices: Tensor,
    page_size: int,
    *,
    row_starts: Tensor,
    row_to_batch: Tensor | None = None,
    deterministic: bool = False,
) -> None:
    """As `topk_transform_paged`, from `row_starts[r]` and through table row `row_to_batch[r]`."""
    select(
        "paged_topk",
        scores,
        seq_lens,
        page_tables,
        out_page_indices,
        page_size,
        None,
        row_starts,
        row_to_batch,
    )


def topk_transform_ragged_v2(
    scores: Tensor,
    seq_lens: Tensor,
    *,
    out_offsets: Tensor,
    out_indices: Tensor,
    row_starts: Tensor | None = None,
    deterministic: bool = False,
) -> None:
    """Writes `position + out_offsets[r]`. k is the width of `out_indices`."""
    select("ragged_topk", scores, seq_lens, out_offsets, out_indices, row_starts)


def topk_transform_bf16_small(
    scores: Tensor, seq_lens: Tensor, page_table: Tensor, out_page_indices: Tensor, page_size: int
) -> None:
    """As `topk_transform_paged`, which takes bf16 scores and rows of any length."""
    topk_transform_paged(scores, seq_lens, page_table, out_page_indices, page_size)
