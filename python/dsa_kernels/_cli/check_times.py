"""The second half of `check`: our time beside that of each peer that is installed.

Each module of kernels runs in a process of its own. They all load and compile side by side, and are
then timed in turn.
"""

import importlib.util
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from dsa_kernels._bench.case import CPU_ELEMENTS, Case
from dsa_kernels._bench.measure import Measurement, measure, warm_up
from dsa_kernels._cli.check_results import HANG_SECONDS, use_device
from dsa_kernels._cli.worker import Lost, TimedOut, Worker
from dsa_kernels._families import FAMILIES


class Entry(NamedTuple):
    family: str
    case: Case
    contender: str


def _entries_by_module(families: Iterable[str], device: str) -> dict[str, list[Entry]]:
    entries: dict[str, list[Entry]] = {}
    for family in families:
        for case in FAMILIES[family].timed_cases:
            for name, contender in case.contenders.items():
                suits = device != "cpu" or not (contender.needs_gpu or case.elements > CPU_ELEMENTS)
                if suits and importlib.util.find_spec(contender.module.partition(".")[0]):
                    entries.setdefault(contender.module, []).append(Entry(family, case, name))
    return entries


def _warm_up(entries: list[Entry], device: str) -> list[str]:
    return [warm_up(case, name, torch.device(device).type) for _, case, name in entries]


def _measure(entry: Entry, device: str) -> Measurement:
    torch.manual_seed(0)  # Every contender gets the same input.
    kind = torch.device(device).type
    return measure(entry.case, entry.contender, entry.case.workload(kind), kind)


class _Module:
    """One module's entries, and the process that runs them."""

    def __init__(self, name: str, entries: list[Entry], device: str, peer_seconds: float) -> None:
        self.name, self.entries, self.device = name, entries, device
        self.seconds = HANG_SECONDS if name in ("dsa_kernels", "torch") else peer_seconds
        self.worker = Worker()
        self.results: dict[Entry, Measurement] = {}

    def _give_up(self, loss: Lost) -> None:
        is_slow_peer = isinstance(loss, TimedOut) and self.name != "dsa_kernels"
        hint = ". It may be compiling: --peer-seconds waits longer" if is_slow_peer else ""
        for entry in self.entries:
            self.results.setdefault(entry, Measurement("failed", note=f"{loss}{hint}"))

    def prepare(self) -> None:
        try:
            self.worker.call(HANG_SECONDS, use_device, self.device)  # Our start is not the peer's.
            errors = self.worker.call(self.seconds, _warm_up, self.entries, self.device)
        except Lost as loss:
            return self._give_up(loss)
        for entry, error in zip(self.entries, errors, strict=True):
            if error:
                self.results[entry] = Measurement("failed", note=error)

    def time(self) -> None:
        try:
            for entry in self.entries:
                if entry not in self.results:
                    self.results[entry] = self.worker.call(
                        self.seconds, _measure, entry, self.device
                    )
        except Lost as loss:
            self._give_up(loss)


def time_families(
    families: Iterable[str], device: str, peer_seconds: float, progress: Callable[[str], None]
) -> dict[Entry, Measurement]:
    entries = _entries_by_module(families, device)
    modules = [_Module(name, entries[name], device, peer_seconds) for name in entries]
    progress(f"{device}: loading {', '.join(entries)}")
    with ThreadPoolExecutor(len(modules)) as pool:
        try:
            [*pool.map(_Module.prepare, modules)]
            for module in modules:
                progress(f"{device}: timing {module.name}")
                module.time()
        finally:
            for module in modules:
                module.worker.close()
    return {entry: result for module in modules for entry, result in module.results.items()}
