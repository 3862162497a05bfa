"""What a bug report needs: `python -m dsa_kernels info`."""

import platform
import re
from pathlib import Path

import torch

from dsa_kernels import _check
from dsa_kernels._native import library

_GPU_RUNTIME = re.compile(r"/.*/lib(?:cuda|cudart|amdhip64|hsa-runtime64)[.-].*")


def _gpus() -> list[str]:
    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def _mapped_gpu_runtimes() -> list[str]:
    return sorted(set(_GPU_RUNTIME.findall(Path("/proc/self/maps").read_text())))


def report() -> str:
    facts: dict[str, list[str]] = {
        "library": [str(library.path)],
        "platform": [library.platform],
        "targets": library.targets,
        "python": [f"{platform.python_version()} on {platform.platform()}"],
        "torch": [torch.__version__],
        "GPUs": _gpus(),
        "GPU runtimes": _mapped_gpu_runtimes(),
        "value checks": ["on" if _check.ENABLED else "off"],
    }
    return "\n".join(
        f"{label if index == 0 else '':<14}{value}"
        for label, values in facts.items()
        for index, value in enumerate(values or ["none"])
    )
