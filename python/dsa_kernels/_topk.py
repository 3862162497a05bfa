"""Top-k. Every function here makes the same selection and differs in what it writes."""

import torch
from torch import Tensor

from dsa_kernels import _check, _loader, _topk_check
from dsa_kernels._errors import UnsupportedError, wrong_type
from dsa_kernels._topk_limits import MAX_K, is_row_vector, takes_scores

# An output of more rows than this can be large enough to matter.
_MOST_ROWS_UNCHECKED = 1024


def require_k(name: str, k: int) -> None:
    if not isinstance(k, int) and not hasattr(k, "__index__"):
        raise wrong_type(name, "an integer", k)
    if not 1 <= k <= MAX_K:
        raise UnsupportedError(f"dsa_kernels: {name} must be from 1 to {MAX_K}, but is {k}")


def new_indices(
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
        out = new_indices(scores, k, *vectors, names=("scores", "k"))
    elif out.shape[-1:] != (k,):
        raise UnsupportedError(
            f"dsa_kernels: out must have k = {k} columns, but has {list(out.shape)}"
        )
    if _check.ENABLED:
        _topk_check.windows(scores, out, ("lengths", lengths), ("starts", starts))
    _loader.call("topk", scores, out, *vectors)
    return out
