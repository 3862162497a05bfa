"""Loads the compiled library, defines its ops, and calls them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dsa_kernels._runtime import autograd, native
from dsa_kernels._runtime.arguments import restate
from dsa_kernels._runtime.errors import BadValueError, UnsupportedError

library = native.load(Path(__file__).parents[1])
library.define("dsa_kernels", library.op_names)

# `call` reads this and `library` each time, so that tests can point them at the emulator.
ops = torch.ops.dsa_kernels
_writes = {name: autograd.register(getattr(ops, name).default) for name in library.op_names}


def _has_type(value: Any, expected: Any) -> bool:
    """Whether the dispatcher takes `value` for an argument of that type in a schema."""
    kind = expected.kind()
    if kind == "OptionalType":
        return value is None or _has_type(value, expected.getElementType())
    if kind == "ListType":
        return isinstance(value, list | tuple) and all(isinstance(v, torch.Tensor) for v in value)
    if kind == "TensorType":
        return value is None or isinstance(value, torch.Tensor)
    if kind == "BoolType":
        return hasattr(value, "__bool__")
    return hasattr(value, "__index__") and -(2**63) <= value < 2**63


def _is_refusal(error: RuntimeError, op: Any, arguments: tuple[Any, ...]) -> bool:
    """The op refused, or the dispatcher did: it has no such kernel, or the schema differs."""
    formals = op._schema.arguments
    required = sum(not formal.has_default_value() for formal in formals)
    pairs = zip(arguments, formals, strict=False)
    return (
        library.is_refusal(str(error))
        or isinstance(error, NotImplementedError)
        or not required <= len(arguments) <= len(formals)
        or not all(_has_type(value, formal.type) for value, formal in pairs)
    )


def call(name: str, *arguments: Any, names: Mapping[str, str] | None = None) -> None:
    """The one path from Python to an op. It gives a refusal and a fault their own types.

    `names` has the caller's name for each argument that the op calls otherwise.
    """
    op = getattr(ops, name).default
    # Not `is_compiling`, which also holds in a real call that is made while a graph is traced.
    if torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting():
        op(*arguments)
        return
    try:
        autograd.run(op, _writes[name], arguments)
    except RuntimeError as error:
        typed: Exception
        if library.is_fault(str(error)):
            typed = BadValueError(str(error))
        elif _is_refusal(error, op, arguments):
            typed = UnsupportedError(str(error))
        else:
            raise
        if names:
            restate(typed, names, {})
        raise typed from None
