"""Measures one contender by the run's method, and makes the peers compile beforehand."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

from benchmarks import layer
from benchmarks.results import OURS, Result
from dsa_kernels._bench import measure as core
from dsa_kernels._bench.case import Call, Case, Workload

Entry = tuple[Case, str]


def compile_side_by_side(entries: Iterable[Entry], device: str) -> dict[Entry, str]:
    """Runs each peer once on a tiny case. Returns why any failed, by `(case.smallest(), name)`."""

    def attempt(entry: Entry) -> str:
        return core.warm_up(*entry, device)

    wanted = dict.fromkeys(
        (case.smallest(), name)
        for case, name in entries
        if name not in (*OURS, "torch") and isinstance(core.load(case.contenders[name]), ModuleType)
    )
    with ThreadPoolExecutor(max(1, len(wanted))) as pool:
        started = {entry: pool.submit(attempt, entry) for entry in wanted if entry[1] != "memory"}
        # Triton compiles the memory bounds inside this process, so they take turns.
        errors = {entry: attempt(entry) for entry in wanted if entry not in started}
        errors |= {entry: future.result() for entry, future in started.items()}
    # No peer promises that its loader is thread-safe, so each failure gets a second try alone.
    return {entry: why for entry, error in errors.items() if error and (why := attempt(entry))}


def measure(case: Case, name: str, workload: Workload, device: str, method: str = "loop") -> Result:
    def in_a_layer(calls: Sequence[Call]) -> float:
        return layer.layer_time(calls[0], workload.producer())

    loops = method == "loop" or case.always_loops
    measured = core.measure(case, name, workload, device, None if loops else in_a_layer)
    return Result(case.set, case.name, name, *measured)
