"""What a bug report needs: `python -m dsa_kernels info`."""

import importlib.util
import os
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from dsa_kernels._runtime import faults, library
from dsa_kernels.integrations.route import Route, by_reason
from dsa_kernels.integrations.server import Server
from dsa_kernels.integrations.sglang import plugin as sglang_plugin
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.vllm import plugin as vllm_plugin

_SERVERS = (sglang_plugin.SERVER, vllm_plugin.SERVER)
_WRONG_VALUES = {
    "raise": "raised by the next call, and in a server only counted (DSA_KERNELS_CHECK is not set)",
    "wait": "raised by their own call, which waits, in a server too (DSA_KERNELS_CHECK=1)",
    "count": "counted and logged once, and never raised (DSA_KERNELS_CHECK=0)",
}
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


def _gpu(index: int) -> str:
    name = f"{index}: {torch.cuda.get_device_name(index)}"
    try:
        return f"{name}, {_budget(library.device_shared_bytes(index))}"
    except RuntimeError as error:
        return f"{name}, unusable ({error})"


def _mapped_gpu_runtimes() -> list[str]:
    return sorted(set(_GPU_RUNTIME.findall(Path("/proc/self/maps").read_text())))


def _why_it_will_not_use_us(server: Server, source: Source) -> str | None:
    """Follows the server's loader without importing the server, which may be what is broken."""
    if reason := server.why_it_loads_no_plugins(source):
        return reason
    entry_points = metadata.entry_points(group=server.entry_group)
    names = {each.name for each in entry_points if each.module == type(server).__module__}
    if not names:
        return "our entry point is not installed"
    allowlist = os.environ.get(server.allowlist)
    if allowlist is not None and not any(server.allows(name, allowlist) for name in names):
        return f"{server.allowlist} does not list {min(names)}"
    return server.why_off()


def _why_a_gpu_refuses(route: Route) -> str | None:
    gpus = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    return next(filter(None, map(route.why_left_on, gpus)), None)


def _server(server: Server) -> list[str]:
    """The model's configuration and the self-check's result are known only when it runs."""
    version = _version(server.package)
    if version is None or importlib.util.find_spec(server.package) is None:
        return ["not installed"]
    source = Source.installed(server.package)
    if reason := _why_it_will_not_use_us(server, source):
        return [f"{version} will not use dsa-kernels: {reason}"]
    refused = {
        name: why for name, each in server.routes.items() if (why := _why_a_gpu_refuses(each))
    }
    if len(refused) == len(server.routes):
        return [f"{version} will not use dsa-kernels: this wheel cannot run on the GPUs above"]
    left = server.left(source) | refused
    if left.keys() >= server.routes.keys():
        return [f"{version} will not use dsa-kernels", *by_reason(left)]
    lines = [f"but not {line}" for line in by_reason(left)]
    if not torch.cuda.device_count():
        lines.append("if the wheel suits its GPU: none is visible here")
    return [f"{version} will use dsa-kernels", *lines]


def report() -> str:
    upstream = _version("sglang-kernel") or _version("sgl-kernel")
    facts: dict[str, list[str]] = {
        "dsa-kernels": [_version("dsa-kernels") or "not installed", str(library.path)],
        "platform": [library.platform],
        "targets": [
            f"{name}, {_budget(library.target_shared_bytes(name))}" for name in library.targets
        ],
        "Python": [f"{platform.python_version()} on {platform.platform()}"],
        "torch": [_torch()],
        "GPUs": [_gpu(index) for index in range(torch.cuda.device_count())],
        "GPU runtimes": _mapped_gpu_runtimes(),
        "sglang-kernel": [upstream or "not installed"],
        **{server.name: _server(server) for server in _SERVERS},
        "wrong values": [_WRONG_VALUES[faults.current_mode()]],
    }
    return "\n".join(
        f"{label if index == 0 else '':<15}{value}"
        for label, values in facts.items()
        for index, value in enumerate(values or ["none"])
    )
