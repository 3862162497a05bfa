"""SGLang's top-k functions, under its names and parameters."""

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._families.topk.functions import require_k, rows_of
from dsa_kernels._runtime.arguments import allocates_much, require_tensors
from dsa_kernels._runtime.errors import UnsupportedError

# SGLang's names for the arguments of the op `topk`.
_FAST = {
    "scores": "score",
    "starts": "row_starts",
    "offsets": "topk_indices_offset",
    "page_table": "page_table_size_1",
    "src_page_table": "page_table_size_1",
}
_RAGGED = {
    "lengths": "seq_lens",
    "starts": "row_starts",
    "out": "out_indices",
    "offsets": "out_offsets",
}
_PAGED = {
    **_RAGGED,
    "out": "out_page_indices",
    "out_positions": "out_raw_indices",
    "page_table": "page_tables",
    "table_rows": "row_to_batch",
}


def _new_indices(
    score: Tensor,
    topk: int,
    lengths: Tensor,
    starts: Tensor | None,
    offsets: Tensor | None = None,
    table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
) -> Tensor:
    require_tensors({"score": score}, {})
    require_k("topk", topk)
    if allocates_much(rows_of(score) * topk):
        mapping = offsets, table, 1, None, None, None, cu_seqlens_q
        _runtime.call("topk", score, None, lengths, starts, *mapping, names=_FAST)
    return score.new_empty((rows_of(score), topk), dtype=torch.int32)


def _require_given(**tensors: Tensor | None) -> None:
    """For what SGLang's signatures require, and the op `topk` would do without."""
    for name, tensor in tensors.items():
        if tensor is None:
            raise UnsupportedError(f"dsa_kernels: {name} must be a tensor, but is None")


def _select_paged(
    scores: Tensor,
    seq_lens: Tensor,
    page_tables: Tensor | None,
    out: Tensor,
    page_size: int,
    positions: Tensor | None = None,
    starts: Tensor | None = None,
    table_rows: Tensor | None = None,
) -> None:
    _require_given(seq_lens=seq_lens, out_page_indices=out)
    # SGLang passes a page size even without a table.
    mapping = None, page_tables, 1 if page_tables is None else page_size, table_rows
    _runtime.call("topk", scores, out, seq_lens, starts, *mapping, positions, names=_PAGED)


def fast_topk(values: Tensor, topk: int, dim: int) -> tuple[Tensor, Tensor]:
    """Upstream's wrapper of this name, which is unrelated to the op: torch's (values, indices)."""
    if topk == 1:
        return torch.max(values, dim=dim, keepdim=True)
    return torch.topk(values, topk, dim=dim)


def fast_topk_v2(
    score: Tensor, lengths: Tensor, topk: int, row_starts: Tensor | None = None
) -> Tensor:
    """Returns each winner's position."""
    indices = _new_indices(score, topk, lengths, row_starts)
    _runtime.call("fast_topk", score, indices, lengths, row_starts)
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
    table = page_table_size_1
    indices = _new_indices(score, topk, lengths, row_starts, None, table, cu_seqlens_q)
    arguments = score, lengths, indices, table, cu_seqlens_q, row_starts
    _runtime.call("fast_topk_transform_fused", *arguments, names=_FAST)
    return indices


def fast_topk_transform_ragged_fused(
    score: Tensor,
    lengths: Tensor,
    topk_indices_offset: Tensor,
    topk: int,
    row_starts: Tensor | None = None,
) -> Tensor:
    """Returns `position + topk_indices_offset[r]`."""
    indices = _new_indices(score, topk, lengths, row_starts, topk_indices_offset)
    arguments = score, lengths, indices, topk_indices_offset, row_starts
    _runtime.call("fast_topk_transform_ragged_fused", *arguments)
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
    arguments = scores, seq_lens, page_table, page_indices, page_size, raw_indices, sort_output
    _runtime.call("deepseek_v4_topk_transform_512", *arguments)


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
    _select_paged(scores, seq_lens, page_tables, out_page_indices, page_size, out_raw_indices)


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
    _select_paged(
        scores, seq_lens, page_tables, out_page_indices, page_size, None, row_starts, row_to_batch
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
    _require_given(seq_lens=seq_lens, out_offsets=out_offsets, out_indices=out_indices)
    _runtime.call("topk", scores, out_indices, seq_lens, row_starts, out_offsets, names=_RAGGED)


def topk_transform_bf16_small(
    scores: Tensor, seq_lens: Tensor, page_table: Tensor, out_page_indices: Tensor, page_size: int
) -> None:
    """As `topk_transform_paged`, which takes bf16 scores and rows of any length."""
    topk_transform_paged(scores, seq_lens, page_table, out_page_indices, page_size)
