"""Loads the compiled library and defines its ops."""

import ctypes
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


class Library:
    """The C interface of csrc/ops/registry.h."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.handle = ctypes.CDLL(str(path))
        for function in ("op_name", "define_op", "platform", "targets"):
            getattr(self.handle, f"dsa_kernels_{function}").restype = ctypes.c_char_p
        names = itertools.takewhile(bool, map(self.handle.dsa_kernels_op_name, itertools.count()))
        self.op_names: list[str] = [name.decode() for name in names]
        self.platform: str = self.handle.dsa_kernels_platform().decode()
        self.targets: list[str] = self.handle.dsa_kernels_targets().decode().split()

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


library = Library(Path(__file__).with_name("libcommon_ops.so"))
library.define("dsa_kernels", library.op_names)

# Wrappers read `_native.ops` at each call, so that tests can point them at the host run.
ops = torch.ops.dsa_kernels
