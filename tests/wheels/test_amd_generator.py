"""The device code passes the audit as AMD's own code generator compiles it.

The release workflow builds with AMD's compiler, which allocates registers differently from upstream
clang. PyPI has its optimiser and code generator but no front end, so the build's clang supplies
unoptimised IR, from the build's own commands.
"""

import dataclasses
import json
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from build_scripts import audit, code_objects, driver, targets
from build_scripts.build_wheel import rocm_or_fallback
from helpers import ROOT
from helpers.wheels.installs import HERE, output, release_wheel, run

GENERATORS = {
    "7.2": ROOT / "build/amd-llvm-7.2/rocm/llvm/librocmllvm.so",
    "10": ROOT / "build/amd-llvm-10/rocm/bindings/llvm/libLLVM.so",
}
UNOPTIMISED_IR = ["--offload-device-only", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]
# A device source's IR, and the options that clang would give LLVM with it.
Module = tuple[Path, list[str]]


def device_commands(target: str, folder: Path) -> list[list[str]]:
    """The commands that a ROCm build would run on its device sources."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROCM_PATH", str(rocm_or_fallback().root))
        patch.setenv("AMDGPU_TARGET", target)
        settings = [*driver.cmake_arguments("rocm"), "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    output(run("cmake", "-GNinja", "-B", folder, *settings))
    entries = json.loads((folder / "compile_commands.json").read_text())
    entries = [entry for entry in entries if re.search(r"/kernels/.*\.hip$", entry["file"])]
    output(run("ninja", "-C", folder, *(entry["file"] for entry in entries)))
    return [shlex.split(entry["command"]) for entry in entries]


@pytest.fixture(scope="module", params=targets.known("rocm"))
def front_end(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> tuple[str, list[Module]]:
    """A target, and a module for each of its device sources."""
    folder = tmp_path_factory.mktemp(request.param)

    def translate(command: list[str]) -> Module:
        ir_file = folder / command[command.index("-o") + 1]
        output(run(*command, *UNOPTIMISED_IR, cwd=folder))
        # ROCm 7.2's LLVM is older than this attribute, which is only a hint.
        ir_file.write_text(ir_file.read_text().replace(" nocreateundeforpoison", ""))
        plan = run(*command, *UNOPTIMISED_IR, "-###", cwd=folder).stderr
        return ir_file, re.findall(r'"-mllvm" "([^"]+)"', plan)

    with ThreadPoolExecutor() as pool:
        return request.param, list(pool.map(translate, device_commands(request.param, folder)))


@pytest.mark.parametrize("rocm", GENERATORS)
def test_the_device_code_passes_the_audit(
    front_end: tuple[str, list[Module]], rocm: str, capsys: pytest.CaptureFixture[str]
) -> None:
    target, modules = front_end

    def generate(module: Module) -> list[code_objects.Kernel]:
        ir_file, options = module
        code_object = ir_file.with_suffix(f".rocm{rocm}")
        generator = [sys.executable, HERE / "amd_generator.py", GENERATORS[rocm]]
        output(run(*generator, target, ir_file, code_object, *options))
        return list(code_objects.amd_kernels(target, code_object.read_bytes()))

    with ThreadPoolExecutor() as pool:
        kernels = [kernel for kernels in pool.map(generate, modules) for kernel in kernels]
    # The wheel's host side says which kernels there must be.
    library = dataclasses.replace(audit.read_wheel(release_wheel(target)), kernels=kernels)
    with capsys.disabled():
        print(f"\nROCm {rocm}'s code generator:", *audit.usage(library, [target]), sep="\n  ")
    assert list(audit.faults(library, [target])) == []
