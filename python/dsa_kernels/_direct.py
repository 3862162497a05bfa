"""Calls an op around torch's dispatcher, which costs more than a launch at 30 arguments."""

import ctypes

from torch import Tensor
from torch._C import _are_functorch_transforms_active
from torch.compiler import is_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from dsa_kernels import _native

# csrc/ops/python_arguments.h. Unlike the library's other functions, these need the GIL.
_library = ctypes.PyDLL(str(_native.library.path))
_library.dsa_kernels_connect_python.argtypes = [ctypes.py_object] * 3
_library.dsa_kernels_connect_python(Tensor, Tensor.__dlpack_c_exchange_api__, None)
_call = _library.dsa_kernels_call_from_python
_call.argtypes = [ctypes.c_int, ctypes.py_object]
_describe = _library.dsa_kernels_describe_for_python
_describe.argtypes = [ctypes.py_object]
_describe.restype = ctypes.py_object

_ops = _native.ops
_indices = {name: index for index, name in enumerate(_native.library.op_names)}


def try_call(name: str, arguments: tuple[object, ...]) -> bool:
    """Runs the op, or does nothing and returns False if the call has to reach the dispatcher."""
    is_watched = (
        is_compiling()
        or is_in_torch_dispatch_mode()
        or _are_functorch_transforms_active()
        or _native.ops is not _ops
    )
    return not is_watched and _call(_indices[name], arguments) != 0


def call(name: str, arguments: tuple[object, ...]) -> None:
    if not try_call(name, arguments):
        getattr(_native.ops, name)(*arguments)


def describe(tensors: tuple[Tensor, ...]) -> object:
    """Stands for `tensors` in `try_call`, for as long as they live and keep their layout."""
    return _describe(tensors) or tensors
