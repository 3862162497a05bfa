"""Tells autograd of what an op writes. No op has a gradient, so none may pass for a copy."""

import functools
from typing import Any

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


@functools.cache
def _written_positions(op: Any) -> list[int]:
    return [index for index, formal in enumerate(op._schema.arguments) if formal.is_write]


def _written(op: Any, arguments: tuple[Any, ...]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for index in _written_positions(op):
        if index < len(arguments) and (value := arguments[index]) is not None:
            tensors += value if type(value) is list else [value]
    return tensors


def run(op: Any, *arguments: Any) -> None:
    """Calls an op as torch calls its own that work in place. It is the ops' kernel for autograd.

    A function calls it directly, which saves the dispatcher's way back into Python.
    """
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
        sources = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
        for tensor in _written(op, arguments):
            if isinstance(tensor, Tensor) and tensor.is_floating_point():
                others = (each for each in sources if each is not tensor)
                _Overwritten.apply(tensor, op._schema.name, *others)  # type: ignore[no-untyped-call]
    with torch._C._AutoDispatchBelowADInplaceOrView():
        op(*arguments)
    # A backward pass then refuses whatever was saved of these.
    torch.autograd.graph.increment_version(_written(op, arguments))


def register(op: Any, library: torch.library.Library | None = None) -> None:
    """For as long as `library` lives, or else the process."""
    for key in ("Autograd", "ADInplaceOrView"):  # Inference mode skips the first.
        torch.library.impl(op._schema.name, key, functools.partial(run, op), lib=library)
