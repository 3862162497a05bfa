"""Checks and times one contender on one case, and makes the peers compile beforehand."""

import functools
import importlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import torch

from benchmarks import layer
from benchmarks.results import OURS, Result
from dsa_kernels._bench import timing
from dsa_kernels._bench.case import Case, Refused, Workload

Entry = tuple[Case, str]


def explain(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


@functools.cache
def load(module: str) -> ModuleType | Exception:
    try:
        return importlib.import_module(module)
    except Exception as error:  # A peer built for another torch or GPU fails in any way.
        return error


def compile_side_by_side(entries: Iterable[Entry], device: str) -> dict[Entry, str]:
    """Runs each peer once on a tiny case. Returns why any failed, by `(case.smallest(), name)`."""

    def attempt(entry: Entry) -> str:
        case, name = entry
        contender = case.contenders[name]
        try:
            contender.bind(load(contender.module), case.workload(device))()
        except Refused:
            pass
        except Exception as error:
            return explain(error)
        return ""

    wanted = dict.fromkeys(
        (case.smallest(), name)
        for case, name in entries
        if name not in (*OURS, "torch")
        and isinstance(load(case.contenders[name].module), ModuleType)
    )
    with ThreadPoolExecutor(max(1, len(wanted))) as pool:
        started = {entry: pool.submit(attempt, entry) for entry in wanted if entry[1] != "memory"}
        # Triton compiles the memory bounds inside this process, so they take turns.
        errors = {entry: attempt(entry) for entry in wanted if entry not in started}
        errors |= {entry: future.result() for entry, future in started.items()}
    # No peer promises that its loader is thread-safe, so each failure gets a second try alone.
    return {entry: why for entry, error in errors.items() if error and (why := attempt(entry))}


def measure(case: Case, name: str, workload: Workload, device: str, method: str = "loop") -> Result:
    """Raises only when the process can no longer be trusted with the GPU."""
    result = functools.partial(Result, case.set, case.name, name)
    contender = case.contenders[name]
    module = load(contender.module)
    if isinstance(module, Exception):
        return result("absent", note=explain(module))

    synchronize = torch.get_device_module(device).synchronize
    with contender.context():
        try:
            workload.reset()
            calls = [contender.bind(module, copy) for copy in workload.copies()]
            synchronize()  # SGLang may read its plan before it waits for the preceding kernel.
            output = calls[0]()
            right = name == "memory" or workload.is_right(output, bit_for_bit=name in OURS)
        except Refused as refusal:
            return result("refused", note=str(refusal))
        except Exception as error:
            synchronize()  # Raises again if the fault has spoilt the context.
            return result("failed", note=explain(error))

        if device == "cpu":
            us, host_us = timing.cpu_time(calls), None
        else:
            if method == "loop" or case.always_loops:
                us = timing.loop_time(calls, case.calls, case.cold)
            else:
                us = layer.layer_time(calls[0], workload.producer())
            host_us = timing.host_time(calls[0]) if case.times_host and name != "memory" else None

    if right and name in OURS and case.idempotent:
        # Back-to-back launches overlap, which can show a race that a single call hides.
        right = workload.is_right(output, bit_for_bit=True)
    times = round(us, 3), host_us and round(host_us, 3)
    if right and (padding := contender.padding(workload)):
        return result("padded", *times, note=padding)
    return result("ok" if right else "wrong", *times)
