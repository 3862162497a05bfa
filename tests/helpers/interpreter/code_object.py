"""Loads an AMD code object as the runtime does, and reads its kernels' descriptors."""

import ctypes as c
import io
import struct
import subprocess
from functools import cached_property

import msgpack
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from helpers.interpreter.native import Range, Rights, interpreter, llvm_tool, pointer

PAGE = 4096
WAVE = 64


def round_up(value, step):
    return -(-value // step) * step


class CodeObject:
    def __init__(self, blob):
        self.blob = blob
        elf = ELFFile(io.BytesIO(blob))
        segments = list(elf.iter_segments("PT_LOAD"))
        size = max(each["p_vaddr"] + each["p_memsz"] for each in segments)
        self._image = c.create_string_buffer(size + PAGE)
        self.base = round_up(c.addressof(self._image), PAGE)
        self.ranges = []
        for each in segments:
            begin = self.base + each["p_vaddr"]
            c.memmove(begin, each.data(), each["p_filesz"])
            rights = Rights.WRITABLE if each["p_flags"] & P_FLAGS.PF_W else Rights.READABLE
            self.ranges.append(Range(begin, begin + each["p_memsz"], rights))

        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        addresses = {each.name: each["st_value"] for each in symbols}
        notes = elf.get_section_by_name(".note").iter_notes()
        [metadata] = (note["n_descdata"] for note in notes if note["n_name"] == "AMDGPU")
        self.kernels = {
            each[".name"]: Kernel(self, each, addresses[each[".symbol"]])
            for each in msgpack.unpackb(metadata)["amdhsa.kernels"]
        }

    @cached_property
    def listing(self):
        command = [llvm_tool("llvm-objdump"), "--disassemble", "-"]
        return subprocess.check_output(command, input=self.blob).decode()

    def decode(self, listing):
        return pointer(interpreter().interpreter_load(listing.encode(), self.base))

    @cached_property
    def program(self):
        return self.decode(self.listing)

    def unknown(self):
        """The opcodes, operands and modifiers that would be an error if a wave reached them."""
        return interpreter().interpreter_refusals(self.program).decode().splitlines()

    def opcodes_reached(self):
        return set(interpreter().interpreter_reached(self.program).decode().split())


class Kernel:
    """The descriptor and the metadata are those of LLVM's "User Guide for AMDGPU Backend"."""

    def __init__(self, code, metadata, address):
        self.code, self.metadata = code, metadata
        fields = struct.unpack("<II8xq24xIIH", c.string_at(code.base + address, 58))
        self.static_lds, self.scratch, entry, self.rsrc1, self.rsrc2, self.properties = fields
        self.entry = address + entry
        self.registers = 8 * ((self.rsrc1 & 63) + 1)

    @cached_property
    def name(self):
        command = [llvm_tool("llvm-cxxfilt"), "--no-params", self.metadata[".name"]]
        name = subprocess.check_output(command, text=True)
        return name.strip().replace("(anonymous namespace)::", "")

    def __repr__(self):
        return self.name

    def limits(self, target, threads, dynamic_lds):
        """How many blocks each of a CU's resources has room for. A CU is four SIMDs."""
        waves, sgprs = -(-threads // WAVE), self.metadata[".sgpr_count"]
        lds = round_up(self.static_lds + dynamic_lds, target.lds_granule)
        return {
            "waves": 32 if waves == 1 else min(32 // waves, 16),
            "LDS": target.lds_bytes // max(lds, 1),
            "VGPRs": 4 * (512 // self.registers) // waves,
            "SGPRs": 4 * (8 if sgprs <= 100 else 7) // waves,
        }

    def pack(self, arguments, grid, block, dynamic_lds):
        """The kernarg segment, which scalar loads may read to the next 16 bytes."""
        packed = c.create_string_buffer(round_up(self.metadata[".kernarg_segment_size"], 16))
        hidden = {"hidden_dynamic_lds_size": dynamic_lds, "hidden_grid_dims": 3}
        for axis, blocks, threads in zip("xyz", grid, block, strict=True):
            hidden |= {f"hidden_block_count_{axis}": blocks, f"hidden_group_size_{axis}": threads}
        for index, each in enumerate(self.metadata.get(".args", [])):
            kind, size = each[".value_kind"], each[".size"]
            is_hidden = kind.startswith("hidden")
            value = hidden.get(kind, 0).to_bytes(size, "little") if is_hidden else arguments[index]
            c.memmove(c.addressof(packed) + each[".offset"], value, size)
        return packed
