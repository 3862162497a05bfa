"""Top-k: the general call, and the path to the ops that every server's form shares with it."""

from typing import Any

import torch
from torch import Tensor

from dsa_kernels import _check, _runtime, _topk_check
from dsa_kernels._runtime.errors import UnsupportedError, wrong_type
from dsa_kernels._topk_limits import MAX_K, takes, takes_scores

# An output of more rows than this can be large enough to matter.
_MOST_ROWS_UNCHECKED = 1024


def select(op: str, *arguments: Any, as_given: tuple[Any, ...] | None = None) -> None:
    """Runs a top-k op. Check mode reads `as_given` where the arguments have been converted."""
    if _check.ENABLED and not torch.compiler.is_compiling():
        _topk_check.require_right_values(op, arguments, as_given or arguments)
    _runtime.call(op, *arguments)


def require_k(name: str, k: int) -> None:
    if not isinstance(k, int) and not hasattr(k, "__index__"):
        raise wrong_type(name, "an integer", k)
    if not 1 <= k <= MAX_K:
        raise UnsupportedError(f"dsa_kernels: {name} must be from 1 to {MAX_K}, but is {k}")


def new_indices(
    scores: Tensor, k: int, names: tuple[str, str] = ("score", "topk"), **others: Any
) -> Tensor:
    """int32 `[rows, k]`. It has no rows if the op is about to refuse the other arguments."""
    if not isinstance(scores, Tensor):
        raise wrong_type(names[0], "a tensor", scores)
    require_k(names[1], k)
    rows = scores.shape[0] if scores.dim() == 2 else 0
    is_large = not torch.compiler.is_compiling() and rows > _MOST_ROWS_UNCHECKED
    if is_large and not takes(scores, k, **others):
        rows = 0
    return scores.new_empty((rows, k), dtype=torch.int32)


def _as_int32(values: Tensor | None, scores: Tensor, saturate: bool = True) -> Tensor | None:
    """A vector that the op is about to refuse stays as it is."""
    if values is None or (values.dtype == torch.int32 and values.is_contiguous()):
        return values
    if not takes_scores(scores) or values.shape != scores.shape[:1]:
        return values
    if values.dtype == torch.int64:
        values = (values.clamp(-1, 2**31 - 1) if saturate else values).int()
    return values.contiguous()


def _as_int32_table(table: Tensor | None, scores: Tensor) -> Tensor | None:
    if table is None or table.dim() != 2 or not takes_scores(scores):
        return table
    table = table.int() if table.dtype == torch.int64 else table
    return table if table.stride(1) == 1 else table.contiguous()


def topk(
    scores: Tensor,
    k: int,
    *,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
    page_table: Tensor | None = None,
    page_size: int = 1,
    table_rows: Tensor | None = None,
    out_positions: Tensor | None = None,
    out_values: Tensor | None = None,
) -> Tensor:
    """Selects each row's k largest scores, and returns int32 `[rows, k]` in ascending position.

    Row r selects from `scores[r, starts[r] : starts[r] + lengths[r]]`, by default all of it, and
    positions count from its start. NaN ranks above +inf and ties go to the lower position. A row
    shorter than k is padded with -1.

    For a winner at position p, the result is p, or `p + offsets[r]`, or its slot:
    `page_table[table_rows[r], p // page_size] * page_size + p % page_size`. `table_rows[r]` is r
    by default. `out_positions` receives p, and `out_values` the score, padded with -inf.

    Integer inputs are int32 or int64. Outputs may have any row stride.
    """
    if not isinstance(scores, Tensor):
        raise wrong_type("scores", "a tensor", scores)
    for name, value in (
        ("lengths", lengths),
        ("starts", starts),
        ("out", out),
        ("offsets", offsets),
        ("page_table", page_table),
        ("table_rows", table_rows),
        ("out_positions", out_positions),
        ("out_values", out_values),
    ):
        if value is not None and not isinstance(value, Tensor):
            raise wrong_type(name, "a tensor or None", value)
    if page_table is None and page_size != 1:
        raise UnsupportedError(
            f"dsa_kernels: page_size must be 1 when page_table is None, but is {page_size}"
        )
    # In the order of the op's schema.
    converted = {
        "lengths": _as_int32(lengths, scores),
        "starts": _as_int32(starts, scores),
        "offsets": _as_int32(offsets, scores, saturate=False),
        "page_table": _as_int32_table(page_table, scores),
        "page_size": page_size,
        "table_rows": _as_int32(table_rows, scores),
        "out_positions": out_positions,
        "out_values": out_values,
    }
    if out is None:
        out = new_indices(scores, k, ("scores", "k"), **converted)
    elif out.shape[-1:] != (k,):
        require_k("k", k)
        raise UnsupportedError(
            f"dsa_kernels: out must have k = {k} columns, but has {list(out.shape)}"
        )

    arguments = (scores, out, *converted.values())
    given = (
        scores,
        out,
        lengths,
        starts,
        offsets,
        page_table,
        page_size,
        table_rows,
        *arguments[8:],
    )
    is_mapped = offsets is not None or page_table is not None or table_rows is not None
    if is_mapped or out_positions is not None or out_values is not None:
        select("general_topk", *arguments, as_given=given)
    else:
        select("topk", *arguments[:4], as_given=given[:4])
    return out
