"""Tells autograd of what an op writes. No op has a gradient, so none may pass for a copy."""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dsa_kernels import _runtime


def _refuse_gradient(op_name: str, *_: Tensor) -> NoReturn:
    raise RuntimeError(f"{op_name} is for inference, and has no gradient")


# `torch.compile` traces a backward pass that may never run. As an op, this raises only if it does.
_REFUSAL = "dsa_kernels_tracing::refuse_gradient"
torch.library.define(_REFUSAL, "(str op_name, Tensor gradient) -> Tensor")
torch.library.impl(_REFUSAL, "default", _refuse_gradient)
torch.library.register_fake(_REFUSAL, lambda _, given: given.new_empty((), dtype=torch.float32))


class _Overwritten(torch.autograd.Function):
    """Marks a tensor as computed from others, by a step that a backward pass cannot cross."""

    @staticmethod
    def forward(ctx: Any, written: Tensor, op_name: str, *sources: Tensor) -> Tensor:
        ctx.op_name = op_name
        ctx.shapes = [each.shape for each in (written, *sources)]
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refused = torch.ops.dsa_kernels_tracing.refuse_gradient(ctx.op_name, *gradients)
        written, *sources = (refused.expand(shape) for shape in ctx.shapes)
        return written, None, *sources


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


def _refuse_tangents(op: Any, written: list[Tensor], arguments: tuple[Any, ...]) -> None:
    """Forward mode would go on with the tangent that a written tensor had before."""
    duals = (forward_ad.unpack_dual(each) for each in arguments if isinstance(each, Tensor))  # type: ignore[no-untyped-call]
    has_tangent = any(each.tangent is not None for each in duals)
    if has_tangent and any(isinstance(t, Tensor) and t.is_floating_point() for t in written):
        _refuse_gradient(op._schema.name)


def _count_writes(written: list[Tensor], writes: Writes, arguments: tuple[Any, ...]) -> None:
    for index in writes.lists:
        written += arguments[index]
    torch._C._increment_version(written)  # A backward pass then refuses what was saved of these.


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
    if forward_ad._current_level >= 0:
        _refuse_tangents(op, written, arguments)
    try:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            op._op(*arguments)
    except RuntimeError as error:
        if _runtime.library.is_fault(str(error)):  # Unlike a refusal, it follows the writes.
            _count_writes(written, writes, arguments)
        raise
    _count_writes(written, writes, arguments)


def register(op: Any, library: torch.library.Library | None = None) -> Writes:
    """For as long as `library` lives, or else the process."""
    writes = _writes_of(op)
    for key in ("Autograd", "ADInplaceOrView"):  # Inference mode skips the first.
        torch.library.impl(op._schema.name, key, lambda *given: run(op, writes, given), lib=library)
    return writes
