"""With `DSA_KERNELS_CHECK=1`, wrappers raise on values that the kernels would cut or skip."""

import torch
from torch import Tensor

from dsa_kernels import _switches
from dsa_kernels._errors import BadValueError

ENABLED: bool = _switches.is_on("DSA_KERNELS_CHECK", default=False)


def can_read(tensor: Tensor) -> bool:
    """False while a graph is being traced or captured, when values cannot reach the host."""
    if torch.compiler.is_compiling() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def require(holds: Tensor, name: str, values: Tensor, expected: str, unit: str = "row") -> None:
    """Synchronises, and raises for the first element of `values` where `holds` is false."""
    if not can_read(values) or holds.all():
        return
    index = int(holds.logical_not().flatten().nonzero()[0])
    value = values.flatten()[index].item()
    raise BadValueError(f"dsa_kernels: {name} must be {expected}, but is {value} in {unit} {index}")


def require_pages(
    is_usable: Tensor, name: str, table: Tensor, at: tuple[Tensor, Tensor], expected: str
) -> None:
    """For each row of a call, `at` is a place in the table, and `is_usable` says if it is sound."""
    if is_usable.all():
        return
    row = int(is_usable.logical_not().nonzero()[0])
    place = [int(index[row]) for index in at]
    raise BadValueError(
        f"dsa_kernels: {name} must be {expected}, but is {int(table[place[0], place[1]])} "
        f"in row {row} of the call, which reads {name}{place}"
    )
