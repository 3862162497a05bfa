"""The hardware and versions that a run's times belong to."""

import contextlib
import datetime
import importlib.metadata
import platform
from pathlib import Path

import torch

from dsa_kernels import _runtime

DISTRIBUTIONS = [
    "dsa-kernels",
    "sglang",
    "sglang-kernel",
    "sgl-deep-gemm",
    "vllm",
    "flashinfer-python",
    "triton",
]


def _cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def describe(device: str) -> dict[str, str]:
    versions = {}
    for name in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else _cpu_name(),
        "threads": str(torch.get_num_threads()),
        "date": datetime.date.today().isoformat(),
        "build": " ".join([_runtime.library.platform, *_runtime.library.targets]),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **versions,
    }
