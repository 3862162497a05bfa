"""Chooses the platform and its GPU targets, and makes the only `setup()` call."""

import os
import re
import shutil
import sys
import warnings
from pathlib import Path

import torch
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel

from build_scripts import manifest

PLATFORMS = ("cuda", "rocm", "cpu")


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
    nvcc, hipcc = shutil.which("nvcc"), shutil.which("hipcc")
    if nvcc and hipcc:
        sys.exit("Found both nvcc and hipcc; set DSA_KERNELS_PLATFORM to cuda or rocm")
    if nvcc or hipcc:
        return "cuda" if nvcc else "rocm"
    warnings.warn("Found neither nvcc nor hipcc: building the CPU backend only", stacklevel=1)
    return "cpu"


def cuda_targets() -> list[str]:
    entries = re.split(r"[;\s]+", os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip() or "9.0")
    return ["sm" + re.sub(r"\.|a?(\+PTX)?$", "", entry) for entry in entries]


def cmake_arguments(platform: str, targets: list[str]) -> list[str]:
    return [
        f"-DDSA_PLATFORM={platform}",
        f"-DDSA_TARGETS={';'.join(targets)}",
        f"-DDSA_TORCH_DIR={Path(torch.__file__).parent}",
        f"-DDSA_PYTHON={sys.executable}",
    ]


class AnyPythonWheel(bdist_wheel):
    """The library uses torch's stable ABI and none of Python's, so only the machine is tagged."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def run_setup(platform: str) -> None:
    targets = cuda_targets() if platform == "cuda" else []
    setup(
        version=manifest.VERSION,
        cmake_source_dir=".",
        cmake_args=cmake_arguments(platform, targets),
        cmdclass={"bdist_wheel": AnyPythonWheel},
        options={"build": {"build_base": f"build/{platform}"}},
    )
