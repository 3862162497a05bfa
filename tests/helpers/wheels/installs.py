"""Installs the project as a user would, and runs Python on the result outside the checkout."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from helpers import ROOT

HERE = Path(__file__).resolve().parent
# pytest's arguments for a pass over every op on the CPU backend.
CPU_TESTS = [
    "-qm",
    "not gpu and not emulator and not exhaustive",
    *(
        str(file)
        for pattern in (
            "topk/test_topk_arguments.py",
            "topk/test_topk_mappings.py",
            "indexer/test_indexer_arguments.py",
            "indexer/test_indexer_cpu.py",
            "metadata_copy/test_*.py",
            "rotary/test_*.py",
            "api/test_records.py",
            "api/test_refusals.py",
            "api/test_compiled_views.py",
        )
        for file in sorted((ROOT / "tests").glob(pattern))
    ),
]
BUILD_SETTINGS = ("DSA_KERNELS_PLATFORM", "TORCH_CUDA_ARCH_LIST", "AMDGPU_TARGET", "PYTHONPATH")


def run(*command, cwd=ROOT, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in BUILD_SETTINGS}
    environment |= {name: str(value) for name, value in settings.items()}
    return subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)


def output(finished):
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


def copy_sources(destination):
    """Enough of the project to build and test an edited copy."""
    bytecode = shutil.ignore_patterns("__pycache__")  # Another process may be writing it.
    for folder in ("benchmarks", "build_scripts", "csrc", "tests"):
        shutil.copytree(ROOT / folder, destination / folder, ignore=bytecode)
    for file in ("CMakeLists.txt", "pyproject.toml"):
        shutil.copy(ROOT / file, destination)


def release_wheel(target):
    [wheel] = (ROOT / "dist").glob(f"dsa_kernels-*+{target}.*.whl")
    return wheel


@dataclass(frozen=True)
class Install:
    python: Path
    folder: Path

    @property
    def library(self):
        [library] = self.folder.rglob("*.so")
        return library

    def run(self, *arguments, **settings):
        return run(self.python, *arguments, cwd=self.folder, PYTHONPATH=self.folder, **settings)


def install(source, folder, *pip_options, python=sys.executable, **settings):
    pip = [python, "-m", "pip", "install", "--no-deps", "--target", folder, *pip_options]
    output(run(*pip, source, **settings))
    return Install(python, folder)
