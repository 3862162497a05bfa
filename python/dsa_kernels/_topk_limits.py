"""What the wrappers must know of the top-k ops' limits before they allocate or convert anything.

The ops make the full checks, and give the messages (csrc/ops/topk.cc).
"""

import torch
from torch import Tensor

MAX_K = 2048
MAX_ROWS = 2**21
MAX_WIDTH = 2**24

_SCORE_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def takes_scores(scores: Tensor) -> bool:
    if scores.dim() != 2 or scores.dtype not in _SCORE_TYPES:
        return False
    # A test of a symbolic size would become a condition of the compiled graph.
    if torch.compiler.is_compiling():
        return True
    rows, width = scores.shape
    has_dense_rows = scores.stride(1) == 1 or width <= 1 or rows == 0
    return rows <= MAX_ROWS and width <= MAX_WIDTH and has_dense_rows


def is_row_vector(values: Tensor, scores: Tensor) -> bool:
    return (
        isinstance(values, Tensor)
        and takes_scores(scores)
        and values.shape == scores.shape[:1]
        and values.device == scores.device
    )
