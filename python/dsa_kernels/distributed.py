"""Top-k over keys that are spread across the ranks of a `torch.distributed` group."""

import operator

import torch
import torch.distributed as dist
from torch import Tensor

from dsa_kernels._families.topk.functions import require_k, require_taken, select
from dsa_kernels._runtime.arguments import require_tensors, restate
from dsa_kernels._runtime.errors import BadValueError, UnsupportedError

__all__ = ["topk"]

_INT32_MAX = 2**31 - 1
# Our names for the arguments of the two selections.
_NAMES = {"offsets": "offset", "page_table": "offset"}

# Newer torch deprecates the old name, and older torch lacks the new one.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)


class _Slice:
    """Local key i is global position `offset + i`."""

    def __init__(self, offsets: Tensor) -> None:
        self.offsets = offsets

    def count_below(self, lengths: Tensor, width: int, starts: Tensor | None) -> Tensor:
        """A length may pass the slice, since later ranks hold the rest.

        A wrong offset or start must not empty its row, or the selection would not report it.
        """
        count = (lengths - self.offsets.clamp(min=0)).clamp(0, width)
        if starts is None:
            return count
        return torch.where(starts > width, count, count.minimum(width - starts.clamp(min=0)))

    def to_global(self, chosen: Tensor) -> Tensor:
        return chosen  # The selection has added the offsets, and noted any that cannot be right.


class _Interleave:
    """Global page p lies on rank `p % ranks`."""

    def __init__(self, page_size: int, rank: int, ranks: int) -> None:
        self.offsets = None
        self.page_size = page_size
        self.first = rank * page_size
        self.period = ranks * page_size

    def count_below(self, lengths: Tensor, width: int, starts: Tensor | None) -> Tensor:
        """No other rank holds these keys, so the selection reports a count past the row."""
        last_round = (lengths % self.period - self.first).clamp(0, self.page_size)
        return lengths // self.period * self.page_size + last_round

    def to_global(self, local: Tensor) -> Tensor:
        positions = local // self.page_size * self.period + self.first + local % self.page_size
        return positions.masked_fill(local < 0, -1)


def _integer(name: str, value: int) -> int:
    try:
        return value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise UnsupportedError(f"dsa_kernels: {name} must be an integer, but is {value}") from None


def _layout(
    offset: int | Tensor | None,
    page_size: int | None,
    scores: Tensor,
    group: dist.ProcessGroup | None,
) -> _Slice | _Interleave:
    rows, width = scores.shape
    if offset is not None and page_size is None:
        if isinstance(offset, Tensor):
            return _Slice(offset)
        offset = _integer("offset", offset)
        if not 0 <= offset <= _INT32_MAX - width:
            raise UnsupportedError(
                f"dsa_kernels: offset must be from 0 to {_INT32_MAX - width}, so that positions "
                f"fit int32, but is {offset}"
            )
        return _Slice(scores.new_full((rows,), offset, dtype=torch.int32))
    if page_size is not None and offset is None:
        page_size, ranks = _integer("page_size", page_size), dist.get_world_size(group)
        if page_size < 1 or -(-width // page_size) * page_size * ranks > _INT32_MAX:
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
    count = None
    if lengths is not None:
        count = layout.count_below(lengths.long().clamp(min=0), width, starts)
    values = scores.new_empty(rows, k)
    indices = {"lengths": count, "starts": starts, "offsets": layout.offsets}
    chosen = select(scores.detach(), k, None, indices, out_values=values, defers_faults=True)
    return torch.stack([layout.to_global(chosen), values.float().view(torch.int32)])


def _merge(candidates: Tensor, k: int) -> Tensor:
    """Selects from `[ranks, 2, rows, k]`. In global order, ties again go to the lower position."""
    positions, bits = candidates.permute(1, 2, 0, 3).contiguous().flatten(2)
    order = (positions.long() & 0xFFFFFFFF).argsort()  # As unsigned, so that -1 comes last.
    values = bits.gather(1, order).view(torch.float32)
    counts = (positions != -1).sum(1, dtype=torch.int32)
    return select(values, k, None, {"lengths": counts, "page_table": positions.gather(1, order)})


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
    offsets = offset if isinstance(offset, Tensor) else None
    require_tensors({"scores": scores}, {"lengths": lengths, "starts": starts})
    require_k("k", k)
    if dist.get_rank(group) < 0:
        raise UnsupportedError("dsa_kernels: group must include the calling rank")
    require_taken(
        scores,
        {"lengths": lengths, "starts": starts, "offsets": offsets},
        defers_faults=True,
        names=_NAMES,
    )
    ours = _local_candidates(scores, k, _layout(offset, page_size, scores, group), lengths, starts)
    candidates = ours.new_empty(dist.get_world_size(group), *ours.shape)
    # No fault is raised before this, or the other ranks would wait here for this one.
    _all_gather(candidates.flatten(0, 1), ours, group=group)
    try:
        return _merge(candidates, k)
    except BadValueError as error:
        restate(error, _NAMES, {"starts": starts, "offsets": offsets})
        raise
