"""Writes runs into docs/benchmarks.md, the README's headline and its chart."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import chart, targets
from benchmarks.results import CONTENDERS, PEERS, SETS, Result, Run

README, PAGE, CHART = "README.md", "docs/benchmarks.md", "docs/benchmarks.png"
HEADLINE_SETS = {
    ("cuda", "layer"): ("paged", "raw", "rotary", "copy"),
    ("cuda", "loop"): ("serving", "hard"),
    ("cpu", "loop"): ("serving",),
}


def as_text(text: str) -> str:
    """Keeps what came from a file from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = False) -> str:
    rule = ["---", *["---:" if numeric else "---"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _measured(run: Run, set_name: str) -> list[Result]:
    return [result for result in run.results if result.set == set_name and result.us is not None]


def _columns(results: Iterable[Result]) -> list[str]:
    present = {result.contender for result in results}
    return [name for name in CONTENDERS if name in present]


def _times(run: Run, set_name: str) -> str:
    columns = _columns(r for r in run.results if r.set == set_name and r.status != "absent")

    def row(case: str) -> list[str]:
        results, speedup = run.row(case), run.speedup(case)
        cells = [as_text(results[name].cell()) if name in results else "-" for name in columns]
        ratio = "-" if speedup is None else f"{speedup:.2f}" + (" (lost)" if speedup < 1 else "")
        return [as_text(case), *cells, ratio]

    header = ["Case", *(CONTENDERS[name] for name in columns), "Speedup"]
    return table(header, map(row, run.cases(set_name)), numeric=True)


def _padding(run: Run, set_name: str) -> Iterator[str]:
    if padded := [result for result in _measured(run, set_name) if result.status == "padded"]:
        yield "A time marked `padded` is for more work than ours, and counts in no speedup:"
        yield "\n".join(
            as_text(f"- {r.case}: {CONTENDERS[r.contender]} is {r.note}.") for r in padded
        )


def _host_times(run: Run, set_name: str) -> Iterator[str]:
    timed = [result for result in _measured(run, set_name) if result.host_us]
    if not timed:
        return
    columns = _columns(timed)
    cells = {(result.case, result.contender): f"{result.host_us:.1f}" for result in timed}
    rows = (
        [as_text(case), *(cells.get((case, name), "-") for name in columns)]
        for case in run.cases(set_name)
    )
    yield "Host time of an eager call:"
    yield table(["Case", *(CONTENDERS[name] for name in columns)], rows, numeric=True)


def _machine(run: Run) -> str:
    facts = run.environment
    threads = f", {facts['threads']} thread{'' if facts['threads'] == '1' else 's'}"
    return as_text(facts["hardware"] + (threads if facts["device"] == "cpu" else ""))


def section(run: Run, file_name: str) -> Iterator[str]:
    yield f"## {_machine(run)}, in a {run.method}"
    in_heading = ("device", "hardware", "threads", "method")
    facts = (f"{key} {value}" for key, value in run.environment.items() if key not in in_heading)
    yield as_text(f"From {file_name}: {', '.join(facts)}.")
    if absent := _columns(result for result in run.results if result.status == "absent"):
        yield f"Not installed: {', '.join(CONTENDERS[name] for name in absent)}."
    if standings := targets.standings(run):
        rows = ([*map(as_text, (s.subject, s.measured, s.goal, s.verdict))] for s in standings)
        yield table(["Speedup of", "Measured", "Target", "Verdict"], rows)
    for set_name, title in SETS.items():
        if run.cases(set_name):
            yield f"### {title}"
            yield _times(run, set_name)
            yield from _padding(run, set_name)
            yield from _host_times(run, set_name)


def headline(runs: Sequence[Run]) -> str:
    rows = []
    for run in runs:
        for set_name, title in SETS.items():
            ratios = list(targets.speedups(run, targets.Target(set_name)).values())
            if not ratios or set_name not in HEADLINE_SETS[run.environment["device"], run.method]:
                continue
            compared = (r for r in _measured(run, set_name) if r.status != "padded")
            peers = [name for name in _columns(compared) if name in PEERS]
            rows.append(
                [
                    f"{title} ({len(ratios)})",
                    _machine(run),
                    f"In a {run.method}",
                    ", ".join(PEERS[name] for name in peers),
                    f"{targets.mean_of(ratios):.2f}x",
                    f"{min(ratios):.2f}x",
                ]
            )
    header = ["Cases", "Hardware", "Timed", "Against the fastest of", "Mean speedup", "Worst case"]
    return table(header, rows)


def filled(page: Path, marker: str, content: str) -> str:
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, rest = page.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        sys.exit(f"{page} must hold {opening} and, after it, {closing}")
    return f"{before}{opening}\n\n{content}\n\n{closing}{after}"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="JSON", help="a section each; the first is charted"
    )
    parser.add_argument("--root", type=Path, default=Path(), help="the repository")
    options = parser.parse_args(arguments)
    runs = [Run.load(path) for path in options.runs]
    if not chart.panels_of(runs[0]):
        parser.error(f"{options.runs[0]} has no case to chart")

    blocks = (b for r, path in zip(runs, options.runs, strict=True) for b in section(r, path.name))
    pages = {
        PAGE: filled(options.root / PAGE, "results", "\n\n".join(blocks)),
        README: filled(options.root / README, "headline", headline(runs)),
    }
    chart.draw(runs[0], options.root / CHART)
    for name, text in pages.items():
        (options.root / name).write_text(text)
    print("Wrote", *pages, CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
