"""The ROCm library binds to the HIP runtime that torch loaded, and never maps another.

A ROCm torch is imitated by the two things that the loader reads: `torch.version.hip`, and a
`libtorch_hip.so` that was loaded locally and needs a runtime. No kernel runs here.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from build_scripts import audit, build_wheel, code_objects, driver
from helpers import ROOT
from helpers.wheels.installs import CPU_TESTS, HERE, install, output, release_wheel, run

RUNTIME = "libamdhip64.so.6"
REAL_RUNTIME = ROOT / "build" / "hip-runtime" / "lib" / RUNTIME
KIB = 1024

AS_ROCM_TORCH = """
import ctypes, json, os, re, sys, torch
torch.version.hip, torch.version.cuda = "6.3.42134", None
ctypes.CDLL(sys.argv[1], os.RTLD_LOCAL)
"""

DESCRIBE = """
import dsa_kernels
from dsa_kernels._runtime import library

def ask(device):
    try:
        return library.device_shared_bytes(device)
    except RuntimeError as error:
        return str(error)

scores = torch.randn(4, 20000)
assert torch.equal(dsa_kernels.topk(scores, 2048), dsa_kernels.reference.topk(scores, 2048))
mapped = sorted(set(re.findall(r"/.*libamdhip64.*", open("/proc/self/maps").read())))
print(json.dumps({"mapped": mapped, "devices": list(map(ask, range(3))), "ops": library.op_names}))
"""

PRINT_BUDGETS = """
#include <iostream>
#include "platform/context.h"
int main() {
  for (int index : {0, 1}) {
    const dsa::DeviceInfo& device = dsa::query_device(index);
    std::cout << device.target << " " << device.topk_shared_bytes << " ";
  }
}
"""


@dataclass(frozen=True)
class Runtimes:
    torch_hip: Path
    torchs: Path
    other: Path


def link_torch_hip(folder, runtime):
    """torch finds its own runtime by an RPATH, which comes before LD_LIBRARY_PATH."""
    library = folder / "libtorch_hip.so"
    link = f"-Wl,--no-as-needed,--disable-new-dtags,-soname,{library.name}"
    rpath = ["-Xlinker", f"-rpath={runtime.parent}"]
    output(run("g++", "-shared", link, *rpath, runtime, "-o", library))
    return library


@pytest.fixture(scope="module")
def gfx942(tmp_path_factory):
    return install(release_wheel("gfx942"), tmp_path_factory.mktemp("gfx942"))


@pytest.fixture(scope="module")
def runtimes(tmp_path_factory, gfx942):
    folder = tmp_path_factory.mktemp("runtimes")
    undefined = output(run("nm", "--dynamic", "--undefined-only", gfx942.library))
    idle = folder / "idle.c"
    idle.write_text(
        "".join(
            f"void* {name}(void) {{ return 0; }}\n"
            for name in re.findall(r"\b_*hip\w+", undefined)
            if "DeviceProperties" not in name
        )
    )
    headers = build_wheel.rocm_or_fallback().root / "include"
    # The loader shares one copy between libraries that need the same name, so the names differ.
    copies = {"torchs": folder / "torchs" / RUNTIME, "other": folder / "other" / "libamdhip64.so.7"}
    for name, copy in copies.items():
        copy.parent.mkdir()
        options = [f"-I{headers}", "-D__HIP_PLATFORM_AMD__", f'-DCOPY_NAME="{name}"']
        options += ["-shared", "-fPIC", f"-Wl,-soname,{copy.name}", "-o", copy]
        output(run("gcc", *options, HERE / "fake_hip_runtime.cc", idle))
    for alias in ("libamdhip64.so", RUNTIME):
        (folder / "other" / alias).symlink_to(copies["other"])
    return Runtimes(link_torch_hip(folder, copies["torchs"]), **copies)


def describe(installed, torch_hip, **settings):
    return json.loads(output(installed.run("-c", AS_ROCM_TORCH + DESCRIBE, torch_hip, **settings)))


def test_only_torchs_runtime_is_mapped_and_called(gfx942, runtimes):
    search_path = f"{runtimes.other.parent}:{runtimes.torchs.parent}"
    found = describe(gfx942, runtimes.torch_hip, LD_LIBRARY_PATH=search_path)
    assert found["mapped"] == [str(runtimes.torchs)]
    assert "GPU 2 of torchs" in found["devices"][2]


def test_a_library_linked_to_a_runtime_would_map_a_second_and_fail_the_audit(runtimes, tmp_path):
    """The control for the test above."""
    linked = install(release_wheel("gfx942"), tmp_path)
    output(run("patchelf", "--add-needed", runtimes.other.name, linked.library))
    found = describe(linked, runtimes.torch_hip, LD_LIBRARY_PATH=runtimes.other.parent)
    assert found["mapped"] == [str(runtimes.other), str(runtimes.torchs)]
    [fault] = audit.faults(code_objects.read(linked.library), ["gfx942"])
    assert "needs libamdhip64" in fault


def test_a_second_runtime_ahead_of_torchs_is_refused(gfx942, runtimes):
    intrude = "ctypes.CDLL(sys.argv[2], os.RTLD_GLOBAL)\nimport dsa_kernels"
    error = gfx942.run("-c", AS_ROCM_TORCH + intrude, runtimes.torch_hip, runtimes.other).stderr
    assert f"ImportError: dsa_kernels: torch loaded the HIP runtime {runtimes.torchs}" in error
    assert str(runtimes.other) in error


def test_a_gpu_without_code_is_told_what_to_install(gfx942, runtimes):
    mi300, mi350, mi250 = describe(gfx942, runtimes.torch_hip)["devices"]
    assert mi300 == 48 * KIB
    assert "has code for gfx942, but GPU 1 of torchs is gfx950" in mi350
    assert "Install the +gfx950 wheel, or build one: AMDGPU_TARGET=gfx950 pip install" in mi350
    assert "is gfx90a. No wheel supports that GPU" in mi250


def test_a_build_for_both_targets_gives_each_gpu_its_code_and_budget(
    runtimes, tmp_path, monkeypatch
):
    """One small kernel stands for all, which the wheels have compiled for each target alone."""
    sources = sorted((ROOT / "csrc").rglob("*"))
    monkeypatch.setenv("ROCM_PATH", str(build_wheel.rocm_or_fallback().root))
    monkeypatch.setenv("AMDGPU_TARGET", "gfx942;gfx950")
    output(run("cmake", "-GNinja", "-B", tmp_path, *driver.cmake_arguments("rocm")))
    objects = [
        f"CMakeFiles/device_code.dir/hipified/csrc/{name}.hip.o"
        for name in ("platform/runtime", "kernels/metadata_copy/metadata_copy")
    ]
    output(run("ninja", *objects, cwd=tmp_path))
    assert sorted((ROOT / "csrc").rglob("*")) == sources

    (tmp_path / "main.cc").write_text(PRINT_BUDGETS)
    options = ["-std=c++20", f"-I{ROOT}/csrc", runtimes.torchs, "-o", "budgets"]
    output(run("g++", "main.cc", *objects, *options, cwd=tmp_path))
    budgets = output(run(tmp_path / "budgets", LD_LIBRARY_PATH=runtimes.torchs.parent))
    assert budgets == f"gfx942 {48 * KIB} gfx950 {128 * KIB}"
    contents = code_objects.read(tmp_path / "budgets")
    for target in ("gfx942", "gfx950"):
        names = {kernel.name for kernel in audit.kernels_for(contents, target)}
        assert names and names == contents.registered_kernels


def test_the_cpu_backend_passes_its_tests_as_rocms_compiler_builds_it(tmp_path, runtimes):
    installed = install(release_wheel("gfx942"), tmp_path)
    # Some of the tests start processes of their own, which must imitate that torch too.
    at_start = AS_ROCM_TORCH.replace("sys.argv[1]", repr(str(runtimes.torch_hip)))
    (tmp_path / "sitecustomize.py").write_text(at_start)
    output(installed.run("-m", "pytest", *CPU_TESTS))


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_the_wheel_loads_against_a_real_runtime(tmp_path, target):
    from dsa_kernels._runtime import library

    installed = install(release_wheel(target), tmp_path / "site")
    # Its own libstdc++ must load before the system's older one.
    newer_libstdcxx = REAL_RUNTIME.with_name("libstdc++.so.6")
    found = describe(installed, link_torch_hip(tmp_path, REAL_RUNTIME), LD_PRELOAD=newer_libstdcxx)
    assert found["mapped"] == [str(REAL_RUNTIME.resolve())]
    assert found["ops"] == library.op_names


@pytest.mark.parametrize(("hip", "wanted"), [("7.2.53211", "7.2"), ("7.15.26333", "7.15")])
def test_a_wheel_under_another_major_hip_names_the_one_to_build(gfx942, runtimes, hip, wanted):
    script = AS_ROCM_TORCH + f"torch.version.hip = {hip!r}\nimport dsa_kernels"
    error = gfx942.run("-c", script, runtimes.torch_hip).stderr
    assert "ImportError: dsa_kernels: this wheel was built with HIP 6, but torch" in error
    assert f"Install the +gfx942.hip{wanted} wheel" in error
    assert 'make wheels WHEELS="gfx942"' in error


def test_the_fallback_toolchain_does_not_stand_in_for_a_rocm_torchs_own(monkeypatch):
    monkeypatch.setattr("torch.version.hip", "7.2.53211")
    monkeypatch.setattr("build_scripts.toolchains.find_rocm", lambda: None)
    with pytest.raises(SystemExit, match=r"HIP 7\.2\.53211. Set ROCM_PATH"):
        build_wheel.rocm_or_fallback()


def test_a_torch_that_is_too_old_is_named(gfx942):
    error = gfx942.run("-c", "import torch; torch.__version__ = '2.9.1'; import dsa_kernels").stderr
    assert "ImportError: dsa_kernels: needs torch 2.10 or later, but this is 2.9.1" in error


@pytest.mark.parametrize(
    ("target", "torch_build", "message"),
    [
        ("sm90", "None, '7.2'", r"CUDA wheel, but torch \S+ is a ROCm build. Install the \+gfx942"),
        ("gfx942", "'13.0', None", r"ROCm wheel, but torch \S+ is a CUDA build. .* \+sm90 wheel"),
        ("gfx942", "None, None", r"ROCm wheel, but torch \S+ is a CPU-only build. .* a ROCm torch"),
    ],
)
def test_a_wheel_under_the_wrong_torch_says_what_to_install(tmp_path, target, torch_build, message):
    script = f"import torch\ntorch.version.cuda, torch.version.hip = {torch_build}\n"
    error = install(release_wheel(target), tmp_path).run("-c", script + "import dsa_kernels").stderr
    assert error.count("Traceback") == 1
    assert re.search(f"ImportError: dsa_kernels: this is a {message}", error)
