"""Reads what a compiled library needs and what GPU code it holds."""

import importlib.metadata
import io
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgpack
from elftools.elf.elffile import ELFFile

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


@dataclass(frozen=True)
class Kernel:
    name: str  # Mangled.
    architecture: str  # A target's name, or one such as sm90a.
    warp_size: int
    registers: int
    static_shared_bytes: int
    stack_bytes: int
    code_bytes: int
    # Up to its first out-of-line function, so what any but a rare input may run.
    inline_code_bytes: int
    # NVIDIA's code objects record neither. What they spill is part of their stack.
    vector_spills: int | None = None
    scalar_spills: int | None = None
    has_unbounded_stack: bool = False  # Beyond `stack_bytes`, as for recursion.


@dataclass(frozen=True)
class Contents:
    needed_libraries: list[str]
    search_paths: list[str]
    registered_kernels: set[str]  # Those that the host side can launch.
    kernels: list[Kernel]


def bundled_code_objects(bundles: bytes) -> Iterator[tuple[str, bytes]]:
    """Each source file leaves a bundle: a count, then offset, size and name of each entry."""
    for magic in re.finditer(BUNDLE_MAGIC, bundles):
        header = io.BytesIO(bundles[magic.end() :])
        for _ in range(*struct.unpack("<Q", header.read(8))):
            offset, size, name_size = struct.unpack("<3Q", header.read(24))
            name = header.read(name_size).decode()
            if "amdgcn" in name:
                start = magic.start() + offset
                yield name.rpartition("--")[2], bundles[start : start + size]


def amd_kernels(target: str, code_object: bytes) -> Iterator[Kernel]:
    elf = ELFFile(io.BytesIO(code_object))
    sizes = {
        each.name: each["st_size"] for each in elf.get_section_by_name(".symtab").iter_symbols()
    }
    notes = elf.get_section_by_name(".note").iter_notes()
    [metadata] = (note["n_descdata"] for note in notes if note["n_name"] == "AMDGPU")
    for kernel in msgpack.unpackb(metadata)["amdhsa.kernels"]:
        yield Kernel(
            name=kernel[".name"],
            architecture=target,
            warp_size=kernel[".wavefront_size"],
            registers=kernel[".vgpr_count"],
            static_shared_bytes=kernel[".group_segment_fixed_size"],
            stack_bytes=kernel[".private_segment_fixed_size"],
            code_bytes=sizes[kernel[".name"]],
            inline_code_bytes=sizes[kernel[".name"]],
            vector_spills=kernel[".vgpr_spill_count"],
            scalar_spills=kernel[".sgpr_spill_count"],
            has_unbounded_stack=kernel[".uses_dynamic_stack"],
        )


def cubin_code_sizes(cubin: bytes) -> Iterator[tuple[str, tuple[int, int]]]:
    """A kernel's section holds its own code, and then a symbol `$kernel$name` for each callee."""
    symbols = list(ELFFile(io.BytesIO(cubin)).get_section_by_name(".symtab").iter_symbols())
    functions = [each for each in symbols if each["st_info"]["type"] == "STT_FUNC"]
    for kernel in functions:
        callees = (
            each["st_value"] for each in functions if each.name.startswith(f"${kernel.name}$")
        )
        yield kernel.name, (kernel["st_size"], min(callees, default=kernel["st_size"]))


def nvidia_tool(name: str) -> Path:
    files = importlib.metadata.files(f"nvidia-cuda-{name}") or []
    [path] = (Path(file.locate()) for file in files if file.name == name)
    return path


def nvidia_kernels(library: Path) -> Iterator[Kernel]:
    cuobjdump = nvidia_tool("cuobjdump")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_output([cuobjdump, "--extract-elf", "all", library.resolve()], cwd=folder)
        sizes = {
            (cubin.suffixes[-2].replace(".sm_", "sm"), name): code_sizes
            for cubin in Path(folder).iterdir()
            for name, code_sizes in cubin_code_sizes(cubin.read_bytes())
        }
    listing = subprocess.check_output([cuobjdump, "--dump-resource-usage", library], text=True)
    usage = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)"
    for code_object in listing.split("arch = sm_")[1:]:
        architecture = "sm" + code_object.split()[0]
        for name, registers, stack, shared in re.findall(usage, code_object):
            resources = int(registers), int(shared), int(stack)
            yield Kernel(name, architecture, 32, *resources, *sizes[architecture, name])


def read(library: Path) -> Contents:
    elf = ELFFile(io.BytesIO(library.read_bytes()))
    kernels = []
    if bundles := elf.get_section_by_name(".hip_fatbin"):
        for target, code_object in bundled_code_objects(bundles.data()):
            kernels += list(amd_kernels(target, code_object))
    if elf.get_section_by_name(".nv_fatbin"):
        kernels += list(nvidia_kernels(library))
    tags = list(elf.get_section_by_name(".dynamic").iter_tags())
    # The host side registers each kernel with the runtime by its mangled name.
    strings = elf.get_section_by_name(".rodata").data()
    return Contents(
        needed_libraries=[tag.needed for tag in tags if hasattr(tag, "needed")],
        search_paths=[
            getattr(tag, kind)
            for tag in tags
            for kind in ("rpath", "runpath")
            if hasattr(tag, kind)
        ],
        registered_kernels={name.decode() for name in re.findall(rb"(_ZN3dsa[\w.]+)\0", strings)},
        kernels=kernels,
    )
