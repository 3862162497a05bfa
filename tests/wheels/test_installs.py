"""Every way to install from source works outside the checkout.

Device code takes minutes, so each way compiles it for another of NVIDIA's families.
"""

import importlib.metadata
import re
import sys
import zipfile
from pathlib import Path

import pytest

from build_scripts import audit, code_objects, manifest, toolchains
from helpers import ROOT
from helpers.wheels.installs import (
    CPU_TESTS,
    TORCHES,
    copy_sources,
    install,
    output,
    release_wheel,
    run,
    search_path,
)

OLDEST_CMAKE = ROOT / "build/oldest-cmake"  # A package, which the build prefers to PATH.


def require_sound(installed, target):
    installed.require_working("cuda", [target])
    assert list(audit.faults(code_objects.read(installed.library), [target])) == []


def test_the_sdist_compiles_with_the_oldest_torch_cmake_and_gcc(tmp_path):
    rules = (ROOT / "CMakeLists.txt").read_text()
    [cmake] = re.findall(r"cmake_minimum_required\(VERSION (\S+)\)", rules)
    [gcc] = re.findall(r"needs GCC (\d+) or later", rules)
    [torch] = re.findall(r'dependencies = \["torch>=(.*)"', (ROOT / "pyproject.toml").read_text())
    assert TORCHES[0].startswith(f"{torch}.")

    copy_sources(tmp_path / "checkout")
    output(run(sys.executable, "setup.py", "sdist", "-d", tmp_path, cwd=tmp_path / "checkout"))
    [sdist] = tmp_path.glob("*.tar.gz")
    (tmp_path / "version.cmake").write_text('message(STATUS "This is CMake ${CMAKE_VERSION}")')
    installed = install(
        sdist,
        tmp_path / "site",
        "--no-build-isolation",
        f"--log={tmp_path / 'log'}",
        torch=TORCHES[0],
        path=[OLDEST_CMAKE],
        CMAKE_TOOLCHAIN_FILE=tmp_path / "version.cmake",
        CXX=f"g++-{gcc}",
        TORCH_CUDA_ARCH_LIST="8.0",
    )
    assert f"This is CMake {cmake}." in (tmp_path / "log").read_text()
    require_sound(installed, "sm80")
    output(installed.run("-m", "pytest", *CPU_TESTS))


def test_a_git_url_builds_in_isolation_with_nvcc_and_the_systems_cmake(tmp_path):
    constraints = tmp_path / "constraints.txt"  # So that pip downloads no further torch.
    constraints.write_text(f"torch=={importlib.metadata.version('torch').partition('+')[0]}")
    installed = install(
        f"git+{ROOT.as_uri()}",
        tmp_path / "site",
        f"--build-constraint={constraints}",
        PATH="/usr/bin",
        CUDACXX=toolchains.require_nvcc(),
        DSA_KERNELS_PLATFORM="cuda",  # That torch may be one for the CPU alone.
        TORCH_CUDA_ARCH_LIST="12.1+PTX",
    )
    require_sound(installed, "sm121")


def test_a_git_url_builds_the_cpu_backend_under_a_cuda_torch_without_nvcc(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("nvcc", "hipcc"):
            (programs / program.name).symlink_to(program)
    installed = install(
        f"git+{ROOT.as_uri()}",
        tmp_path / "site",
        "--no-build-isolation",
        torch=TORCHES[-1],
        PATH=search_path(Path(sys.executable).parent, programs),
        CUDA_HOME=tmp_path,
    )
    installed.require_working("cpu", [])


def test_leftovers_in_a_checkout_stay_out_of_its_wheel(tmp_path):
    checkout = tmp_path / "checkout"
    copy_sources(checkout)
    # What is packed does not depend on what is compiled, so this compiles nothing.
    (checkout / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.24)\nproject(empty NONE)\ninstall(CODE "")\n'
    )

    def packed():
        setup = [sys.executable, "setup.py", "bdist_wheel"]
        output(run(*setup, cwd=checkout, DSA_KERNELS_PLATFORM="cpu"))
        with zipfile.ZipFile(*(checkout / "dist").iterdir()) as wheel:
            return set(wheel.namelist())

    deleted = checkout / "python/dsa_kernels/_deleted.py"
    deleted.touch()
    before = packed()
    deleted.unlink()
    (checkout / "python/dsa_kernels/libcommon_ops_rocm.so").touch()
    with (checkout / "python/dsa_kernels.egg-info/SOURCES.txt").open("a") as listing:
        listing.write("\npython/dsa_kernels/libcommon_ops_rocm.so\n")
    assert before ^ packed() == {"dsa_kernels/_deleted.py"}


@pytest.mark.parametrize("target", ["sm90", "gfx942", "gfx950"])
def test_release_wheels_are_named_for_their_target_and_need_only_torch(target):
    wheel = release_wheel(target)
    version = rf"{manifest.VERSION}\+{target}\.(cuda|hip)[\d.]+"
    assert re.fullmatch(rf"dsa_kernels-{version}-py3-none-manylinux_2_34_x86_64\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        [metadata] = (archive.read(name) for name in archive.namelist() if "METADATA" in name)
    assert re.findall(r"^Requires-Dist: ([^;\n]+)$", metadata.decode(), re.M) == ["torch>=2.10"]
