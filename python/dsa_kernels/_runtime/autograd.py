"""Tells autograd of what an op writes. No op has a gradient, so none may pass for a copy."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Overwritten(torch.autograd.Function):
    """Marks a tensor as computed from others, by a step that a backward pass cannot cross."""

    @staticmethod
    def forward(ctx: Any, written: Tensor, op_name: str, *sources: Tensor) -> Tensor:
        ctx.op_name = op_name
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise RuntimeError(f"dsa_kernels: {ctx.op_name} is for inference, and has no gradient")


class Writes(NamedTuple):
    """The positions of the arguments that an op writes."""

    tensors: list[int]
    lists: list[int]  # These hold only indices, which can have no gradient.


def _writes_of(op: Any) -> Writes:
    writes = Writes([], [])
    for index, formal in enumerate(op._schema.arguments):
        if formal.is_write:
            (writes.lists if formal.type.kind() == "ListType" else writes.tensors).append(index)
    return writes


def _mark_overwritten(op: Any, written: list[Tensor], arguments: tuple[Any, ...]) -> None:
    sources = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
    for tensor in written:
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            others = (each for each in sources if each is not tensor)
            _Overwritten.apply(tensor, op._schema.name, *others)  # type: ignore[no-untyped-call]


def run(op: Any, writes: Writes, arguments: tuple[Any, ...]) -> None:
    """Calls an op as torch calls its own that work in place. It is the ops' kernel for autograd.

    A function calls it directly, which saves the dispatcher's way back into Python. Every eager
    call pays for it, so it skips torch's thin Python wrappers.
    """
    written = []
    for index in writes.tensors:
        if index < len(arguments) and arguments[index] is not None:
            written.append(arguments[index])
    if written and torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
        _mark_overwritten(op, written, arguments)
    with torch._C._AutoDispatchBelowADInplaceOrView():
        op._op(*arguments)
    for index in writes.lists:
        written += arguments[index]
    torch._C._increment_version(written)  # A backward pass then refuses what was saved of these.


def register(op: Any, library: torch.library.Library | None = None) -> Writes:
    """For as long as `library` lives, or else the process."""
    writes = _writes_of(op)
    for key in ("Autograd", "ADInplaceOrView"):  # Inference mode skips the first.
        torch.library.impl(op._schema.name, key, lambda *given: run(op, writes, given), lib=library)
    return writes
