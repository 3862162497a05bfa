"""Installs the project as a user would, and runs Python on the result outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from dsa_kernels import _runtime
from dsa_kernels._families import FAMILIES
from helpers import ROOT

HERE = Path(__file__).resolve().parent
PACKAGE = ROOT / "python/dsa_kernels"
TESTS = ROOT / "tests"
TORCHES = re.findall(r"(?m)^[\d.]+", (TESTS / "wheels/torches.txt").read_text())

# pytest's arguments for what depends on the compiler: every family's tests, on the CPU backend.
CPU_TESTS = [
    "-qm",
    "not gpu and not emulator and not exhaustive and not long",
    *(TESTS / "api" / name for name in ("test_records.py", "test_refusals.py")),
    *(TESTS / family for family in FAMILIES),
]
# Lets a compiler cache know a source in a temporary copy of the checkout.
IN_A_COPY = {"CCACHE_BASEDIR": tempfile.gettempdir()}
BUILD_SETTINGS = ("DSA_KERNELS_PLATFORM", "TORCH_CUDA_ARCH_LIST", "AMDGPU_TARGET", "PYTHONPATH")

DESCRIBE = """
import json, torch
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import Trial
from dsa_kernels._runtime import library

for name in library.op_names:
    for key in ("CPU", "CUDA"):
        assert torch.library.get_kernel(f"dsa_kernels::{name}", key)
for family in FAMILIES.values():
    for sample in family.samples.forms(5):
        Trial(sample).run("cpu")
found = [library.op_names, library.platform, library.targets]
print(json.dumps([str(library.path), *found, torch.__version__.partition("+")[0]]))
"""


def run(*command, cwd=ROOT, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in BUILD_SETTINGS}
    environment |= {name: str(value) for name, value in settings.items()}
    return subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)


def output(finished):
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


def copy_sources(destination):
    """The checkout without what builds and tests leave in it, which another may be writing."""
    generated = (".*", "__pycache__", "*.egg-info", "*.so", "build", "dist")
    ignore = shutil.ignore_patterns(*generated)
    shutil.copytree(ROOT, destination, ignore=ignore, dirs_exist_ok=True)


def release_wheel(target):
    [wheel] = (ROOT / "dist").glob(f"dsa_kernels-*+{target}.*.whl")
    return wheel


def torch_folder(release):
    """On the search path, it takes the place of this interpreter's own torch."""
    return ROOT / "build" / f"torch-{release}"


def fake_nvidia_driver(cuda_version, folder):
    """Returns a folder for LD_LIBRARY_PATH. The driver there only tells its version."""
    source = folder / "driver.c"
    source.write_text(f"int cuDriverGetVersion(int* v) {{ *v = {cuda_version}; return 0; }}")
    output(run("cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"))
    return folder


def search_path(*folders):
    return os.pathsep.join(map(str, folders))


@dataclass(frozen=True)
class Install:
    folder: Path
    torch: str | None = None  # One of TORCHES, or None for this interpreter's.

    @property
    def library(self):
        [library] = self.folder.rglob("*.so")
        return library

    def run(self, *arguments, **settings):
        path = search_path(self.folder, *([torch_folder(self.torch)] if self.torch else []))
        return run(sys.executable, *arguments, cwd=self.folder, PYTHONPATH=path, **settings)

    def require_working(self, platform, targets, **settings):
        """It is the copy that loads, has every file and op, and passes every family's samples."""
        *described, torch = json.loads(output(self.run("-c", DESCRIBE, **settings)))
        assert described == [str(self.library), _runtime.library.op_names, platform, targets]
        assert self.torch in (None, torch)
        sources = [path for path in PACKAGE.rglob("*.*") if path.suffix not in (".pyc", ".so")]
        packed = self.folder / PACKAGE.name
        assert [each for each in sources if not (packed / each.relative_to(PACKAGE)).exists()] == []


def install(source, folder, *pip_options, torch=None, path=(), **settings):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *pip_options]
    if folders := [*path, *([torch_folder(torch)] if torch else [])]:
        settings["PYTHONPATH"] = search_path(*folders)
    output(run(*pip, source, **IN_A_COPY, **settings))
    return Install(folder, torch)
