"""With `DSA_KERNELS_CHECK=1`, wrappers raise on values that the kernels would cut or skip."""

import os

import torch
from torch import Tensor

ENABLED: bool = os.environ.get("DSA_KERNELS_CHECK") == "1"


class BadValueError(ValueError):
    """A value inside a tensor is wrong. Unlike a refusal, it is never handed to upstream."""


def can_read(tensor: Tensor) -> bool:
    """False while a graph is being traced or captured, when values cannot reach the host."""
    if torch.compiler.is_compiling():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def require(holds: Tensor, name: str, values: Tensor, expected: str, unit: str = "row") -> None:
    """Synchronises, and raises for the first element of `values` where `holds` is false."""
    if not can_read(values) or holds.all():
        return
    index = int(holds.logical_not().flatten().nonzero()[0])
    value = values.flatten()[index].item()
    raise BadValueError(f"dsa_kernels: {name} must be {expected}, but is {value} in {unit} {index}")
