"""Prints every time of some runs, in microseconds, as Markdown tables."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import options, targets
from benchmarks.results import CONTENDERS, SETS, Result, Run


def as_text(text: str) -> str:
    """Keeps what came from a file from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = False) -> str:
    rule = ["---", *["---:" if numeric else "---"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def measured(run: Run, set_name: str) -> list[Result]:
    return [result for result in run.results if result.set == set_name and result.us is not None]


def columns(results: Iterable[Result]) -> list[str]:
    present = {result.contender for result in results}
    return [name for name in CONTENDERS if name in present]


def _times(run: Run, set_name: str) -> str:
    names = columns(r for r in run.results if r.set == set_name and r.status != "absent")

    def row(case: str) -> list[str]:
        results, speedup = run.row(case), run.speedup(case)
        cells = [as_text(results[name].cell()) if name in results else "-" for name in names]
        ratio = "-" if speedup is None else f"{speedup:.2f}" + (" (lost)" if speedup < 1 else "")
        return [as_text(case), *cells, ratio]

    header = ["Case", *(CONTENDERS[name] for name in names), "Speedup"]
    return table(header, map(row, run.cases(set_name)), numeric=True)


def _padding(run: Run, set_name: str) -> Iterator[str]:
    if padded := [result for result in measured(run, set_name) if result.status == "padded"]:
        yield "A time marked `padded` is for more work than ours, and counts in no speedup:"
        yield "\n".join(
            as_text(f"- {r.case}: {CONTENDERS[r.contender]} is {r.note}.") for r in padded
        )


def _host_times(run: Run, set_name: str) -> Iterator[str]:
    timed = [result for result in measured(run, set_name) if result.host_us]
    if not timed:
        return
    names = columns(timed)
    cells = {(result.case, result.contender): f"{result.host_us:.1f}" for result in timed}
    rows = (
        [as_text(case), *(cells.get((case, name), "-") for name in names)]
        for case in run.cases(set_name)
    )
    yield "Host time of an eager call:"
    yield table(["Case", *(CONTENDERS[name] for name in names)], rows, numeric=True)


def machine(run: Run) -> str:
    facts = run.environment
    threads = f", {facts['threads']} thread{'' if facts['threads'] == '1' else 's'}"
    return as_text(facts["hardware"] + (threads if facts["device"] == "cpu" else ""))


def provenance(run: Run, file_name: str) -> str:
    said_elsewhere = ("device", "hardware", "threads", "method")
    facts = (
        f"{key} {value}" for key, value in run.environment.items() if key not in said_elsewhere
    )
    return as_text(f"From {file_name}: {', '.join(facts)}.")


def section(run: Run, file_name: str) -> Iterator[str]:
    yield f"## {machine(run)}"
    yield provenance(run, file_name)
    if absent := columns(result for result in run.results if result.status == "absent"):
        yield f"Not installed: {', '.join(CONTENDERS[name] for name in absent)}."
    if standings := targets.standings(run):
        rows = ([*map(as_text, (s.subject, s.measured, s.goal, s.verdict))] for s in standings)
        yield table(["Speedup of", "Measured", "Target", "Verdict"], rows)
    for set_name, title in SETS.items():
        if run.cases(set_name):
            yield f"### {title}, in a {run.method_of(set_name)}"
            yield _times(run, set_name)
            yield from _padding(run, set_name)
            yield from _host_times(run, set_name)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("runs", nargs="+", type=options.file_of_a_run, metavar="JSON")
    paths: list[Path] = parser.parse_args(arguments).runs
    print(*(block for path in paths for block in section(Run.load(path), path.name)), sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:])
