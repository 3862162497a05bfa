"""With `DSA_KERNELS_CHECK=1`, wrappers raise on values that the kernels would cut or skip."""

import torch
from torch import Tensor

from dsa_kernels._runtime import switches
from dsa_kernels._runtime.errors import BadValueError

ENABLED: bool = switches.is_on("DSA_KERNELS_CHECK", default=False)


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
    name: str,
    table: Tensor,
    rows: Tensor,
    lengths: Tensor,
    page_size: int,
    last: int,
    expected: str,
) -> None:
    """Row r reads `lengths[r]` positions through `table[rows[r]]`, from pages 0 to `last`."""
    if not lengths.any():
        return
    # Prefill has many rows for each table row, so each table row is searched once.
    table = table[:, : int(-(-lengths.max() // page_size))]
    has_bad, first_bad = ((table < 0) | (table > last)).max(dim=1)
    is_used = has_bad[rows] & (first_bad[rows] * page_size < lengths)
    if is_used.any():
        row = int(is_used.nonzero()[0])
        table_row, column = int(rows[row]), int(first_bad[rows[row]])
        raise BadValueError(
            f"dsa_kernels: {name} must be {expected} for every position inside the length, but is "
            f"{int(table[table_row, column])} in row {row} of the call, which reads "
            f"{name}[{table_row}, {column}]"
        )
