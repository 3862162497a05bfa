"""Top-k's function, and what other functions that return winners share with it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._runtime.arguments import (
    allocates_much,
    as_counts,
    as_places,
    require_tensors,
    restate,
)
from dsa_kernels._runtime.errors import BadValueError, UnsupportedError, wrong_type

MAX_K: int = _runtime.library.handle.dsa_kernels_max_k()

# A call's tensors of integers, under any of these names.
Indices = Mapping[str, Tensor | None]
_INDICES = ("lengths", "starts", "offsets", "page_table", "table_rows")


def require_k(name: str, k: int, **outputs: Tensor | None) -> None:
    """An op takes k from the width of its outputs, so only a function can compare the two."""
    if not isinstance(k, int) and not hasattr(k, "__index__"):
        raise wrong_type(name, "an integer", k)
    if not 1 <= k <= MAX_K:
        raise UnsupportedError(f"dsa_kernels: {name} must be from 1 to {MAX_K}, but is {k}")
    for output, tensor in outputs.items():
        if tensor is not None and tensor.shape[-1:] != (k,):
            raise UnsupportedError(
                f"dsa_kernels: {output} must have {name} = {k} columns, "
                f"but has {list(tensor.shape)}"
            )


def rows_of(tensor: Tensor) -> int:
    return tensor.shape[0] if tensor.dim() else 0


def require_taken(
    scores: Tensor,
    indices: Indices,
    page_size: int = 1,
    outputs: tuple[Tensor | None, Tensor | None] = (None, None),
    defers_faults: bool = False,
    names: Mapping[str, str] | None = None,
) -> None:
    """Has the op check a call that is not yet converted, and that has no `out` yet."""
    lengths, starts, offsets, table, table_rows = map(indices.get, _INDICES)
    arguments = lengths, starts, offsets, table, page_size, table_rows, *outputs
    _runtime.call("topk", scores, None, *arguments, None, defers_faults, True, names=names)


def select(
    scores: Tensor,
    k: int,
    out: Tensor | None,
    indices: Indices,
    page_size: int = 1,
    out_positions: Tensor | None = None,
    out_values: Tensor | None = None,
    defers_faults: bool = False,
) -> Tensor:
    """`topk`, for arguments of the right Python types."""
    outputs = out_positions, out_values
    if allocates_much(0 if out is not None else rows_of(scores) * k, indices.values()):
        require_taken(scores, indices, page_size, outputs, defers_faults)
    if out is None:
        out = scores.new_empty((rows_of(scores), k), dtype=torch.int32)
    lengths, starts, offsets, table, table_rows = map(indices.get, _INDICES)
    window = as_counts(lengths), as_counts(starts)
    mapping = as_places(offsets), as_places(table), page_size, as_counts(table_rows)
    try:
        _runtime.call("topk", scores, out, *window, *mapping, *outputs, None, defers_faults)
    except BadValueError as error:
        restate(error, {}, indices)
        raise
    return out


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
    indices = {
        "lengths": lengths,
        "starts": starts,
        "offsets": offsets,
        "page_table": page_table,
        "table_rows": table_rows,
    }
    outputs = {"out": out, "out_positions": out_positions, "out_values": out_values}
    require_tensors({"scores": scores}, {**indices, **outputs})
    require_k("k", k, **outputs)
    return select(scores, k, out, indices, page_size, out_positions, out_values)
