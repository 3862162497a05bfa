"""What a bug report needs: `python -m dsa_kernels info`."""

import importlib.util
import os
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from dsa_kernels import _check, sglang_plugin
from dsa_kernels._loader import library

_GPU_RUNTIME = re.compile(r"/.*/lib(?:cuda|cudart|amdhip64|hsa-runtime64)[.-].*")


def _version(distribution: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=distribution)), None)


def _budget(shared_bytes: int) -> str:
    return f"{shared_bytes // 1024} KiB of shared memory for top-k"


def _torch() -> str:
    if torch.version.hip:
        return f"{torch.__version__}, for HIP {torch.version.hip}"
    if torch.version.cuda:
        return f"{torch.__version__}, for CUDA {torch.version.cuda}"
    return f"{torch.__version__}, for the CPU only"


def _gpu(index: int) -> tuple[str, bool]:
    """Its description, and whether this wheel can run on it."""
    name = f"{index}: {torch.cuda.get_device_name(index)}"
    try:
        return f"{name}, {_budget(library.device_shared_bytes(index))}", True
    except RuntimeError as error:
        return f"{name}, unusable ({error})", False


def _mapped_gpu_runtimes() -> list[str]:
    return sorted(set(_GPU_RUNTIME.findall(Path("/proc/self/maps").read_text())))


def _why_sglang_will_not_use_us(can_use_gpus: bool) -> str | None:
    """Follows SGLang's loader without importing SGLang, which may be what is broken."""
    spec = importlib.util.find_spec("sglang")
    folders = (spec and spec.submodule_search_locations) or []
    if not any(Path(folder, "srt", "plugins", "hook_registry.py").exists() for folder in folders):
        return "it has no plugin hook, which came in 0.5.11"
    entry_points = metadata.entry_points(group="sglang.srt.plugins")
    names = {each.name for each in entry_points if each.module == sglang_plugin.__name__}
    if not names:
        return "our entry point is not installed"
    try:
        if sglang_plugin.is_switched_off():
            return "DSA_KERNELS=off"
        library.require_recent_driver()
    except ValueError as error:
        return str(error).removeprefix("dsa_kernels: ")
    allowed = os.environ.get("SGLANG_PLUGINS")
    if allowed and names.isdisjoint(name.strip() for name in allowed.split(",")):
        return f"SGLANG_PLUGINS does not list {min(names)}"
    return None if can_use_gpus else "this wheel cannot run on the GPUs above"


def _sglang(can_use_gpus: bool) -> str:
    version = _version("sglang")
    if version is None:
        return "not installed"
    reason = _why_sglang_will_not_use_us(can_use_gpus)
    return (
        f"{version} will not use dsa-kernels: {reason}"
        if reason
        else f"{version} will use dsa-kernels"
    )


def report() -> str:
    gpus = [_gpu(index) for index in range(torch.cuda.device_count())]
    upstream = _version("sglang-kernel") or _version("sgl-kernel")
    facts: dict[str, list[str]] = {
        "dsa-kernels": [_version("dsa-kernels") or "not installed", str(library.path)],
        "platform": [library.platform],
        "targets": [
            f"{name}, {_budget(library.target_shared_bytes(name))}" for name in library.targets
        ],
        "Python": [f"{platform.python_version()} on {platform.platform()}"],
        "torch": [_torch()],
        "GPUs": [description for description, _ in gpus],
        "GPU runtimes": _mapped_gpu_runtimes(),
        "sglang-kernel": [upstream or "not installed"],
        "SGLang": [_sglang(all(is_usable for _, is_usable in gpus))],
        "value checks": ["on" if _check.ENABLED else "off (DSA_KERNELS_CHECK=1 turns them on)"],
    }
    return "\n".join(
        f"{label if index == 0 else '':<15}{value}"
        for label, values in facts.items()
        for index, value in enumerate(values or ["none"])
    )
