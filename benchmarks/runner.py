"""The measuring process. It takes up the JSON file where an earlier process left it."""

import argparse
import faulthandler
import importlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks import environment, options, recorded_peers
from benchmarks.measure import Entry, compile_side_by_side, measure
from benchmarks.results import CONTENDERS, Result, Run
from dsa_kernels._bench.case import CPU_ELEMENTS, Case
from dsa_kernels._families import FAMILIES
from dsa_kernels._runtime import library

# Each family has a module here, under its name.
CASES: list[Case] = [
    case for name in FAMILIES for case in importlib.import_module(f"benchmarks.{name}").CASES
]

# A GPU measurement takes a second or two. One that takes this long has hung.
HANG_SECONDS = 60
CRASHES_ALLOWED = 3


def is_named(case: Case, texts: Sequence[str]) -> bool:
    words = set(case.name.lower().split())
    return any(words.issuperset(text.lower().split()) for text in texts)


def select_cases(chosen: argparse.Namespace, device: str) -> list[Case]:
    if not chosen.sets and not chosen.cases:
        return [case for case in CASES if device == "cuda" or case.elements <= CPU_ELEMENTS]
    in_sets = [case for case in CASES if not chosen.sets or case.set in chosen.sets]
    return [case for case in in_sets if not chosen.cases or is_named(case, chosen.cases)]


def select_entries(chosen: argparse.Namespace, device: str) -> list[Entry]:
    names = set(chosen.contenders or CONTENDERS.keys() - {"flashinfer"})
    names |= {"flashinfer"} if chosen.flashinfer else set()
    return [
        (case, name)
        for case in select_cases(chosen, device)
        for name in CONTENDERS
        if name in names
        and name in case.contenders
        and (device == "cuda" or not case.contenders[name].needs_gpu)
    ]


def method_of(chosen: argparse.Namespace, device: str) -> str:
    if device == "cpu":
        return "loop"
    method: str = chosen.method or (
        Run.load(chosen.baseline).method if chosen.baseline else "layer"
    )
    return method


def idle_options(
    chosen: argparse.Namespace, entries: Sequence[Entry], device: str
) -> Iterator[str]:
    """Each option that has no effect on these entries, and why."""
    cases, names = {case for case, _ in entries}, {name for _, name in entries}
    for name in chosen.sets or []:
        if not any(case.set == name for case in cases):
            yield f"--set {name}: the other filters leave none of its cases"
    for text in chosen.cases or []:
        if not any(is_named(case, [text]) for case in cases):
            yield f"--case {text!r}: it matches no case that the other filters leave"
    asked = {f"--contender {name}": name for name in chosen.contenders or []}
    asked |= {"--flashinfer": "flashinfer"} if chosen.flashinfer else {}
    for option, name in asked.items():
        if name not in names:
            yield f"{option}: it runs none of the chosen cases on {device}"
    if chosen.method == "layer" and device == "cpu":
        yield "--method layer: the CPU is timed in a loop"
    if chosen.compile_only:
        json = chosen.json != options.DEFAULT_JSON
        given = {"--json": json, "--baseline": chosen.baseline, "--note": chosen.note}
        yield from (f"{flag}: --compile-only measures nothing" for flag in given if given[flag])
    elif chosen.baseline and {c.name for c in cases}.isdisjoint(Run.load(chosen.baseline).cases()):
        yield "--baseline: it has none of the chosen cases"


