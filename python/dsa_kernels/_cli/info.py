"""What a bug report needs: `python -m dsa_kernels info`."""

import importlib.util
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

from dsa_kernels import _families
from dsa_kernels._runtime import faults, library, switches
from dsa_kernels.integrations.sglang import indexer_support
from dsa_kernels.integrations.sglang import plugin as sglang_plugin
from dsa_kernels.integrations.vllm import plugin as vllm_plugin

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


class _Server(NamedTuple):
    package: str
    entry_group: str
    plugin: ModuleType
    families: tuple[str, ...]
    allowlist: str

    def allowed(self) -> list[str] | None:
        """vLLM strips no name, and takes an empty list to allow nothing."""
        names = os.environ.get(self.allowlist)
        if self.package == "vllm":
            return None if names is None else names.split(",")
        return [name.strip() for name in names.split(",")] if names else None


_SGLANG = _Server(
    "sglang", "sglang.srt.plugins", sglang_plugin, (*_families.FAMILIES,), "SGLANG_PLUGINS"
)
_VLLM = _Server("vllm", "vllm.general_plugins", vllm_plugin, ("topk",), "VLLM_PLUGINS")


def _sglang_loads_plugins() -> bool:
    spec = importlib.util.find_spec("sglang")
    folders = (spec and spec.submodule_search_locations) or []
    return any(Path(folder, "srt", "plugins", "hook_registry.py").exists() for folder in folders)


def _why_it_will_not_use_us(server: _Server, can_use_gpus: bool) -> str | None:
    """Follows the server's loader without importing the server, which may be what is broken."""
    if server is _SGLANG and not _sglang_loads_plugins():
        return "it has no plugin hook, which came in 0.5.11"
    entry_points = metadata.entry_points(group=server.entry_group)
    names = {each.name for each in entry_points if each.module == server.plugin.__name__}
    if not names:
        return "our entry point is not installed"
    try:
        off = _families.switched_off()
        if all(family in off for family in server.families):
            return ", ".join(dict.fromkeys(off[family] for family in server.families))
        switches.log_seconds()
        library.require_recent_driver()
    except ValueError as error:
        return str(error).removeprefix("dsa_kernels: ")
    allowed = server.allowed()
    if allowed is not None and names.isdisjoint(allowed):
        return f"{server.allowlist} does not list {min(names)}"
    return None if can_use_gpus else "this wheel cannot run on the GPUs above"


def _why_sglang_keeps_its_scoring(release: str) -> str | None:
    """What no switch can change. The model's configuration is known only when it runs."""
    if release not in indexer_support.RELEASES:
        return f"it needs SGLang {' or '.join(indexer_support.RELEASES)}"
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    if any(torch.version.hip or capability != (9, 0) for capability in capabilities):
        return "it needs an sm90 GPU"
    return None


def _server(server: _Server, can_use_gpus: bool) -> list[str]:
    version = _version(server.package)
    if version is None:
        return ["not installed"]
    if reason := _why_it_will_not_use_us(server, can_use_gpus):
        return [f"{version} will not use dsa-kernels: {reason}"]
    off = _families.switched_off()
    if server is _SGLANG and (obstacle := _why_sglang_keeps_its_scoring(version)):
        off["indexer"] = obstacle
    exceptions = [f"but not {family}: {off[family]}" for family in server.families if family in off]
    if not torch.cuda.device_count():
        exceptions.append("if the wheel suits its GPU: none is visible here")
    return [f"{version} will use dsa-kernels", *exceptions]


def report() -> str:
    gpus = [_gpu(index) for index in range(torch.cuda.device_count())]
    can_use_gpus = all(is_usable for _, is_usable in gpus)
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
        "SGLang": _server(_SGLANG, can_use_gpus),
        "vLLM": _server(_VLLM, can_use_gpus),
        "wrong values": [faults.current_mode()],
    }
    return "\n".join(
        f"{label if index == 0 else '':<15}{value}"
        for label, values in facts.items()
        for index, value in enumerate(values or ["none"])
    )
