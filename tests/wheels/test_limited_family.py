"""A family's implementations are each built for their own targets, and its host code chooses.

The project's rules build one tiny family in place of the real ones, which take minutes.
"""

import ctypes
import dataclasses
import runpy
from pathlib import Path

import pytest

from build_scripts import audit, code_objects, driver, manifest
from build_scripts.build_wheel import rocm_or_fallback
from helpers.wheels.installs import copy_sources, output, run

TABLES = """
ENTRY = ROCM_ENTRY = "entry.cc"
SHARED_HOST_SOURCES = ()
FAMILIES = (
    Family(
        "toy",
        host_sources=("kernels/toy/toy.cc",),
        implementations=(
            Implementation("sm90", ("kernels/toy/sm90/kernel.cu",), ("sm90a",)),
            Implementation("portable", ("kernels/toy/portable.cu",), ("sm80", "sm90", "gfx942")),
        ),
    ),
)
"""
SOURCES = {
    "entry.cc": "",
    "kernels/toy/portable.cu": """
        #include "platform/device.cuh"
        namespace dsa::toy::portable {
        DSA_KERNEL(32, 1) void kernel(int* out) { *out = 1; }
        const char* run() { return "portable"; }
        }
    """,
    # Only sm90a has this instruction.
    "kernels/toy/sm90/kernel.cu": """
        namespace dsa::toy::sm90 {
        __global__ void kernel() { asm volatile("wgmma.fence.sync.aligned;"); }
        const char* run() { return "sm90"; }
        }
    """,
    "kernels/toy/toy.cc": """
        #include "platform/implementation.h"
        namespace dsa::toy {
        namespace portable { const char* run(); }
        namespace sm90 { const char* run(); }
        extern "C" [[gnu::visibility("default")]] const char* run_on(const char* target) try {
          DeviceInfo device{};
          device.architecture = device.target = target;
          return choose("the toy", device, {DSA_IMPLEMENTATION(toy, sm90, sm90::run),
                                            DSA_IMPLEMENTATION(toy, portable, portable::run)})();
        } catch (const std::exception&) {
          return last_refusal.c_str();
        }
        }
    """,
}


@pytest.fixture
def checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An edited copy of the project. The audit reads its families."""
    copy_sources(tmp_path)
    for name, text in SOURCES.items():
        (tmp_path / "csrc" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "csrc" / name).write_text(text)
    edited = tmp_path / "build_scripts/manifest.py"
    edited.write_text(edited.read_text() + TABLES)
    monkeypatch.setattr(manifest, "FAMILIES", runpy.run_path(str(edited))["FAMILIES"])
    return tmp_path


def build(checkout: Path, platform: str, library: str, **settings: str) -> Path:
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        output(run("cmake", "-GNinja", "-Bbuild", *driver.cmake_arguments(platform), cwd=checkout))
    output(run("ninja", "-C", checkout / "build", library))
    return checkout / "build" / library


def chosen(library: Path, *targets: str) -> list[str]:
    run_on = ctypes.CDLL(str(library)).run_on
    run_on.restype = ctypes.c_char_p
    return [run_on(target.encode()).decode() for target in targets]


def compiled(contents: code_objects.Contents) -> list[tuple[str, str]]:
    return sorted((audit.owner_of(k.name)[1].name, k.architecture) for k in contents.kernels)


def test_each_is_compiled_for_its_targets_and_the_audit_holds_it_to_that(checkout: Path) -> None:
    targets = ["sm80", "sm90", "sm100"]
    library = build(checkout, "cuda", "libcommon_ops.so", TORCH_CUDA_ARCH_LIST=";".join(targets))
    assert chosen(library, *targets) == [
        "portable",
        "sm90",
        "dsa_kernels: the toy runs on sm80, sm90, gfx942 and on the CPU, but this GPU is sm100.",
    ]
    contents = code_objects.read(library)
    assert compiled(contents) == [("portable", "sm80"), ("portable", "sm90"), ("sm90", "sm90a")]

    def faults_with(*kernels: code_objects.Kernel) -> str:
        edited = dataclasses.replace(contents, kernels=list(kernels))
        return "\n".join(audit.faults(edited, targets))

    hopper, *portable = sorted(contents.kernels, key=lambda kernel: "portable" in kernel.name)
    assert faults_with(hopper, *portable) == ""
    assert "sm90: has no toy kernel of the sm90 implementation" in faults_with(*portable)
    assert "sm90: has no toy kernel of the portable implementation" in faults_with(hopper)
    for wrong in ("sm80", "sm90"):
        misplaced = dataclasses.replace(hopper, architecture=wrong)
        assert f"is compiled for {wrong}, which" in faults_with(misplaced, *portable)
    reported = [line.partition(":")[0] for line in audit.usage(contents, targets)]
    assert reported == ["sm80 toy/portable", "sm90 toy/sm90", "sm90 toy/portable"]


def test_a_build_for_another_nvidia_gpu_leaves_out_the_one_for_sm90(checkout: Path) -> None:
    library = build(checkout, "cuda", "libcommon_ops.so", TORCH_CUDA_ARCH_LIST="8.0")
    assert chosen(library, "sm80") == ["portable"]
    contents = code_objects.read(library)
    assert compiled(contents) == [("portable", "sm80")]
    assert list(audit.faults(contents, ["sm80"])) == []


def test_a_rocm_build_has_the_portable_one_where_that_asks(checkout: Path) -> None:
    settings = {"ROCM_PATH": str(rocm_or_fallback().root), "AMDGPU_TARGET": "gfx942;gfx950"}
    contents = code_objects.read(build(checkout, "rocm", "libcommon_ops_rocm.so", **settings))
    assert compiled(contents) == [("portable", "gfx942")]
    assert list(audit.faults(contents, ["gfx942", "gfx950"])) == []


def test_the_emulator_takes_the_portable_one(checkout: Path) -> None:
    assert chosen(build(checkout, "emulator", "libemulator_32.so"), "emulator") == ["portable"]
