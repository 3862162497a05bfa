"""A family can exist for sm90a alone, with flags of its own, by an entry in the manifest.

The project's rules build two tiny families in place of the real ones, which take minutes.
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
    Family("portable", (), ("kernels/portable/portable.cu",), rocm_flags=("-DFOR_ROCM",)),
    Family(
        "limited",
        host_sources=("kernels/limited/cpu.cc",),
        device_sources=("kernels/limited/sm90/limited.cu",),
        only_for=("sm90a",),
        cuda_flags=("-DSTAGES=3",),
    ),
)
"""
SOURCES = {
    "entry.cc": "",
    "kernels/portable/portable.cu": """
        #include "platform/device.cuh"
        #if defined(STAGES) || defined(FOR_ROCM) != defined(DSA_PLATFORM_ROCM)
        #error a flag reached the wrong source
        #endif
        namespace dsa::portable {
        DSA_KERNEL(32, 1) void kernel(int* out) { *out = 1; }
        }
    """,
    # Only sm90a has this instruction.
    "kernels/limited/sm90/limited.cu": """
        namespace dsa::limited {
        __global__ void kernel() { asm volatile("wgmma.fence.sync.aligned;"); }
        int run_gpu() { return STAGES; }
        }
    """,
    "kernels/limited/cpu.cc": """
        #include "targets.h"
        namespace dsa::limited {
        int run_gpu();
        #pragma GCC visibility push(default)
        extern "C" const char* targets() { return DSA_BUILT_TARGETS_LIMITED; }
        extern "C" int stages() {
          if constexpr (DSA_HAS_DEVICE_CODE_LIMITED) return run_gpu();
          return 0;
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


def seen_by_host_code(library: Path) -> tuple[bytes, int]:
    loaded = ctypes.CDLL(str(library))
    loaded.targets.restype = ctypes.c_char_p
    return loaded.targets(), loaded.stages()


def compiled(contents: code_objects.Contents) -> list[tuple[str, str]]:
    return sorted((audit.family_of(k.name).name, k.architecture) for k in contents.kernels)


def test_it_is_compiled_for_sm90a_alone_and_the_audit_holds_it_to_that(checkout: Path) -> None:
    library = build(checkout, "cuda", "libcommon_ops.so", TORCH_CUDA_ARCH_LIST="8.0;9.0")
    assert seen_by_host_code(library) == (b"sm90", 3)
    contents = code_objects.read(library)
    assert compiled(contents) == [("limited", "sm90a"), ("portable", "sm80"), ("portable", "sm90")]

    def faults_with(*kernels: code_objects.Kernel) -> str:
        edited = dataclasses.replace(contents, kernels=list(kernels))
        return "\n".join(audit.faults(edited, ["sm80", "sm90"]))

    limited, *portable = sorted(contents.kernels, key=lambda kernel: "portable" in kernel.name)
    assert faults_with(limited, *portable) == ""
    assert "sm90: has no limited kernel" in faults_with(*portable)
    for wrong in ("sm80", "sm90"):
        misplaced = dataclasses.replace(limited, architecture=wrong)
        assert f"is compiled for {wrong}, which" in faults_with(misplaced, *portable)
    reported = [line.partition(":")[0] for line in audit.usage(contents, ["sm80", "sm90"])]
    assert reported == ["sm80 portable", "sm90 portable", "sm90 limited"]


def test_a_build_for_another_nvidia_gpu_has_only_its_host_code(checkout: Path) -> None:
    library = build(checkout, "cuda", "libcommon_ops.so", TORCH_CUDA_ARCH_LIST="10.0")
    assert seen_by_host_code(library) == (b"", 0)
    contents = code_objects.read(library)
    assert compiled(contents) == [("portable", "sm100")]
    assert list(audit.faults(contents, ["sm100"])) == []


def test_a_rocm_build_leaves_it_out(checkout: Path) -> None:
    settings = {"ROCM_PATH": str(rocm_or_fallback().root), "AMDGPU_TARGET": "gfx942"}
    contents = code_objects.read(build(checkout, "rocm", "libcommon_ops_rocm.so", **settings))
    assert compiled(contents) == [("portable", "gfx942")]
    assert list(audit.faults(contents, ["gfx942"])) == []


def test_the_emulator_leaves_it_out(checkout: Path) -> None:
    assert seen_by_host_code(build(checkout, "emulator", "libemulator_32.so")) == (b"", 0)
