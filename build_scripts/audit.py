"""Checks a wheel's library and each of its GPU code objects, without a GPU.

python -m build_scripts.audit WHEEL TARGET...
"""

import argparse
import dataclasses
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from build_scripts import code_objects, manifest
from build_scripts.code_objects import Contents, Kernel
from build_scripts.manifest import Family, Implementation, Target

# torch's core, and what every Linux has. No GPU runtime: CUDA's is static and HIP's is torch's.
ALLOWED_LIBRARIES = re.compile(
    r"(libtorch_cpu|libstdc\+\+|libgcc_s|libc|libm|libdl|librt|libpthread|ld-linux[-\w]*)\.so[.\d]*"
)
TARGETS = {target.name: target for target in manifest.TARGETS}
Owner = tuple[Family, Implementation]  # Of a kernel.


def library_faults(library: Contents) -> Iterator[str]:
    for needed in library.needed_libraries:
        if not ALLOWED_LIBRARIES.fullmatch(needed):
            yield f"needs {needed}, which is not on the allow-list"
    for path in library.search_paths:
        yield f"searches {path} for libraries"


def is_in_namespace(kernel_name: str, *path: str) -> bool:
    """A mangled name starts with its namespaces, each after its length."""
    return kernel_name.startswith("_ZN3dsa" + "".join(f"{len(name)}{name}" for name in path))


def owner_of(kernel_name: str) -> Owner | None:
    owners = [
        each for each in manifest.implementations() if is_in_namespace(kernel_name, each[0].name)
    ]
    for family, implementation in owners:
        if is_in_namespace(kernel_name, family.name, implementation.name):
            return family, implementation
    return next((each for each in owners if each[1].name == "portable"), None)


def kernels_for(library: Contents, target: str) -> list[Kernel]:
    return [each for each in library.kernels if manifest.target_of(each.architecture) == target]


def owners_for(target: str) -> list[Owner]:
    return [each for each in manifest.implementations() if target in each[1].targets]


def kernel_faults(kernel: Kernel, target: Target) -> Iterator[str]:
    budget = None
    if owner := owner_of(kernel.name):
        family, implementation = owner
        budget = dict(family.code_budgets).get(target.name)
        if implementation.architecture(target.name) != kernel.architecture:
            yield f"is compiled for {kernel.architecture}, which its implementation is not for"
    else:
        yield "is in the namespace of no family's implementation"
    if budget and kernel.inline_code_bytes > budget:
        yield f"has {kernel.inline_code_bytes} bytes of inline code; its budget is {budget}"
    if kernel.warp_size != target.warp_size:
        yield f"has {kernel.warp_size} lanes, not {target.warp_size}"
    # Scalar registers spill into the lanes of a vector register, so those never reach memory.
    if kernel.vector_spills:
        yield f"spills {kernel.vector_spills} vector registers"
    # NVIDIA's code objects do not tell a spill from the frame of a call, which top-k makes there.
    if kernel.stack_bytes and target.platform == "rocm":
        yield f"uses {kernel.stack_bytes} bytes of stack"
    if kernel.has_unbounded_stack:
        yield "uses a stack of unknown size"
    shared_bytes = kernel.static_shared_bytes + target.topk_shared_bytes
    if shared_bytes > target.block_shared_bytes:
        yield f"may use {shared_bytes} bytes of shared memory; {target.block_shared_bytes} fit"


def target_faults(library: Contents, target: Target) -> Iterator[str]:
    kernels = {kernel.name: kernel for kernel in kernels_for(library, target.name)}
    expected = owners_for(target.name)
    for family, implementation in expected:
        if (family, implementation) not in map(owner_of, kernels):
            yield f"has no {family.name} kernel of the {implementation.name} implementation"
    for name in sorted(library.registered_kernels - kernels.keys()):
        if owner_of(name) in (*expected, None):
            yield f"has no code for {name}, which the host registers"
    for name in sorted(kernels.keys() - library.registered_kernels):
        yield f"has code for {name}, which the host does not register"
    for name, kernel in kernels.items():
        yield from (f"{name} {fault}" for fault in kernel_faults(kernel, target))


def faults(library: Contents, targets: list[str]) -> Iterator[str]:
    yield from library_faults(library)
    present = {manifest.target_of(kernel.architecture) for kernel in library.kernels}
    for name in sorted(present - set(targets)):
        yield f"has code for {name}, which was not asked for"
    for name in targets:
        yield from (f"{name}: {fault}" for fault in target_faults(library, TARGETS[name]))


def read_wheel(wheel: Path) -> Contents:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as scratch:
        libraries = [name for name in archive.namelist() if re.search(r"\.so[.\d]*$", name)]
        if len(libraries) != 1:
            sys.exit(f"{wheel.name} must hold one library, but holds {libraries}")
        return code_objects.read(Path(archive.extract(libraries[0], scratch)))


def usage(library: Contents, targets: list[str]) -> Iterator[str]:
    """What the hungriest kernel of each implementation takes, for each thread."""
    for target in targets:
        for owner in owners_for(target):
            kernels = [k for k in kernels_for(library, target) if owner_of(k.name) == owner]
            figures = [
                f"{max(kernel.registers for kernel in kernels)} registers",
                f"{max(kernel.stack_bytes for kernel in kernels)} bytes of stack",
            ]
            if spills := [k.scalar_spills for k in kernels if k.scalar_spills is not None]:
                figures.append(f"{max(spills)} scalar spills")
            name = "/".join(each.name for each in owner)
            yield f"{target} {name}: {len(kernels)} kernels, at most {', '.join(figures)}"


def code_sizes(library: Contents, targets: list[str]) -> Iterator[str]:
    for target in targets:
        kernels = kernels_for(library, target)
        names = subprocess.check_output(
            ["c++filt", "--no-params", *(k.name for k in kernels)], text=True
        )
        for name, kernel in sorted(
            zip(names.splitlines(), kernels, strict=True), key=lambda pair: pair[0]
        ):
            name = re.sub(r"(\w+|\(anonymous namespace\))::", "", name)
            inline, whole = (size / 1024 for size in (kernel.inline_code_bytes, kernel.code_bytes))
            yield f"{target} {name}: {inline:.1f} KiB of inline code, {whole:.1f} in all"


def require_sound(wheel: Path, targets: list[str], is_release: bool = True) -> None:
    library = read_wheel(wheel)
    if not is_release:  # A compiler such as conda's adds the folder of its own libstdc++.
        library = dataclasses.replace(library, search_paths=[])
    if found := list(faults(library, targets)):
        sys.exit("\n  ".join([f"{wheel.name} fails the audit:", *found]))
    verdict = f"{wheel.name} passes the audit. It needs {', '.join(library.needed_libraries)}."
    print(verdict, *code_sizes(library, targets), *usage(library, targets), sep="\n  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("targets", nargs="+", choices=TARGETS)
    chosen = parser.parse_args()
    require_sound(chosen.wheel, chosen.targets)
