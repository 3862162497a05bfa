"""Loads the compiled library and defines its ops."""

import ctypes
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dsa_kernels import _gpu_runtime
from dsa_kernels._errors import UnsupportedError

_RETURN_TEXT = (
    "define_op",
    "last_refusal",
    "op_name",
    "platform",
    "query_device",
    "query_driver",
    "targets",
)


class Library:
    """The C interface of csrc/ops/registry.h and csrc/common_extension.h."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.handle = ctypes.CDLL(str(path))
        for function in _RETURN_TEXT:
            getattr(self.handle, f"dsa_kernels_{function}").restype = ctypes.c_char_p
        names = itertools.takewhile(bool, map(self.handle.dsa_kernels_op_name, itertools.count()))
        self.op_names: list[str] = [name.decode() for name in names]
        self.platform: str = self.handle.dsa_kernels_platform().decode()
        self.targets: list[str] = self.handle.dsa_kernels_targets().decode().split()

    def target_shared_bytes(self, target: str) -> int:
        """The top-k budget of a target, such as "gfx942"."""
        return int(self.handle.dsa_kernels_topk_shared_bytes(target.encode()))

    def is_refusal(self, message: str) -> bool:
        """Whether an error that this thread has just met was the library's refusal."""
        return bool(message) and message.encode() == self.handle.dsa_kernels_last_refusal()

    def _raise_if(self, error: bytes | None) -> None:
        if error:
            message = error.decode()
            raise (UnsupportedError if self.is_refusal(message) else RuntimeError)(message)

    def require_recent_driver(self) -> None:
        """Raises as an op would under an NVIDIA driver that is too old. It starts no GPU."""
        self._raise_if(self.handle.dsa_kernels_query_driver())

    def device_shared_bytes(self, device: int) -> int:
        """The top-k budget of a GPU. Raises as an op would if the wheel cannot run there."""
        shared_bytes = ctypes.c_int()
        self._raise_if(self.handle.dsa_kernels_query_device(device, ctypes.byref(shared_bytes)))
        return shared_bytes.value

    def define(self, namespace: str, names: Iterable[str]) -> None:
        for name in names:
            index = self.op_names.index(name)
            if error := self.handle.dsa_kernels_define_op(namespace.encode(), index):
                raise RuntimeError(f"Could not define {namespace}::{name}: {error.decode()}")

    @contextmanager
    def limit_devices(self, cluster_blocks: int = 0, shared_bytes: int = 0) -> Iterator[None]:
        """Runs the paths of a lesser GPU. One block turns clusters off; 0 means no limit."""
        self.handle.dsa_kernels_limit_devices(cluster_blocks, shared_bytes)
        try:
            yield
        finally:
            self.handle.dsa_kernels_limit_devices(0, 0)


def load(folder: Path) -> Library:
    for_rocm, for_others = folder / "libcommon_ops_rocm.so", folder / "libcommon_ops.so"
    # Only a checkout that was built in place for two platforms has both.
    if for_rocm.exists() and (torch.version.hip or not for_others.exists()):
        _gpu_runtime.require_matching_torch("rocm")
        _gpu_runtime.expose_torchs_hip_runtime()
        return Library(for_rocm)
    if not for_others.exists():
        raise ImportError(
            f"dsa_kernels: {folder} holds no compiled library. Install the package with "
            "`pip install --no-build-isolation .`, and keep the source folder off PYTHONPATH."
        )
    loaded = Library(for_others)
    _gpu_runtime.require_matching_torch(loaded.platform)
    return loaded


library = load(Path(__file__).parent)
library.define("dsa_kernels", library.op_names)

# `call` reads this and `library` each time, so that tests can point them at the emulator.
ops = torch.ops.dsa_kernels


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


def call(name: str, *arguments: Any) -> None:
    """The one path from Python to an op. It raises a refusal as `UnsupportedError`."""
    op = getattr(ops, name).default
    try:
        op(*arguments)
    except RuntimeError as error:
        if _is_refusal(error, op, arguments):
            raise UnsupportedError(str(error)) from None
        raise
