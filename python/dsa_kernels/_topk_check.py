"""The checks of a top-k call's values under `DSA_KERNELS_CHECK=1`."""

from typing import Any

import torch
from torch import Tensor

from dsa_kernels._check import can_read, require, require_pages
from dsa_kernels._topk_limits import takes

_INT32_MAX = 2**31 - 1

# What `topk` calls the arguments that other ops name differently.
_ROLES = {
    "score": "scores",
    "seq_lens": "lengths",
    "row_starts": "starts",
    "indices": "out",
    "dst_page_table": "out",
    "topk_indices_ragged": "out",
    "page_indices": "out",
    "out_page_indices": "out",
    "out_indices": "out",
    "raw_indices": "out_positions",
    "out_raw_indices": "out_positions",
    "topk_indices_offset": "offsets",
    "out_offsets": "offsets",
    "src_page_table": "page_table",
    "page_tables": "page_table",
    "row_to_batch": "table_rows",
}


class _Call:
    """An op's arguments by role. Those that are None are left out."""

    def __init__(self, op: str, arguments: tuple[Any, ...]) -> None:
        formals = getattr(torch.ops.dsa_kernels, op).default._schema.arguments
        self.names = {_ROLES.get(formal.name, formal.name): formal.name for formal in formals}
        pairs = zip(self.names, arguments, strict=False)
        self.given = {role: value for role, value in pairs if value is not None}

    def is_taken(self) -> bool:
        """False if the op is about to refuse the call, which then needs no other error."""
        out = self.given.get("out")
        if not isinstance(out, Tensor) or out.dim() != 2 or "scores" not in self.given:
            return False
        return takes(k=out.shape[1], **self.given)

    def vector(self, role: str) -> Tensor | None:
        values: Tensor | None = self.given.get(role)
        return None if values is None else values.long()

    def require(self, holds: Tensor, role: str, values: Tensor, expected: str) -> None:
        require(holds, self.names[role], values, expected)


def _checked_lengths(call: _Call) -> Tensor:
    """Every row whose scores are read lies inside them."""
    (rows, width), k = call.given["scores"].shape, call.given["out"].shape[1]
    length, start = call.vector("lengths"), call.vector("starts")
    if start is not None:
        call.require(start >= 0, "starts", start, "at least 0")
    room = torch.full((rows,), width, device=call.given["scores"].device)
    room = room if start is None else room - start
    if length is not None:
        call.require(length >= 0, "lengths", length, "at least 0")
    # Up to k positions need no scores, and SGLang passes dummy ones.
    most_unread = 0 if "out_values" in call.given else k
    is_read = True if length is None else length > most_unread
    if start is not None:
        inside = f"within the {width} columns of the scores"
        call.require(~((room < 0) & is_read), "starts", start, inside)
    if length is None:
        return room
    held = f"at most what the {width} columns of the scores hold from the row's start"
    call.require(~((length > room) & is_read), "lengths", length, held)
    return length


def _check_offsets(call: _Call, length: Tensor) -> None:
    """No position plus its offset wraps, or could be taken for the padding."""
    if (offset := call.vector("offsets")) is not None:
        fits = (offset >= -_INT32_MAX - 1) & (offset <= _INT32_MAX + 1 - length)
        meets_padding = (offset < 0) & (offset + length > -1)
        expected = "such that no position plus it is -1 or passes int32"
        call.require((fits & ~meets_padding) | (length == 0), "offsets", offset, expected)


def _checked_requests(bounds: Tensor, rows: Tensor, has_starts: bool) -> Tensor:
    """The request that `cu_seqlens_q` gives each row."""
    if not has_starts and len(bounds) == len(rows) + 1:
        # The op takes this shape for decode, and does not read the values.
        counts = bounds == torch.arange(len(bounds), device=bounds.device)
        expected = "0, 1, 2, ... when there are as many requests as rows and no row_starts"
        require(counts, "cu_seqlens_q", bounds, expected, "entry")
    rises = bounds.diff(prepend=bounds[:1]) >= 0
    require(rises, "cu_seqlens_q", bounds, "in ascending order", "entry")
    first, last = bounds[:1].expand_as(rows), bounds[-1:].expand_as(rows)
    require(first <= rows, "cu_seqlens_q[0]", first, "at most the row's index")
    require(last > rows, "cu_seqlens_q[-1]", last, "above the row's index")
    return torch.searchsorted(bounds.contiguous(), rows, right=True) - 1


def _checked_table_rows(call: _Call, count: int) -> Tensor:
    if (named := call.vector("table_rows")) is not None:
        a_row = f"one of the page table's {count} rows"
        call.require((named >= 0) & (named < count), "table_rows", named, a_row)
        return named
    rows = torch.arange(len(call.given["scores"]), device=call.given["scores"].device)
    if "cu_seqlens_q" not in call.given:
        return rows
    return _checked_requests(call.given["cu_seqlens_q"], rows, "starts" in call.given)


def _check_pages(call: _Call, length: Tensor) -> None:
    """The page table has a row for every row, and a usable page for every position."""
    table, page_size = call.given["page_table"], int(call.given.get("page_size", 1))
    covers = table.shape[1] * page_size
    call.require(length <= covers, "lengths", length, f"at most the page table's {covers} slots")
    rows = _checked_table_rows(call, len(table))
    last_page = (_INT32_MAX + 1) // page_size - 1
    expected = f"from 0 to {last_page}"
    require_pages(call.names["page_table"], table, rows, length, page_size, last_page, expected)


def require_right_values(op: str, arguments: tuple[Any, ...], as_given: tuple[Any, ...]) -> None:
    """`as_given` holds the arguments before int64 values were cut to int32."""
    call = _Call(op, as_given)
    if _Call(op, arguments).is_taken() and can_read(call.given["scores"]):
        length = _checked_lengths(call)
        _check_offsets(call, length)
        if "page_table" in call.given:
            _check_pages(call, length)
