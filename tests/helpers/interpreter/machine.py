"""Launches kernels in the interpreter, with no wheel around them."""

import ctypes as c
import math
import struct
from typing import NamedTuple

import torch

from helpers.interpreter.code_object import CodeObject, Kernel
from helpers.interpreter.native import Launch, Range, Rights, interpreter


class Target(NamedTuple):
    cus: int
    lds_bytes: int
    lds_granule: int
    lds_banks: int


# An MI300X and an MI355X.
TARGETS = {"gfx942": Target(304, 64 * 1024, 512, 32), "gfx950": Target(256, 160 * 1024, 1280, 64)}


class InterpreterError(Exception):
    """The code broke a rule of the hardware's, or does what the interpreter does not know."""


def require(condition, message):
    if not condition:
        raise InterpreterError(message)


class Dispatch(NamedTuple):
    """All that a launch is given."""

    kernel: Kernel
    grid: list[int]
    block: list[int]
    dynamic_lds: int
    arguments: c.Array  # From `Kernel.pack`.
    ranges: list[Range]  # The global memory that it may touch.


class Record(NamedTuple):
    kernel: Kernel
    launch: Launch
    limit: str  # The resource that sets the blocks of a CU.


class Machine:
    def __init__(self, name):
        self.name, self.target = name, TARGETS[name]
        # The cycle model then takes the place of random schedules and of the check for races.
        self.is_timed = False
        # The model runs one block in so many, on one CU in so many. It should divide the CUs.
        self.sample = 1
        self.clock = 0  # What s_memtime reads, or 0 for any value.
        self.records = []

    @staticmethod
    def seed(seed):
        """Of the schedules, and of the garbage in registers and LDS."""
        interpreter().interpreter_seed(seed)

    @staticmethod
    def load(blob):
        """The kernels of a code object, by their symbols."""
        return CodeObject(blob).kernels

    def run(self, kernel, grid, threads, *arguments, lds=0):
        """Each argument is a CPU tensor, whose storage the kernel may touch, an int or bytes."""
        values, ranges = [], []
        for each in arguments:
            if isinstance(each, torch.Tensor):
                begin = each.untyped_storage().data_ptr()
                ranges.append(
                    Range(begin, begin + each.untyped_storage().nbytes(), Rights.WRITABLE)
                )
                each = each.data_ptr()
            values.append(each if isinstance(each, bytes) else struct.pack("<q", each))
        shape = [*grid, 1, 1][:3], [threads, 1, 1], lds
        return self.launch(Dispatch(kernel, *shape, kernel.pack(values, *shape), ranges))

    def launch(self, dispatch):
        kernel, grid, block, dynamic_lds, arguments, ranges = dispatch
        threads, lds = math.prod(block), kernel.static_lds + dynamic_lds
        sizes = [blocks * each for blocks, each in zip(grid, block, strict=True)]
        require(all(0 < size < 2**32 for size in sizes), f"a grid of {grid} blocks of {block}")
        require(threads <= kernel.metadata[".max_flat_workgroup_size"], f"a block of {block}")
        limits = kernel.limits(self.target, threads, dynamic_lds)
        limit = min(limits, key=limits.get)
        require(limits[limit] > 0, f"{threads} threads with {lds} bytes exceed a CU's {limit}")
        is_ieee = kernel.rsrc1 >> 12 & 0xFF == 0xF0 and kernel.rsrc1 >> 21 & 5 == 5
        require(is_ieee, "unknown float mode: not IEEE, to nearest, with denormals and DX10 clamp")
        require(kernel.properties & 0x61 == 0, "unknown user SGPRs: none for scratch")

        packet = c.create_string_buffer(struct.pack("<5H2x3I", 0, 3, *block, *sizes), 64)
        # The queue's pointer and the dispatch's number are 0. A kernel that asks for its arguments
        # in SGPRs starts with code that loads them itself.
        offered = {2: c.addressof(packet), 4: 0, 8: c.addressof(arguments), 16: 0}
        user = [value for bit, value in offered.items() if kernel.properties & bit]
        ranges = [*ranges, *kernel.code.ranges]
        ranges += [Range.of(each, Rights.READABLE) for each in (packet, arguments)]
        launch = Launch(
            entry=kernel.entry,
            clock=self.clock,
            grid=tuple(grid),
            block=tuple(block),
            lds_bytes=lds,
            scratch_bytes=kernel.scratch,
            vector_registers=kernel.registers,
            accumulators=kernel.metadata.get(".agpr_count", 0),
            rsrc2=kernel.rsrc2,
            user_sgprs=tuple(each >> shift & 0xFFFFFFFF for each in user for shift in (0, 32)),
            cus=self.target.cus,
            blocks_per_cu=limits[limit],
            lds_banks=self.target.lds_banks,
            is_gfx950=self.name == "gfx950",
            is_timed=self.is_timed,
            sample=self.sample,
        )
        interpreter().interpreter_allow((Range * len(ranges))(*ranges), len(ranges))
        error = interpreter().interpreter_launch(kernel.code.program, c.byref(launch))
        self.records.append(Record(kernel, launch, limit))
        if error:
            raise InterpreterError(f"{error.decode()} in {kernel.name}")
        return self.records[-1]
