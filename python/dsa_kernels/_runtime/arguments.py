"""What the functions do to their arguments before an op gets them, and to its errors afterwards."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._runtime.errors import BadValueError, wrong_type

_INT32 = torch.iinfo(torch.int32)
# A function that would allocate more first asks its op whether it takes the call.
_MOST_ELEMENTS_UNASKED = 2**18
# As in `destinations[1].page_table`. After an article it is prose, as in "the scores".
_NAME = re.compile(r"(?<!the )\b\w+(?:\[\d+\])?(?:\.\w+)?")


def require_tensors(required: Mapping[str, Any], optional: Mapping[str, Any]) -> None:
    for name, value in required.items():
        if not isinstance(value, Tensor):
            raise wrong_type(name, "a tensor", value)
    for name, value in optional.items():
        if value is not None and not isinstance(value, Tensor):
            raise wrong_type(name, "a tensor or None", value)


def _needs_copy(indices: Tensor) -> bool:
    return indices.dtype == torch.int64 or (indices.dim() > 0 and indices.stride(-1) != 1)


def allocates_much(output_elements: int, indices: Iterable[Tensor | None] = ()) -> bool:
    """Whether to ask the op, before making an output and converting those indices."""
    if torch.compiler.is_compiling():  # A test of a size would become a condition of the graph.
        return False
    for each in indices:
        if each is not None and _needs_copy(each):
            output_elements += each.numel()
    return output_elements > _MOST_ELEMENTS_UNASKED


def _dense_int32(indices: Tensor | None, most: int) -> Tensor | None:
    if indices is None or not _needs_copy(indices):
        return indices
    shape = indices.shape
    if indices.dim() == 2 and indices.stride(0) == 0:  # Every row is the same, and stays so.
        indices = indices[:1]
    if indices.dtype == torch.int64:
        indices = indices.clamp(_INT32.min, most).int()
    return indices.contiguous().expand(shape)


def as_counts(indices: Tensor | None) -> Tensor | None:
    """Dense int32, in which an int64 that does not fit is the nearest value that does."""
    return _dense_int32(indices, _INT32.max)


def as_places(indices: Tensor | None) -> Tensor | None:
    """The same for pages and offsets. The largest int32 can be right for those, so an int64 that
    does not fit is the least, which never is."""
    return _dense_int32(indices, _INT32.max + 1)


def restate(error: Exception, names: Mapping[str, str], given: Mapping[str, Any]) -> None:
    """Puts an op's error in its caller's terms: with the caller's `names` for the op's arguments,
    and with the int64 that was `given` where the op saw a limit of int32."""
    message = str(error)
    if isinstance(error, BadValueError):
        if "in this call" not in message:
            return
        found = re.match(r"dsa_kernels: (\w+) .* is (-?\d+) in \w+ (\d+)", message)
        if found and int(found[2]) in (_INT32.min, _INT32.max) and given.get(found[1]) is not None:
            row = given[found[1]][int(found[3])].flatten().tolist()
            value = next((each for each in row if not _INT32.min <= each <= _INT32.max), found[2])
            message = f"{message[: found.start(2)]}{value}{message[found.end(2) :]}"
    error.args = (_NAME.sub(lambda name: names.get(name[0], name[0]), message),)
