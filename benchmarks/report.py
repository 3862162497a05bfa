"""Sums runs up in docs/benchmarks.md, the README's headline and its chart."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import chart, options, tables, targets
from benchmarks.engine.results import EngineRun, as_table
from benchmarks.results import PEERS, PEERS_APART, SETS, Run
from benchmarks.tables import as_text, table

README, PAGE, CHART = "README.md", "docs/benchmarks.md", "docs/benchmarks.png"
HEADLINE_SETS = {
    ("cuda", "layer"): ("paged", "raw", "indexer-layer", "rotary", "copy"),
    ("cuda", "loop"): (
        *("serving", "hard"),
        *("indexer-decode", "indexer-verify", "indexer-extend", "indexer-prefill"),
        *("attention-decode", "attention-verify", "attention-prefill8", "attention-prefill16"),
    ),
    ("cpu", "loop"): ("serving",),
}


@dataclass(frozen=True)
class Comparison:
    """One set of a run, against the fastest of some peers in each case."""

    run: Run
    set: str
    peers: Sequence[str]
    speedups: dict[str, float]

    def cells(self) -> list[str]:
        ratios = list(self.speedups.values())
        return [
            f"{SETS[self.set]} ({len(ratios)})",
            f"In a {self.run.method_of(self.set)}",
            ", ".join(PEERS[name] for name in self.peers),
            f"{targets.mean_of(ratios):.2f}x",
            f"{min(ratios):.2f}x",
        ]

    def lost(self) -> list[str]:
        """Worst first."""
        cases = sorted(self.speedups, key=self.speedups.__getitem__)
        return [case for case in cases if self.speedups[case] < 1]


COLUMNS = ["Cases", "Timed", "Against the fastest of", "Mean speedup", "Worst case"]


def comparisons(run: Run) -> Iterator[Comparison]:
    for set_name in SETS:
        compared = (r for r in tables.measured(run, set_name) if r.status != "padded")
        present = [name for name in tables.columns(compared) if name in PEERS]
        together = [name for name in present if name not in PEERS_APART]
        for peers in (together, *([name] for name in PEERS_APART)):
            if speedups := targets.speedups(run, targets.Target(set_name, over=peers)):
                yield Comparison(run, set_name, peers, speedups)


def in_order_of_sets(runs: Sequence[Run]) -> list[Comparison]:
    compared = (each for run in runs for each in comparisons(run))
    return sorted(compared, key=lambda each: [*SETS].index(each.set))


def headline(runs: Sequence[Run]) -> str:
    rows = [
        [tables.machine(each.run), *each.cells()]
        for each in in_order_of_sets(runs)
        if each.set in HEADLINE_SETS[each.run.environment["device"], each.run.method_of(each.set)]
        and each.peers[0] not in PEERS_APART
    ]
    machines = dict.fromkeys(row[0] for row in rows)
    return "\n\n".join(
        f"On {name}:\n\n" + table(COLUMNS, (row[1:] for row in rows if row[0] == name))
        for name in machines
    )


def _losses(each: Comparison) -> str:
    cases = ", ".join(
        f"{as_text(case.removeprefix(f'{each.set} '))} ({each.speedups[case]:.2f})"
        for case in each.lost()
    )
    rival = f", to {PEERS[each.peers[0]]}" if len(each.peers) == 1 else ""
    return f"- **{SETS[each.set]}{rival}:** {cases}."


def _host_times(run: Run) -> Iterator[list[str]]:
    for set_name, title in SETS.items():
        spans = []
        for name in ("ours", "sglang"):
            results = tables.measured(run, set_name)
            if times := [r.host_us for r in results if r.contender == name and r.host_us]:
                spans.append(f"{min(times):.1f} to {max(times):.1f}")
        if len(spans) == 2:
            yield [title, *spans]


def summary(machine: str, named_runs: Sequence[tuple[str, Run]]) -> Iterator[str]:
    """The runs of one machine: each set's mean, every lost case, and every missed target."""
    runs = [run for _, run in named_runs]
    compared = in_order_of_sets(runs)
    yield f"### {machine}"
    rows = ([*each.cells(), str(len(each.lost()))] for each in compared)
    yield table([*COLUMNS, "Cases lost"], rows)
    if losses := [_losses(each) for each in compared if each.lost()]:
        yield from ("The cases that we lose, with their speedups:", "\n".join(losses))
    if slowdowns := [each for run in runs for each in targets.slowdowns(run)]:
        yield "What an awkward input costs, beside our own time on an easy one:"
        rows = ([*map(as_text, (each.subject, each.measured, each.goal))] for each in slowdowns)
        yield table(["Input", "Measured", "Target"], rows)
    if host_times := [row for run in runs for row in _host_times(run)]:
        yield "Host time of an eager call, in microseconds:"
        yield table(["Cases", "Ours", "SGLang"], host_times)
    if missed := [s for run in runs for s in targets.standings(run) if s.verdict == "MISSED"]:
        yield "These runs fall short of the project's own targets below. Speedups count unrounded."
        yield "\n".join(as_text(f"- {each.subject}: the target is {each.goal}.") for each in missed)
    yield "The runs:"
    yield "\n".join(f"- {tables.provenance(run, name)}" for name, run in named_runs)


def results(named_runs: Sequence[tuple[str, Run]]) -> str:
    by_machine: dict[str, list[tuple[str, Run]]] = {}
    for name, run in named_runs:
        by_machine.setdefault(tables.machine(run), []).append((name, run))
    return "\n\n".join(block for each in by_machine.items() for block in summary(*each))


def engine_results(run: EngineRun, name: str) -> str:
    versions = Run(run.environment)
    source = f"On {tables.machine(versions)}. {tables.provenance(versions, name)}"
    return f"{as_table(run.figures)}\n\n{source}"


def engine_headline(run: EngineRun) -> str:
    return as_table((each for each in run.figures if each.is_whole_step), with_targets=False)


def filled(page: Path, **contents: str) -> str:
    """The page, with each content between the markers of its name."""
    text = page.read_text()
    for marker, content in contents.items():
        opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
        before, _, rest = text.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            sys.exit(f"{page} must hold {opening} and, after it, {closing}")
        text = f"{before}{opening}\n\n{content}\n\n{closing}{after}"
    return text


def pages_of(root: Path, paths: Sequence[Path], engine: Path | None) -> dict[str, str]:
    named_runs = [(path.name, Run.load(path)) for path in paths]
    of_page = {"results": results(named_runs)}
    of_readme = {"headline": headline([run for _, run in named_runs])}
    if engine:
        run = EngineRun.load(engine)
        of_page["engine"] = engine_results(run, f"{engine.parent.name}/{engine.name}")
        of_readme["engine"] = engine_headline(run)
    return {PAGE: filled(root / PAGE, **of_page), README: filled(root / README, **of_readme)}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument(
        "runs", nargs="+", type=options.file_of_a_run, metavar="JSON", help="the first is charted"
    )
    parser.add_argument("--engine", type=Path, metavar="JSON", help="a run of benchmarks.engine")
    parser.add_argument("--root", type=Path, default=Path(), help="the repository")
    chosen = parser.parse_args(arguments)
    charted = Run.load(chosen.runs[0])
    if not chart.panels_of(charted):
        parser.error(f"{chosen.runs[0]} has no case to chart")

    pages = pages_of(chosen.root, chosen.runs, chosen.engine)
    chart.draw(charted, chosen.root / CHART)
    for name, text in pages.items():
        (chosen.root / name).write_text(text)
    print("Wrote", *pages, CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
