"""Builds the C++ in csrc/, and mirrors its C interface."""

import ctypes as c
import functools
import subprocess
from enum import IntEnum
from pathlib import Path

from filelock import FileLock

from build_scripts import build_wheel
from helpers import ROOT

u32, u64, pointer = c.c_uint32, c.c_uint64, c.c_void_p


class Rights(IntEnum):
    READABLE, WRITABLE, ONE_STORE = range(3)


class Range(c.Structure):
    """Of csrc/opcodes/memory.h."""

    _fields_ = (("begin", u64), ("end", u64), ("rights", u64))

    @classmethod
    def of(cls, buffer, rights):
        return cls(c.addressof(buffer), c.addressof(buffer) + c.sizeof(buffer), rights)


class Launch(c.Structure):
    """Of csrc/interpreter.h."""

    _fields_ = (
        ("entry", u64),
        ("clock", u64),
        ("grid", u32 * 3),
        ("block", u32 * 3),
        *((name, u32) for name in ("lds_bytes", "scratch_bytes")),
        *((name, u32) for name in ("vector_registers", "accumulators", "rsrc2")),
        ("user_sgprs", u32 * 8),
        *((name, u32) for name in ("cus", "blocks_per_cu", "lds_banks", "is_gfx950")),
        *((name, u32) for name in ("is_timed", "sample")),
        *((name, u64) for name in ("cycles", "instructions", "vector_cycles", "matrix_cycles")),
    )


class Host(c.Structure):
    """Of csrc/stand_in/host.h."""

    HandOut = c.CFUNCTYPE(None, u64, u64, c.c_bool)
    EndOp = c.CFUNCTYPE(None)
    AllocateMapped = c.CFUNCTYPE(pointer, c.c_size_t)
    Launch = c.CFUNCTYPE(
        c.c_bool, c.c_char_p, c.POINTER(u32), c.POINTER(u32), c.POINTER(pointer), c.c_size_t
    )
    _fields_ = (
        ("torch_cpu", pointer),
        ("hand_out", HandOut),
        ("end_op", EndOp),
        ("allocate_mapped", AllocateMapped),
        ("launch", Launch),
        *((name, c.c_bool) for name in ("is_gpu", "is_capturing")),
        *((name, c.c_int) for name in ("cus", "lds_bytes")),
        ("target", c.c_char * 16),
    )


@functools.cache
def _built():
    folder = ROOT / "build" / "interpreter"
    headers = build_wheel.rocm_or_fallback().root / "include"
    configure = ["cmake", "-GNinja", "-S", Path(__file__).with_name("csrc"), "-B", folder]
    with FileLock(folder.with_suffix(".lock")):  # Several processes may be running tests.
        for command in ([*configure, f"-DHIP_HEADERS={headers}"], ["cmake", "--build", folder]):
            finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
            assert finished.returncode == 0, finished.stdout
    return folder


@functools.cache
def llvm_tool(name):
    """The one that belongs to the compiler of the wheels."""
    command = [build_wheel.rocm_or_fallback().compiler, f"-print-prog-name={name}"]
    return subprocess.check_output(command, text=True).strip()


@functools.cache
def interpreter():
    library = c.CDLL(str(_built() / "libinterpreter.so"))
    library.interpreter_load.restype = pointer
    library.interpreter_load.argtypes = (c.c_char_p, u64)
    library.interpreter_seed.argtypes = (u64,)
    library.interpreter_watch.argtypes = (u64, u64, pointer)
    for name in ("launch", "refusals", "reached"):
        getattr(library, f"interpreter_{name}").restype = c.c_char_p
    return library


@functools.cache
def host():
    """Puts the stand-in's functions ahead of torch's, for every library that loads later."""
    found = Host.in_dll(c.CDLL(str(_built() / "libtorch_hip.so"), c.RTLD_GLOBAL), "host")
    found.torch_cpu = c.CDLL("libtorch_cpu.so")._handle
    return found
