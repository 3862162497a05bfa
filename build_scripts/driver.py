"""Chooses the platform, and makes the only `setup()` call."""

import os
import shutil
import sys
import warnings
from pathlib import Path

import torch
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel

from build_scripts import manifest, targets, toolchains

PLATFORMS = ("cuda", "rocm", "cpu")
SANITIZE = os.environ.get("DSA_KERNELS_SANITIZE") == "1"


def detect_platform() -> str:
    """Visible GPUs never matter: wheels are often built on machines that have none."""
    if chosen := os.environ.get("DSA_KERNELS_PLATFORM"):
        if chosen not in PLATFORMS:
            sys.exit(f"DSA_KERNELS_PLATFORM is {chosen!r}; expected one of {', '.join(PLATFORMS)}")
        return chosen
    if torch.version.hip:
        return "rocm"
    if not torch.version.cuda:
        return "cpu"
    # An isolated build gets PyPI's CUDA torch even on an AMD machine, so the compilers decide.
    nvcc, rocm = toolchains.find_nvcc(), toolchains.find_rocm()
    if nvcc and rocm:
        sys.exit("Found both nvcc and ROCm; set DSA_KERNELS_PLATFORM to cuda or rocm")
    if nvcc or rocm:
        return "cuda" if nvcc else "rocm"
    warnings.warn("Found neither nvcc nor ROCm: building the CPU backend only", stacklevel=1)
    return "cpu"


def cuda_settings() -> dict[str, object]:
    return {
        "DSA_TARGETS": ";".join(targets.cuda_targets()),
        "CMAKE_CUDA_COMPILER": toolchains.require_nvcc(),
    }


def rocm_settings() -> dict[str, object]:
    names = targets.rocm_targets()
    rocm = toolchains.find_rocm() or sys.exit(
        "A ROCm build needs ROCm's compiler and HIP headers. Set ROCM_PATH, or put hipcc on PATH. "
        "Without ROCm, build_scripts/install_rocm_fallback.sh installs a toolchain."
    )
    return {
        "DSA_TARGETS": ";".join(names),
        "CMAKE_CXX_COMPILER": rocm.compiler,
        "DSA_ROCM_ROOT": rocm.root,
        "DSA_ROCM_DEVICE_LIBRARIES": rocm.device_libraries or "",
    }


def cmake_arguments(platform: str) -> list[str]:
    settings: dict[str, object] = {
        "DSA_PLATFORM": platform,
        "DSA_TORCH_DIR": Path(torch.__file__).parent,
        "DSA_PYTHON": sys.executable,
        "DSA_SANITIZE": SANITIZE,
    }
    if platform == "cuda":
        settings |= cuda_settings()
    if platform == "rocm":
        settings |= rocm_settings()
    return [f"-D{name}={value}" for name, value in settings.items()]


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The library uses torch's stable ABI and none of Python's, so only the machine counts."""
        return "py3", "none", super().get_tag()[2]

    def run(self) -> None:
        # setuptools packs whatever an earlier build left here, deleted modules included.
        shutil.rmtree(self.get_finalized_command("build").build_base, ignore_errors=True)
        super().run()


def run_setup(platform: str) -> None:
    setup(
        version=manifest.VERSION,
        cmake_source_dir=".",
        cmake_args=cmake_arguments(platform),
        cmdclass={"bdist_wheel": Wheel},
        options={"build": {"build_base": f"build/{platform}"}},
    )
