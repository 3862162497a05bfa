"""Finds the GPU compilers, where their installers put them."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

USUAL_CUDA = Path("/usr/local/cuda")
USUAL_ROCM = Path("/opt/rocm")


def find_nvcc() -> str | None:
    path = os.environ.get("PATH", "")
    home = os.environ.get("CUDA_HOME")
    folders = [f"{home}/bin", path] if home else [path, f"{USUAL_CUDA}/bin"]
    return shutil.which(os.environ.get("CUDACXX") or "nvcc", path=os.pathsep.join(folders))


def require_nvcc() -> str:
    return find_nvcc() or sys.exit("A CUDA build needs nvcc. Put it on PATH, or set CUDA_HOME.")


def cuda_version() -> str:
    banner = subprocess.check_output([require_nvcc(), "--version"], text=True)
    return str(re.findall(r"release (\d+\.\d+)", banner)[0])


def nvcc_targets() -> list[str]:
    listing = subprocess.check_output([require_nvcc(), "--list-gpu-code"], text=True)
    return listing.replace("_", "").split()


@dataclass(frozen=True)
class Rocm:
    root: Path
    # The clang behind hipcc. hipcc itself would link a HIP runtime, which must be left to torch.
    compiler: Path

    @property
    def hip_version(self) -> str:
        header = (self.root / "include/hip/hip_version.h").read_text()
        return ".".join(re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR) (\d+)", header))

    @property
    def device_libraries(self) -> Path | None:
        """None where they lie in the compiler's own resource folder."""
        return first_existing(self.root / "amdgcn/bitcode", self.root / "lib/llvm/amdgcn/bitcode")


def first_existing(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def rocm_at(root: Path) -> Rocm | None:
    folders = [root / "lib/llvm/bin", root / "llvm/bin"]
    if chosen := os.environ.get("HIP_CLANG_PATH"):
        folders = [Path(chosen)]
    names = ("clang++", "amdclang++")
    compiler = first_existing(*(folder / name for folder in folders for name in names))
    has_headers = (root / "include/hip/hip_runtime.h").exists()
    return Rocm(root, compiler) if compiler and has_headers else None


def find_rocm() -> Rocm | None:
    for variable in ("ROCM_PATH", "ROCM_HOME"):
        if chosen := os.environ.get(variable):
            return rocm_at(Path(chosen).absolute()) or sys.exit(
                f"{variable} is {chosen!r}, which lacks include/hip/hip_runtime.h or "
                "llvm/bin/clang++"
            )
    # The rocm-sdk wheels come first: a torch installed beside them runs on them.
    packages = map(importlib.util.find_spec, ("_rocm_sdk_devel", "_rocm_sdk_core"))
    roots = [Path(package.origin).parent for package in packages if package and package.origin]
    if hipcc := shutil.which("hipcc"):
        roots.append(Path(hipcc).resolve().parent.parent)
    return next(filter(None, map(rocm_at, [*roots, USUAL_ROCM])), None)
