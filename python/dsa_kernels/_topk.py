"""Top-k. Every function here makes the same selection and differs in what it writes."""

import torch
from torch import Tensor

from dsa_kernels import _check, _native, _topk_check
from dsa_kernels._errors import UnsupportedError, wrong_type
from dsa_kernels._topk_limits import MAX_K, is_row_vector, takes_scores

# An output of more rows than this can be large enough to matter.
_MOST_ROWS_UNCHECKED = 1024


def require_k(name: str, k: int) -> None:
    if not isinstance(k, int) and not hasattr(k, "__index__"):
        raise wrong_type(name, "an integer", k)
    if not 1 <= k <= MAX_K:
        raise UnsupportedError(f"dsa_kernels: {name} must be from 1 to {MAX_K}, but is {k}")


def _new_indices(
    scores: Tensor, k: int, *row_vectors: Tensor | None, names: tuple[str, str] = ("score", "topk")
) -> Tensor:
    """int32 `[rows, k]`. It has no rows if the op is about to refuse the other arguments."""
    if not isinstance(scores, Tensor):
        raise wrong_type(names[0], "a tensor", scores)
    require_k(names[1], k)
    rows = scores.shape[0] if scores.dim() == 2 else 0
    if not torch.compiler.is_compiling() and rows > _MOST_ROWS_UNCHECKED:
        given = (each for each in row_vectors if each is not None)
        vectors_fit = all(
            is_row_vector(each, scores) and each.dtype == torch.int32 for each in given
        )
        rows = rows if takes_scores(scores) and vectors_fit else 0
    return scores.new_empty((rows, k), dtype=torch.int32)


def _as_int32(values: Tensor | None, scores: Tensor) -> Tensor | None:
    """A vector that the op is about to refuse stays as it is."""
    if values is None or (values.dtype == torch.int32 and values.is_contiguous()):
        return values
    if not is_row_vector(values, scores):
        return values
    if values.dtype == torch.int64:
        values = values.clamp(-1, 2**31 - 1).int()
    return values.contiguous()


def topk(
    scores: Tensor,
    k: int,
    *,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Returns the positions of each row's k largest scores: int32 `[rows, k]`, ascending.

    Row r selects from `scores[r, starts[r] : starts[r] + lengths[r]]`, by default all of it, and
    positions count from its start. NaN ranks above +inf and ties go to the lower position. A row
    shorter than k is padded with -1. `lengths` and `starts` are int32 or int64.
    """
    if not isinstance(scores, Tensor):
        raise wrong_type("scores", "a tensor", scores)
    for name, value in (("lengths", lengths), ("starts", starts), ("out", out)):
        if value is not None and not isinstance(value, Tensor):
            raise wrong_type(name, "a tensor or None", value)
    vectors = _as_int32(lengths, scores), _as_int32(starts, scores)
    if out is None:
        out = _new_indices(scores, k, *vectors, names=("scores", "k"))
    elif out.shape[-1:] != (k,):
        raise UnsupportedError(
            f"dsa_kernels: out must have k = {k} columns, but has {list(out.shape)}"
        )
    if _check.ENABLED:
        _topk_check.windows(scores, out, ("lengths", lengths), ("starts", starts))
    _native.call("topk", scores, out, *vectors)
    return out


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
    if _check.ENABLED:
        _topk_check.windows(score, indices, ("lengths", lengths), ("row_starts", row_starts))
    _native.call("fast_topk", score, indices, lengths, row_starts)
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
    indices = _new_indices(score, topk, lengths, row_starts)
    if _check.ENABLED:
        _topk_check.windows(score, indices, ("lengths", lengths), ("row_starts", row_starts))
        requests = _topk_check.requests(score, lengths, cu_seqlens_q, row_starts)
        if requests is not None and len(cu_seqlens_q) == len(page_table_size_1) + 1:
            table = ("page_table_size_1", page_table_size_1)
            _topk_check.pages(score, ("lengths", lengths), table, 1, ("", requests))
    _native.call(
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
    indices = _new_indices(score, topk, lengths, topk_indices_offset, row_starts)
    if _check.ENABLED:
        _topk_check.windows(score, indices, ("lengths", lengths), ("row_starts", row_starts))
        _topk_check.offsets(score, lengths, ("topk_indices_offset", topk_indices_offset))
    _native.call(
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
    if _check.ENABLED:
        _topk_check.windows(scores, page_indices, ("seq_lens", seq_lens))
        _topk_check.pages(scores, ("seq_lens", seq_lens), ("page_table", page_table), page_size)
    _native.call(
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

    k is the width of `out_page_indices`. `out_raw_indices` receives p, slot for slot, and so does
    `out_page_indices` when there is no table.
    """
    if _check.ENABLED:
        _topk_check.windows(scores, out_page_indices, ("seq_lens", seq_lens))
        _topk_check.pages(scores, ("seq_lens", seq_lens), ("page_tables", page_tables), page_size)
    _native.call(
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
    if _check.ENABLED:
        _topk_check.windows(
            scores, out_page_indices, ("seq_lens", seq_lens), ("row_starts", row_starts)
        )
        _topk_check.pages(
            scores,
            ("seq_lens", seq_lens),
            ("page_tables", page_tables),
            page_size,
            ("row_to_batch", row_to_batch),
        )
    _native.call(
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
    if _check.ENABLED:
        _topk_check.windows(scores, out_indices, ("seq_lens", seq_lens), ("row_starts", row_starts))
        _topk_check.offsets(scores, seq_lens, ("out_offsets", out_offsets))
    _native.call("ragged_topk", scores, seq_lens, out_offsets, out_indices, row_starts)
