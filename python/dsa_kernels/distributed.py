"""Top-k over keys that are spread across the ranks of a `torch.distributed` group."""

import operator

import torch
import torch.distributed as dist
from torch import Tensor

from dsa_kernels import _check
from dsa_kernels._families.topk import functions as _topk
from dsa_kernels._runtime.errors import UnsupportedError, wrong_type
from dsa_kernels._topk_limits import MAX_ROWS, MAX_WIDTH, takes_scores

__all__ = ["topk"]

_NO_POSITION = 2**31 - 1  # Marks a missing candidate, and sorts after every position.

# Newer torch deprecates the old name, and older torch lacks the new one.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)


class _Slice:
    """Local key i is global position `offset + i`."""

    def __init__(self, offset: int | Tensor) -> None:
        self.offset = offset

    def count_below(self, lengths: Tensor) -> Tensor:
        return lengths - self.offset

    def to_global(self, local: Tensor) -> Tensor:
        return local + (self.offset[:, None] if isinstance(self.offset, Tensor) else self.offset)


class _Interleave:
    """Global page p lies on rank `p % ranks`."""

    def __init__(self, page_size: int, rank: int, ranks: int) -> None:
        self.page_size = page_size
        self.first = rank * page_size
        self.period = ranks * page_size

    def count_below(self, lengths: Tensor) -> Tensor:
        last_round = (lengths % self.period - self.first).clamp(0, self.page_size)
        return lengths // self.period * self.page_size + last_round

    def to_global(self, local: Tensor) -> Tensor:
        return local // self.page_size * self.period + self.first + local % self.page_size


def _require_scores(scores: Tensor) -> None:
    if not isinstance(scores, Tensor):
        raise wrong_type("scores", "a tensor", scores)
    if not takes_scores(scores):
        raise UnsupportedError(
            f"dsa_kernels: scores must be 2-D float32, float16 or bfloat16, with at most "
            f"{MAX_ROWS} rows of {MAX_WIDTH} adjacent columns, but is {scores.dtype} of shape "
            f"{list(scores.shape)} and strides {list(scores.stride())}"
        )


def _require_row_vector(name: str, values: object, scores: Tensor) -> None:
    if not isinstance(values, Tensor):
        raise wrong_type(name, "a tensor or None", values)
    is_integer = values.dtype in (torch.int32, torch.int64)
    if not is_integer or values.shape != scores.shape[:1] or values.device != scores.device:
        raise UnsupportedError(
            f"dsa_kernels: {name} must be int32 or int64 of shape [{len(scores)}] on "
            f"{scores.device}, but is {values.dtype} of shape {list(values.shape)} on "
            f"{values.device}"
        )


def _integer(name: str, value: int) -> int:
    try:
        return value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise UnsupportedError(f"dsa_kernels: {name} must be an integer, but is {value}") from None


def _check_values(
    width: int, offset: int | Tensor | None, lengths: Tensor | None, starts: Tensor | None
) -> None:
    if lengths is not None:
        _check.require(lengths >= 0, "lengths", lengths, "at least 0")
    if starts is not None:
        inside = f"within the {width} columns of the scores"
        _check.require((starts >= 0) & (starts <= width), "starts", starts, inside)
    if isinstance(offset, Tensor):
        fits = (offset >= 0) & (offset <= _NO_POSITION - width)
        _check.require(fits, "offset", offset, f"from 0 to {_NO_POSITION - width}")


def _layout(
    offset: int | Tensor | None, page_size: int | None, width: int, group: dist.ProcessGroup | None
) -> _Slice | _Interleave:
    if offset is not None and page_size is None:
        if isinstance(offset, Tensor):
            return _Slice(offset)
        offset = _integer("offset", offset)
        if not 0 <= offset <= _NO_POSITION - width:
            raise UnsupportedError(
                f"dsa_kernels: offset must be from 0 to {_NO_POSITION - width}, so that positions "
                f"fit int32, but is {offset}"
            )
        return _Slice(offset)
    if page_size is not None and offset is None:
        page_size, ranks = _integer("page_size", page_size), dist.get_world_size(group)
        if page_size < 1 or -(-width // page_size) * page_size * ranks > _NO_POSITION:
            raise UnsupportedError(
                f"dsa_kernels: page_size must be at least 1, and {ranks} ranks' pages of {width} "
                f"keys must fit int32 positions, but it is {page_size}"
            )
        return _Interleave(page_size, dist.get_rank(group), ranks)
    raise UnsupportedError(
        "dsa_kernels: give either offset, for a slice, or page_size, for interleaving"
    )


def _local_candidates(
    scores: Tensor,
    k: int,
    layout: _Slice | _Interleave,
    lengths: Tensor | None,
    starts: Tensor | None,
) -> Tensor:
    """int32 `[2, rows, k]`: global positions, then the bits of their scores as fp32.

    Both layouts keep a rank's keys in global order, so its ties fall as they would on one device.
    """
    rows, width = scores.shape
    count = None if lengths is None else layout.count_below(lengths.long()).clamp(0, width)
    if count is not None and starts is not None:
        count = count.minimum(width - starts).clamp(min=0)
    values = scores.new_empty(rows, k)
    local = _topk.topk(scores.detach(), k, lengths=count, starts=starts, out_values=values).long()
    positions = layout.to_global(local).masked_fill(local < 0, _NO_POSITION).int()
    return torch.stack([positions, values.float().view(torch.int32)])


def _merge(candidates: Tensor, k: int) -> Tensor:
    """Selects from `[ranks, 2, rows, k]`. In global order, ties again go to the lower position."""
    positions, bits = candidates.permute(1, 2, 0, 3).contiguous().flatten(2)
    positions, order = positions.sort()
    values = bits.gather(1, order).view(torch.float32)
    counts = (positions != _NO_POSITION).sum(1, dtype=torch.int32)
    return _topk.topk(values, k, lengths=counts, page_table=positions)


def topk(
    scores: Tensor,
    k: int,
    *,
    offset: int | Tensor | None = None,
    page_size: int | None = None,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    group: dist.ProcessGroup | None = None,
) -> Tensor:
    """Returns, on every rank, what `dsa_kernels.topk` would for all ranks' keys together.

    `scores` holds this rank's share of each row, from column `starts[r]` if given. The share is
    the slice that begins at global position `offset` (one number, or one a row), or else every
    page of `page_size` keys whose number is this rank modulo the group's size. `lengths` are
    global: positions from `lengths[r]` on are ignored. Every rank passes the same rows and k.
    """
    _require_scores(scores)
    _topk.require_k("k", k)
    if dist.get_rank(group) < 0:
        raise UnsupportedError("dsa_kernels: group must include the calling rank")
    row_offsets = offset if isinstance(offset, Tensor) else None
    for name, values in (("offset", row_offsets), ("lengths", lengths), ("starts", starts)):
        if values is not None:
            _require_row_vector(name, values, scores)
    layout = _layout(offset, page_size, scores.shape[1], group)
    if _check.ENABLED:
        _check_values(scores.shape[1], offset, lengths, starts)
    ours = _local_candidates(scores, k, layout, lengths, starts)
    candidates = ours.new_empty(dist.get_world_size(group), *ours.shape)
    _all_gather(candidates.flatten(0, 1), ours, group=group)
    return _merge(candidates, k)
