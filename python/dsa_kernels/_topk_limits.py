"""Foresees whether a top-k op will refuse a call, for code that must not allocate or read first.

The op makes the real checks and gives the messages (csrc/ops/topk.cc).
"""

from typing import Any

import torch
from torch import Tensor

MAX_K = 2048
MAX_ROWS = 2**21
MAX_WIDTH = 2**24

_SCORE_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def _has_dense_rows(tensor: Tensor) -> bool:
    return tensor.stride(-1) == 1 or tensor.shape[-1] <= 1 or tensor.numel() == 0


def takes_scores(scores: Any) -> bool:
    if not isinstance(scores, Tensor) or scores.dim() != 2 or scores.dtype not in _SCORE_TYPES:
        return False
    # A test of a symbolic size would become a condition of the compiled graph.
    if torch.compiler.is_compiling():
        return True
    return scores.shape[0] <= MAX_ROWS and scores.shape[1] <= MAX_WIDTH and _has_dense_rows(scores)


def takes(scores: Any, k: int, **given: Any) -> bool:
    """`given` has the call's other arguments under the names of `topk`, and `cu_seqlens_q`."""
    if not takes_scores(scores) or not 1 <= k <= MAX_K:
        return False
    given = {role: value for role, value in given.items() if value is not None}

    def fits(role: str, *sizes: int | None, dtype: torch.dtype = torch.int32) -> bool:
        value = given.get(role)
        return value is None or (
            isinstance(value, Tensor)
            and (value.dtype, value.device, value.dim()) == (dtype, scores.device, len(sizes))
            and all(size in (None, actual) for size, actual in zip(sizes, value.shape, strict=True))
            and _has_dense_rows(value)
        )

    rows = len(scores)
    if not (
        all(fits(role, rows) for role in ("lengths", "starts", "offsets", "table_rows"))
        and all(fits(role, rows, k) for role in ("out", "out_positions"))
        and fits("out_values", rows, k, dtype=scores.dtype)
        and fits("page_table", None, None)
    ):
        return False
    if "page_table" not in given:
        return "table_rows" not in given
    table_rows, page_size = len(given["page_table"]), given.get("page_size", 1)
    has_rows = "table_rows" in given or "cu_seqlens_q" in given or table_rows >= rows
    is_page_size = hasattr(page_size, "__index__") and 1 <= page_size <= MAX_WIDTH
    return (
        has_rows
        and fits("cu_seqlens_q", table_rows + 1)
        and is_page_size
        and page_size & (page_size - 1) == 0
        and "offsets" not in given
    )
