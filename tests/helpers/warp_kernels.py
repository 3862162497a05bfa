"""Builds a file of kernels from tests/platform/ for a backend, and runs them."""

import ctypes
import subprocess

import pytest
import torch

from build_scripts import generate, toolchains
from helpers import ROOT


def compiler_for(backend):
    if backend.lanes:
        macros = ["-DDSA_PLATFORM_EMULATOR=1", f"-DDSA_EMULATOR_LANES={backend.lanes}"]
        return ["g++", *macros, "-fPIC", ROOT / "csrc/platform/emulator/fibres.cc", "-xc++"]
    if not torch.version.cuda or not (nvcc := toolchains.find_nvcc()):
        pytest.skip("needs an NVIDIA GPU and nvcc")
    return [nvcc, "-DDSA_PLATFORM_CUDA=1", "-arch=native", "-Xcompiler=-fPIC"]


def build(source, backend, folder):
    """Returns a function that runs one of its kernels, and returns what that leaves in `out`."""
    generate.generate(folder, "emulator", [])  # For the table of targets.
    path = folder / "kernels.so"
    options = ["-std=c++20", "-shared", f"-I{ROOT}/csrc", f"-I{folder}", "-o", path]
    subprocess.run([*compiler_for(backend), ROOT / "tests/platform" / source, *options], check=True)
    library = ctypes.CDLL(str(path))

    def run(kernel, given, out):
        tensors = [each.to(backend.device, copy=True) for each in (given, out)]
        assert library[kernel](*(ctypes.c_void_p(each.data_ptr()) for each in tensors)) == 0
        return tensors[1].cpu()

    return run
