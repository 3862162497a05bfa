"""Every way to install works outside the checkout, under the oldest torch and the newest."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from build_scripts import audit, code_objects, manifest, toolchains
from helpers import ROOT
from helpers.wheels.installs import CPU_TESTS, install, output, release_wheel, run

OPS = re.findall(r"^DSA_OP\(\s*(\w+)", (ROOT / "csrc/ops/schemas.def").read_text(), re.MULTILINE)

DESCRIBE = """
import json, sys, torch, dsa_kernels
from dsa_kernels._runtime import library
from dsa_kernels.integrations.sglang.namespace import NAMES

for namespace, names in (("dsa_kernels", sys.argv[1:]), ("sgl_kernel", NAMES)):
    for name in names:
        for key in ("CPU", "CUDA"):
            assert torch.library.get_kernel(f"{namespace}::{name}", key)
scores = torch.randn(4, 20000)
assert torch.equal(dsa_kernels.topk(scores, 2048), dsa_kernels.reference.topk(scores, 2048))
print(json.dumps([str(library.path), library.op_names, library.platform, library.targets]))
"""


def python_of(age):
    return ROOT / "build" / f"torch-{age}" / "bin" / "python"


def torch_version(python):
    return output(run(python, "-c", "import importlib.metadata as m; print(m.version('torch'))"))


def assert_works(installed, platform, targets):
    described = json.loads(output(installed.run("-c", DESCRIBE, *OPS)))
    assert described == [str(installed.library), OPS, platform, targets]
    assert (installed.folder / "dsa_kernels" / "py.typed").exists()


def test_the_oldest_torch_is_the_one_that_we_name():
    assert torch_version(python_of("oldest")).startswith("2.10.")


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_one_wheel_passes_the_cpu_tests_under_each_torch(tmp_path, age):
    installed = install(release_wheel("sm90"), tmp_path, python=python_of(age))
    assert_works(installed, "cuda", ["sm90"])
    output(
        installed.run(
            "-m", "pytest", *CPU_TESTS, ROOT / "tests/integrations/sglang/test_upstream.py"
        )
    )


def test_the_sdist_compiles_with_the_oldest_torch_cmake_and_gcc(tmp_path):
    python = python_of("oldest")
    path = f"{python.parent}:{os.environ['PATH']}"
    rules = (ROOT / "CMakeLists.txt").read_text()
    [cmake] = re.findall(r"cmake_minimum_required\(VERSION (\S+)\)", rules)
    [gcc] = re.findall(r"needs GCC (\d+) or later", rules)
    assert output(run("cmake", "--version", PATH=path)).startswith(f"cmake version {cmake}.")

    output(run(sys.executable, "setup.py", "sdist", "-d", tmp_path))
    [sdist] = tmp_path.glob("*.tar.gz")
    installed = install(
        sdist,
        tmp_path / "site",
        "--no-build-isolation",
        python=python,
        PATH=path,
        CXX=f"g++-{gcc}",
        TORCH_CUDA_ARCH_LIST="8.0;10.0;12.1+PTX",
    )
    built = ["sm80", "sm100", "sm121"]
    assert_works(installed, "cuda", built)
    assert list(audit.faults(code_objects.read(installed.library), built)) == []
    output(installed.run("-m", "pytest", *CPU_TESTS))


def test_a_git_url_builds_in_isolation_with_nvcc_and_the_systems_cmake(tmp_path):
    python = python_of("newest")
    constraints = tmp_path / "constraints.txt"  # So that pip downloads no third torch.
    constraints.write_text(f"torch=={torch_version(python)}")
    installed = install(
        f"git+{ROOT.as_uri()}",
        tmp_path / "site",
        f"--build-constraint={constraints}",
        python=python,
        PATH="/usr/bin",
        CUDACXX=toolchains.require_nvcc(),
    )
    assert_works(installed, "cuda", ["sm90"])


def test_a_git_url_builds_the_cpu_backend_without_nvcc(tmp_path):
    python = python_of("newest")
    programs = tmp_path / "bin"
    programs.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("nvcc", "hipcc"):
            (programs / program.name).symlink_to(program)
    installed = install(
        f"git+{ROOT.as_uri()}",
        tmp_path / "site",
        "--no-build-isolation",
        python=python,
        PATH=f"{python.parent}:{programs}",
        CUDA_HOME=tmp_path,
    )
    assert_works(installed, "cpu", [])


def test_leftovers_in_a_checkout_stay_out_of_its_wheel(tmp_path):
    checkout = tmp_path / "checkout"
    generated = shutil.ignore_patterns(".*", "__pycache__", "build", "dist")
    shutil.copytree(ROOT, checkout, ignore=generated)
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
