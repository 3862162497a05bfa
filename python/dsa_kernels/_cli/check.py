"""`python -m dsa_kernels check`: proves the installed wheel on this machine, and times it.

Progress goes to the standard error stream, and the report to the standard output.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import torch

from dsa_kernels._bench.measure import Measurement
from dsa_kernels._cli import info
from dsa_kernels._cli.check_results import Verdict, check_family, ways_to_call
from dsa_kernels._cli.check_times import Entry, time_families
from dsa_kernels._cli.worker import Worker
from dsa_kernels._families import FAMILIES
from dsa_kernels._runtime import library

MOST_FAULTS_SHOWN = 5  # Of each family on each device.

Verdicts = Mapping[str, Verdict]
Times = Mapping[Entry, Measurement]


def _devices() -> dict[str, str]:
    """Each with its name."""
    count = 0 if library.platform == "cpu" else torch.cuda.device_count()
    gpus = {f"cuda:{index}": torch.cuda.get_device_name(index) for index in range(count)}
    return gpus or {"cpu": f"{torch.get_num_threads()} thread(s)"}


def _summary(verdict: Verdict) -> str:
    if verdict.unsupported:
        return f"not supported: {verdict.unsupported}"
    if verdict.faults:
        return f"FAILED {len(verdict.faults)} call(s), and passed {verdict.right}"
    return f"ok: {verdict.right} calls, one of which must report a wrong value"


def _check_devices(devices: list[str], progress: Callable[[str], None]) -> dict[str, Verdicts]:
    workers = {device: Worker() for device in devices}

    def check_device(device: str) -> Verdicts:
        verdicts = {}
        for name in FAMILIES:
            verdicts[name] = check_family(name, device, workers[device])
            progress(f"{device}: {name}: {_summary(verdicts[name])}")
        return verdicts

    progress(f"comparing {', '.join(FAMILIES)} with their references on {', '.join(devices)}")
    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            return dict(zip(devices, pool.map(check_device, devices), strict=True))
        finally:
            for worker in workers.values():
                worker.close()


def _results(device: str, verdicts: Verdicts) -> Iterator[str]:
    yield f"Each call was made {' and '.join(ways_to_call(device))}."
    for name, verdict in verdicts.items():
        yield f"  {name:15}{_summary(verdict)}"
        yield from (f"    {fault}" for fault in verdict.faults[:MOST_FAULTS_SHOWN])


def _race(row: Mapping[str, Measurement]) -> str:
    """One case's times, and who wins. Only a right result has a time that counts."""
    right = {name: m.us for name, m in row.items() if m.us and m.status in ("ok", "padded")}
    cells = [
        f"{name} {right[name]:,.1f}" if name in right else f"{name} {each.status}"
        for name, each in row.items()
        if each.status != "refused"
    ]
    ours = right.pop("ours", None)
    if ours and right:
        rival = min(right, key=right.__getitem__)
        ratio = right[rival] / ours
        wins = f"ours is {ratio:.2f}x as fast as {rival}"
        cells[-1] += f": {wins}" if ratio >= 1 else f": {rival} IS FASTER, {1 / ratio:.2f}x"
    return ", ".join(cells)


def _times(device: str, times: Times) -> Iterator[str]:
    how = "in a loop" if device == "cpu" else "replayed from a graph, with warm caches"
    yield f"Microseconds for each call, {how}. Each result was checked first."
    rows: dict[tuple[str, str], dict[str, Measurement]] = {}
    for (family, case, name), result in times.items():
        rows.setdefault((family, case.name), {})[name] = result
    for (family, label), row in rows.items():
        yield f"  {family:15}{label:27} {_race(row)}"
    notes = (
        f"  {entry.contender} {result.status} ({entry.family}): {result.note}"
        for entry, result in times.items()
        if result.note and result.status != "refused"
    )
    yield from dict.fromkeys(notes)


def _faults(device: str, verdicts: Verdicts, times: Times) -> list[str]:
    """A peer's failure is not ours."""
    if all(verdict.unsupported for verdict in verdicts.values()):
        return [f"this wheel runs nothing on {device}"]
    failed = [name for name, verdict in verdicts.items() if verdict.faults]
    failed += [e.family for e, m in times.items() if e.contender == "ours" and m.status != "ok"]
    return [f"{name} on {device}" for name in dict.fromkeys(failed)]


def run(peer_seconds: float) -> bool:
    """Returns whether there was no fault."""
    started = time.monotonic()

    def progress(message: str) -> None:
        sys.stderr.write(f"[{time.monotonic() - started:3.0f} s] {message}\n")

    devices = _devices()
    lines, faults, timed_kinds = [info.report()], [], set()
    for device, verdicts in _check_devices([*devices], progress).items():
        lines += ["", f"{device}, {devices[device]}", *_results(device, verdicts)]
        right = [name for name, each in verdicts.items() if not (each.unsupported or each.faults)]
        times: Times = {}
        if right and devices[device] not in timed_kinds:
            timed_kinds.add(devices[device])
            times = time_families(right, device, peer_seconds, progress)
            lines += _times(device, times)
        faults += _faults(device, verdicts, times)
    outcome = f"FAILED: {', '.join(faults)}" if faults else "PASSED"
    print(*lines, "", f"{outcome} ({time.monotonic() - started:.0f} s)", sep="\n")
    return not faults
