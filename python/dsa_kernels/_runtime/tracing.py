"""What `torch.compile` and `torch.export` need in order to trace the ops."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from dsa_kernels._runtime.errors import UnsupportedError


def _contiguous_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


# Inductor drops a plain clone of a contiguous view. It then copies the view by itself, from offset
# 0 of the storage. It cannot drop an op that it does not know.
_COPY = "dsa_kernels_tracing::copy"
torch.library.define(_COPY, "(Tensor tensor) -> Tensor")
torch.library.impl(_COPY, "default", _contiguous_copy)
torch.library.register_fake(_COPY, _contiguous_copy)


def _tensors(op: Any, args: tuple[Any, ...]) -> Iterator[tuple[Any, Tensor]]:
    """Each tensor of a call, with its argument in the schema."""
    for formal, value in zip(op._schema.arguments, args, strict=False):
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, Tensor):
                yield formal, each


def _returns_nothing(op: Any, *args: Any) -> None:
    """Every op writes into tensors that its schema marks, so there is no shape to infer.

    torch also sends a call here when one tensor among real ones is on the meta device.
    """
    names = {tensor.is_meta: formal.name for formal, tensor in reversed([*_tensors(op, args)])}
    if len(names) == 2:
        raise UnsupportedError(
            f"dsa_kernels: {names[True]} must be on the device of {names[False]}, but is on meta"
        )


def _compiler_finds(written: Tensor) -> bool:
    """Whether compiled code will hand the op this tensor's own memory.

    The compiler rebuilds a written tensor from its base, or a copy of that, and its storage
    offset. Inductor takes a symbolic offset as 0, and misplaces a view of a base that has one.
    That holds for an input too, which it copies where another input shares its storage.
    """
    from torch._higher_order_ops.auto_functionalize import get_base, is_alias
    from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

    base: Any = get_base(written)  # type: ignore[no-untyped-call]
    base = written if base is None else base
    # A detached tensor, or a view as another dtype, is a view that has no recorded base.
    if not torch._is_functional_tensor_base(base.elem):
        return False
    return is_concrete_int(written.storage_offset()) and (
        statically_known_true(base.storage_offset() == 0) or is_alias(base, written)  # type: ignore[no-untyped-call]
    )


def _functionalize(
    mode: FunctionalTensorMode, op: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Where the compiler would lose a written view, the op writes a copy that is copied back."""
    written = {id(each): each for formal, each in _tensors(op, args) if formal.is_write}
    with mode:
        copies = {
            key: torch.ops.dsa_kernels_tracing.copy(each)
            for key, each in written.items()
            if not _compiler_finds(each)
        }
    args = torch.utils._pytree.tree_map_only(Tensor, lambda each: copies.get(id(each), each), args)
    mode.__torch_dispatch__(op, types, args, kwargs)
    with mode:
        for key, copy in copies.items():
            written[key].copy_(copy)


def register(namespace: str, names: Iterable[str], lib: Any = None) -> None:
    """For as long as the `torch.library.Library` lives, or else the process."""
    for name in names:
        op = getattr(getattr(torch.ops, namespace), name).default
        torch.library.register_fake(op, functools.partial(_returns_nothing, op), lib=lib)
        torch.library.register_torch_dispatch(op, FunctionalTensorMode, _functionalize, lib=lib)
