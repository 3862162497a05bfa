"""Checks one contender on one case, and then times it."""

import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import Literal, NamedTuple

import torch

from dsa_kernels._bench import timing
from dsa_kernels._bench.case import Call, Case, Contender, Refused, Workload
from dsa_kernels._runtime.self_check import explain
from dsa_kernels.integrations.sglang.namespace import upstream_kernels

# A padded contender was right, but had more work than ours.
Status = Literal["ok", "padded", "wrong", "refused", "absent", "failed", "crashed"]


class Measurement(NamedTuple):
    status: Status
    us: float | None = None
    host_us: float | None = None  # What an eager call costs the calling thread.
    note: str = ""


@functools.cache
def _import(name: str) -> ModuleType | Exception:
    try:
        return importlib.import_module(name)
    except Exception as error:  # A peer built for another torch or GPU fails in any way.
        return error


def load(contender: Contender) -> ModuleType | Exception:
    module = _import(contender.module)
    if isinstance(module, ModuleNotFoundError) and contender.older_module:
        return _import(contender.older_module)
    return module


def warm_up(case: Case, name: str, device: str) -> str:
    """Makes a peer compile what it needs for this case. Returns why it failed, if it did."""
    contender = case.contenders[name]
    if isinstance(module := load(contender), Exception):
        return ""  # `measure` reports it as absent.
    try:
        contender.bind(module, case.workload(device))()
    except Refused:
        pass
    except Exception as error:
        return explain(error)
    return ""


def measure(
    case: Case,
    name: str,
    workload: Workload,
    device: str,
    gpu_time: Callable[[Sequence[Call]], float] | None = None,
) -> Measurement:
    """A GPU is timed in a loop, by default. It raises only if the GPU can no longer be trusted."""
    contender = case.contenders[name]
    if isinstance(module := load(contender), Exception):
        return Measurement("absent", note=explain(module))

    synchronize = torch.get_device_module(device).synchronize
    # Importing this package has made `torch.ops.sgl_kernel` run our kernels.
    with contender.context(), nullcontext() if contender.is_ours else upstream_kernels():
        try:
            workload.reset()
            calls = [contender.bind(module, copy) for copy in workload.copies()]
            synchronize()  # SGLang may read its plan before it waits for the preceding kernel.
            output = calls[0]()
            right = contender.computes_nothing or workload.is_right(
                output, bit_for_bit=contender.is_ours
            )
        except Refused as refusal:
            return Measurement("refused", note=str(refusal))
        except Exception as error:
            synchronize()  # Raises again if the fault has spoilt the context.
            return Measurement("failed", note=explain(error))

        host_us = None
        if device == "cpu":
            us = timing.cpu_time(calls)
        else:
            us = gpu_time(calls) if gpu_time else timing.loop_time(calls, case.calls, case.cold)
            if case.times_host and not contender.computes_nothing:
                host_us = timing.host_time(calls[0])

    if right and contender.is_ours and case.idempotent:
        # Back-to-back launches overlap, which can show a race that a single call hides.
        right = workload.is_right(output, bit_for_bit=True)
    times = round(us, 3), host_us and round(host_us, 3)
    if right and (padding := contender.padding(workload)):
        return Measurement("padded", *times, note=padding)
    return Measurement("ok" if right else "wrong", *times)