class Progress:
    """Prints the table a row at a time, and each distinct failure once."""

    def __init__(self, cases: Sequence[Case], baseline: Run | None) -> None:
        self.cases, self.baseline = cases, baseline
        self.columns: list[str] = []
        self.notes: set[str] = set()

    def show(self, run: Run, case: Case) -> None:
        for result in run.row(case.name).values():
            note = f"{result.contender} {result.status}: {result.note}"
            if result.note and result.status != "refused" and note not in self.notes:
                self.notes.add(note)
                print(note)
        run = run.borrowing(self.baseline or Run({}))
        row = run.row(case.name)
        columns = [name for name in CONTENDERS if name in row]
        if columns != self.columns:
            self.columns = columns
            print(f"{'us a call (! = wrong)':36}", *(f"{c:>7}" for c in columns), "speedup")
        cells = [f"{row[c].cell().replace(' wrong', '!'):>{max(7, len(c))}}" for c in columns]
        cells.append(f"{speedup:6.2f}x" if (speedup := run.speedup(case.name)) else "")
        if host := [f"{c} {row[c].host_us:.1f}" for c in columns if row[c].host_us]:
            cells.append(f" host: {', '.join(host)}")
        count = f"{self.cases.index(case) + 1}/{len(self.cases)}"
        print(f"{count:>7} {case.name:28}", *cells)


def start(entries: Sequence[Entry], device: str, chosen: argparse.Namespace) -> Run:
    """A peer that did not compile is recorded now, or each of its cases would compile it again."""
    method = {"method": method_of(chosen, device)}
    run = Run(
        environment.describe(device) | method | ({"note": chosen.note} if chosen.note else {})
    )
    print(*(f"{key} {value}" for key, value in run.environment.items()), sep=", ")
    run.save(chosen.json)
    errors = compile_side_by_side(entries, device)
    for case, name in entries:
        if error := errors.get((case.smallest(), name)):
            run.results.append(Result(case.set, case.name, name, "failed", note=error))
    return run


def run_case(run: Run, case: Case, names: Sequence[str], device: str, path: Path) -> None:
    torch.manual_seed(0)
    workload = case.workload(device)
    for name in names:
        crashes = sum(r.contender == name and r.status == "crashed" for r in run.results)
        if crashes >= CRASHES_ALLOWED:
            note = f"not tried after {crashes} crashes"
            run.results.append(Result(case.set, case.name, name, "failed", note=note))
            continue
        # This entry stands if the measurement never returns.
        run.results.append(Result(case.set, case.name, name, "crashed"))
        run.save(path)
        if device == "cuda":
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        run.results[-1] = measure(case, name, workload, device, run.method)
        faulthandler.cancel_dump_traceback_later()
    if not run.row(case.name).keys() & set(recorded_peers.NAMES):
        run.results += recorded_peers.results(case.name, run.environment)
    run.save(path)


def main(arguments: Sequence[str]) -> None:
    chosen = options.parse(arguments)
    has_gpu = torch.cuda.is_available() and library.platform != "cpu"
    if chosen.device == "cuda" and not has_gpu:
        sys.exit("--device cuda needs a GPU that torch sees, and a GPU build of dsa-kernels")
    device = chosen.device or ("cuda" if has_gpu else "cpu")
    entries = select_entries(chosen, device)
    if not entries:
        known = ", ".join(case.name for case in CASES)
        sys.exit(f"No case and contender on {device} match the filters. The cases are: {known}")
    if chosen.baseline and (method := Run.load(chosen.baseline).method) != method_of(
        chosen, device
    ):
        sys.exit(f"--baseline was timed by the {method} method. Pass --method {method}")
    for idle in idle_options(chosen, entries, device):
        print(f"No effect from {idle}.", file=sys.stderr)
    if device == "cuda":
        torch.cuda.synchronize()  # Starts the GPU runtime before any thread does.
    if chosen.compile_only:
        errors = compile_side_by_side(entries, device)
        for (_, name), error in errors.items():
            print(f"{name} failed: {error}")
        sys.exit(bool(errors))

    cases = list(dict.fromkeys(case for case, _ in entries))
    progress = Progress(cases, chosen.baseline and Run.load(chosen.baseline))
    run = Run.load(chosen.json) if chosen.json.exists() else start(entries, device, chosen)
    for case in cases:
        done = run.row(case.name)
        if names := [name for other, name in entries if other is case and name not in done]:
            run_case(run, case, names, device, chosen.json)
            progress.show(run, case)
    order = {case.name: index for index, case in enumerate(cases)}
    run.results.sort(key=lambda result: order[result.case])
    run.save(chosen.json)


if __name__ == "__main__":
    main(sys.argv[1:])
