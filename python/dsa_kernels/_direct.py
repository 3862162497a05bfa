"""Calls an op around torch's dispatcher, which costs more than a launch at 30 arguments."""

import ctypes

import torch
from torch.compiler import is_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from dsa_kernels import _native

# csrc/ops/python_arguments.h. Unlike the library's other functions, these need the GIL.
_library = ctypes.PyDLL(str(_native.library.path))
_library.dsa_kernels_connect_python.argtypes = [ctypes.py_object] * 3
_library.dsa_kernels_connect_python(torch.Tensor, torch.Tensor.__dlpack_c_exchange_api__, None)
_call = _library.dsa_kernels_call_from_python
_call.argtypes = [ctypes.c_int, ctypes.py_object]

_ops = _native.ops
_indices = {name: index for index, name in enumerate(_native.library.op_names)}


def call(name: str, arguments: tuple[object, ...]) -> None:
    """Does what `_native.ops.<name>(*arguments)` does, and calls that if anything must see it."""
    is_watched = is_compiling() or is_in_torch_dispatch_mode() or _native.ops is not _ops
    if is_watched or not _call(_indices[name], arguments):
        getattr(_native.ops, name)(*arguments)
