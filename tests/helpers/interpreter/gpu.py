"""Runs the ops of a ROCm library, with the interpreter as its GPU.

A launch has ended when it returns, so the next op always finds a kernel's note of a fault.
"""

import ctypes as c
import io
import itertools
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from elftools.elf.elffile import ELFFile

from build_scripts.code_objects import bundled_code_objects
from dsa_kernels import _runtime
from dsa_kernels._families.quantize import functions as quantize
from dsa_kernels._runtime import faults
from dsa_kernels._runtime.native import Library
from helpers.interpreter.code_object import CodeObject
from helpers.interpreter.machine import Dispatch, Machine, require
from helpers.interpreter.native import Host, Range, Rights, host, interpreter

_namespaces = (f"dsa_kernels_interpreted_{number}" for number in itertools.count())


def _read_library(path):
    if path.suffix != ".whl":
        return path.read_bytes()
    with zipfile.ZipFile(path) as wheel:
        return wheel.read("dsa_kernels/libcommon_ops_rocm.so")


class Gpu(Machine):
    """`path` is a wheel or its library. Each Gpu loads a copy, which starts as in a new process."""

    def __init__(self, name, path):
        super().__init__(name)
        require(
            not torch.version.hip, "the interpreter needs a torch that has loaded no HIP runtime"
        )
        contents = _read_library(Path(path))
        bundles = ELFFile(io.BytesIO(contents)).get_section_by_name(".hip_fatbin").data()
        self.code = [CodeObject(blob) for to, blob in bundled_code_objects(bundles) if to == name]
        require(self.code, f"{path} has no code for {name}")
        self.kernels = {symbol: each for code in self.code for symbol, each in code.kernels.items()}
        self.mapped = []  # The host memory that the library has allocated.
        self._handed_out, self._captured, self._errors = [], None, []

        self._host = host()
        with tempfile.NamedTemporaryFile() as copy:
            Path(copy.name).write_bytes(contents)
            self.library = Library(Path(copy.name))
        namespace = next(_namespaces)
        self.library.define(namespace, self.library.op_names)
        self.ops = getattr(torch.ops, namespace)

    @contextmanager
    def cpu_backend(self):
        """Sends the package's functions to this library, with this GPU's FP8 type as their default.

        A fault that is left over is raised.
        """
        with (
            mock.patch.multiple(_runtime, ops=self.ops, library=self.library),
            mock.patch("torch.cuda.synchronize", lambda index: None),
            mock.patch.object(quantize, "_amd_architecture", lambda device: self.name),
            faults.mode(faults.current_mode()),
        ):
            yield

    @contextmanager
    def active(self):
        """Likewise, but it takes CPU tensors for its GPU's. `records` gets the launches."""
        self.records, self._errors = [], []
        self._host.hand_out = Host.HandOut(self._hand_out)
        self._host.end_op = Host.EndOp(self._handed_out.clear)
        self._host.allocate_mapped = Host.AllocateMapped(self._allocate_mapped)
        self._host.launch = Host.Launch(self._launch)
        self._host.cus, self._host.lds_bytes = self.target.cus, self.target.lds_bytes
        self._host.target, self._host.is_gpu = self.name.encode(), True
        try:
            with self.cpu_backend():
                yield
        finally:
            self._host.is_gpu = False
            if self._errors:
                raise self._errors[0] from None

    @contextmanager
    def capture(self):
        """Inside `active`. It gives a graph: a list of launches, none of which has run."""
        self._captured, self._host.is_capturing = [], True
        try:
            yield self._captured
        finally:
            self._host.is_capturing = False

    def replay(self, graph):
        for dispatch in graph:
            self.launch(dispatch)

    def scattered_reads(self, row, call):
        """Marks the elements of `row` that `call` reads with loads whose lanes lie far apart."""
        marks = torch.zeros(len(row), row.itemsize, dtype=torch.bool)
        watch = interpreter().interpreter_watch
        watch(row.data_ptr(), row.data_ptr() + row.nbytes, marks.data_ptr())
        try:
            with self.active():
                call()
        finally:
            watch(0, 0, None)
        return marks.any(1)

    def _hand_out(self, begin, end, is_writable):
        rights = Rights.WRITABLE if is_writable else Rights.READABLE
        self._handed_out.append(Range(begin, end, rights))

    def _allocate_mapped(self, size):
        self.mapped.append((c.c_ubyte * size)(*[0xA5] * size))
        return c.addressof(self.mapped[-1])

    def _launch(self, symbol, grid, block, arguments, lds):
        try:
            kernel, shape = self.kernels[symbol.decode()], (grid[:3], block[:3], lds)
            ranges = self._handed_out + [Range.of(each, Rights.ONE_STORE) for each in self.mapped]
            dispatch = Dispatch(kernel, *shape, kernel.pack(arguments, *shape), ranges)
            (self._captured.append if self._host.is_capturing else self.launch)(dispatch)
        except BaseException as error:  # It cannot cross the library's C++, so `active` raises it.
            self._errors.append(error)
            return False
        return True
