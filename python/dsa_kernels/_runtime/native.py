"""Finds the compiled library, and wraps its C interface."""

import ctypes
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from dsa_kernels._runtime import gpu_runtime
from dsa_kernels._runtime.errors import BadValueError, UnsupportedError

_RETURN_TEXT = (
    "define_op",
    "last_fault",
    "last_refusal",
    "op_name",
    "platform",
    "query_device",
    "query_driver",
    "report_fault",
    "targets",
)
FaultCounter = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


class Library:
    """The C interface of csrc/ops/registry.h and csrc/common_extension.h."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.handle = ctypes.CDLL(str(path))
        for function in _RETURN_TEXT:
            getattr(self.handle, f"dsa_kernels_{function}").restype = ctypes.c_char_p
        self.handle.dsa_kernels_used_gpus.restype = ctypes.c_uint64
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

    def is_fault(self, message: str) -> bool:
        """Whether it was the report of a wrong value."""
        return bool(message) and message.encode() == self.handle.dsa_kernels_last_fault()

    def used_gpus(self) -> list[int]:
        used = self.handle.dsa_kernels_used_gpus()
        return [index for index in range(used.bit_length()) if used >> index & 1]

    def report_fault(self) -> None:
        """Raises or counts a fault that a GPU has noted, as the next op would."""
        if error := self.handle.dsa_kernels_report_fault():
            raise BadValueError(error.decode())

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

    def withdraw(self, namespace: str) -> None:
        """Undoes every `define` in that namespace."""
        self.handle.dsa_kernels_withdraw_ops(namespace.encode())

    @contextmanager
    def limit_devices(self, cluster_blocks: int = 0, shared_bytes: int = 0) -> Iterator[None]:
        """Runs the paths of a lesser GPU. One block turns clusters off; 0 means no limit."""
        self.handle.dsa_kernels_limit_devices(cluster_blocks, shared_bytes)
        try:
            yield
        finally:
            self.handle.dsa_kernels_limit_devices(0, 0)

    @contextmanager
    def score_portably(self, products: str | None) -> Iterator[None]:
        """Makes sm90 run the other GPUs' scorer, with "fp16" or "fp8" products. None: its own."""
        widens = {None: False, "fp8": False, "fp16": True}[products]
        self.handle.dsa_kernels_score_portably(products is not None, widens)
        try:
            yield
        finally:
            self.handle.dsa_kernels_score_portably(False, False)


def load(folder: Path) -> Library:
    gpu_runtime.require_recent_torch()
    for_rocm, for_others = folder / "libcommon_ops_rocm.so", folder / "libcommon_ops.so"
    # Only a checkout that was built in place for two platforms has both.
    if for_rocm.exists() and (torch.version.hip or not for_others.exists()):
        gpu_runtime.require_matching_torch("rocm")
        gpu_runtime.expose_torchs_hip_runtime()
        loaded = Library(for_rocm)
        gpu_runtime.require_matching_hip(
            loaded.handle.dsa_kernels_hip_major_version(), loaded.targets
        )
        return loaded
    if not for_others.exists():
        raise ImportError(
            f"dsa_kernels: {folder} holds no compiled library. Install the package with "
            "`pip install --no-deps --no-build-isolation .`, and keep the source folder off "
            "PYTHONPATH."
        )
    loaded = Library(for_others)
    gpu_runtime.require_matching_torch(loaded.platform)
    return loaded
