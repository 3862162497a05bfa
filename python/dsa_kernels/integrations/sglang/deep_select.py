"""The functions of SGLang's `deep_select` module, under its names and parameters."""

import math

import torch
from torch import Tensor

from dsa_kernels._families.topk import functions as _topk
from dsa_kernels._runtime.errors import UnsupportedError


def _require(name: str, value: object, expected: object) -> None:
    if isinstance(value, Tensor):
        value = "a tensor"
    if value != expected:
        raise UnsupportedError(f"dsa_kernels: {name} must be {expected}, but is {value}")


def topk(
    input: Tensor,
    topk: int,
    *,
    sorted: bool = False,
    begin: Tensor | None = None,
    end: Tensor | None = None,
    indices_type: torch.dtype = torch.int32,
    sorted_index: bool = False,
    hint: Tensor | None = None,
    output_idx: Tensor | None = None,
    output_idx_offset: Tensor | None = None,
    idx_oob_fill_value: int = 2**31 - 1,
    value_oob_fill_value: float = -math.inf,
    return_value: bool = False,
    abort_when_nan_found: bool = False,
) -> tuple[Tensor | None, Tensor]:
    """Returns the winners' scores, if asked, and `position + output_idx_offset[r]`."""
    _require("sorted", sorted, False)
    _require("begin", begin, None)
    _require("hint", hint, None)
    _require("indices_type", indices_type, torch.int32)
    _require("abort_when_nan_found", abort_when_nan_found, False)
    _topk.require_k("topk", topk)
    if end is not None or input.shape[-1] < topk:  # Otherwise no row is padded.
        _require("idx_oob_fill_value", idx_oob_fill_value, -1)
        _require("value_oob_fill_value", value_oob_fill_value, -math.inf)
    values = input.new_empty(input.shape[0], topk) if return_value and input.dim() == 2 else None
    return values, _topk.topk(
        input, topk, lengths=end, out=output_idx, offsets=output_idx_offset, out_values=values
    )


def topk_page_transform(
    input: Tensor,
    topk: int,
    *,
    page_table: Tensor,
    page_size: int,
    end: Tensor | None = None,
    sorted_index: bool = False,
    output_idx: Tensor | None = None,
    idx_oob_fill_value: int = -1,
    abort_when_nan_found: bool = False,
) -> Tensor:
    """Returns each winner's slot, through row r of the table."""
    _require("idx_oob_fill_value", idx_oob_fill_value, -1)
    _require("abort_when_nan_found", abort_when_nan_found, False)
    return _topk.topk(
        input, topk, lengths=end, out=output_idx, page_table=page_table, page_size=page_size
    )
