"""The tables of docs/benchmarks.md: a line for every set that a run can compare."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from benchmarks import tables, targets
from benchmarks.engine.results import EngineRun, Figure
from benchmarks.results import PEERS, PEERS_APART, SETS, Run
from benchmarks.tables import as_text, table

EASY_NEIGHBOURS = dict([*(each[:2] for each in targets.NEIGHBOURS), *targets.EVEN_BATCHES])


@dataclass(frozen=True)
class Comparison:
    """One set of a run, against the fastest of some peers in each case."""

    run: Run
    set: str
    peers: Sequence[str]  # Empty where each case is held against our own time on an easy one.
    speedups: dict[str, float]

    def worst(self) -> str:
        """A case that we lose is named."""
        case = min(self.speedups, key=self.speedups.__getitem__)
        name = as_text(case.removeprefix(f"{self.set} "))
        return f"{self.speedups[case]:.2f}x" + (f": {name}" if self.speedups[case] < 1 else "")

    def mean(self) -> float:
        return targets.mean_of([*self.speedups.values()])


def comparisons(run: Run) -> Iterator[Comparison]:
    for set_name in SETS:
        compared = (r for r in tables.measured(run, set_name) if r.status != "padded")
        present = [name for name in tables.columns(compared) if name in PEERS]
        together = [name for name in present if name not in PEERS_APART]
        for peers in (together, *([name] for name in PEERS_APART)):
            if speedups := targets.speedups(run, targets.Target(set_name, over=peers)):
                yield Comparison(run, set_name, peers, speedups)
        if not present and (speedups := dict(_against_easy_neighbours(run, set_name))):
            yield Comparison(run, set_name, (), speedups)


def _against_easy_neighbours(run: Run, set_name: str) -> Iterator[tuple[str, float]]:
    for case in filter(EASY_NEIGHBOURS.__contains__, run.cases(set_name)):
        if easy := run.best(EASY_NEIGHBOURS[case], ["ours"]):
            awkward = run.best(case, ["ours"])
            yield case, easy / awkward if awkward else 0.0


def by_machine(runs: Iterable[Run]) -> dict[str, list[Comparison]]:
    machines: dict[str, list[Comparison]] = {}
    for run in runs:
        machines.setdefault(tables.machine(run), []).extend(comparisons(run))
    order = [*SETS]
    return {name: sorted(each, key=lambda c: order.index(c.set)) for name, each in machines.items()}


def _row(each: Comparison) -> list[str]:
    lost = sum(speedup < 1 for speedup in each.speedups.values())
    return [
        f"`{each.set}`",
        each.run.method_of(each.set),
        ", ".join(PEERS[name] for name in each.peers) or "Ours, on an easy batch",
        f"{each.mean():.2f}x",
        each.worst(),
        f"{lost}/{len(each.speedups)}",
    ]


def _host_times(run: Run) -> Iterator[str]:
    for set_name in SETS:
        spans = []
        for name in ("ours", "sglang"):
            results = tables.measured(run, set_name)
            if times := [r.host_us for r in results if r.contender == name and r.host_us]:
                spans.append(f"{min(times):.1f} to {max(times):.1f}")
        if len(spans) == 2:
            ours, theirs = spans
            yield f"An eager `{set_name}` call takes the host {ours} µs, and SGLang's {theirs}."


def of_kernels(named_runs: Mapping[str, Run]) -> str:
    blocks = []
    for machine, compared in by_machine(named_runs.values()).items():
        runs = [run for run in named_runs.values() if tables.machine(run) == machine]
        columns = ["Set", "Method", "Against the fastest of", "Mean", "Worst", "Lost"]
        blocks += [f"### {machine}", table(columns, map(_row, compared))]
        if host_times := [line for run in runs for line in _host_times(run)]:
            blocks.append("\n".join(host_times))
        if missed := [s for run in runs for s in targets.standings(run) if s.verdict == "MISSED"]:
            blocks.append(
                "These runs miss the project's own targets below. Speedups count unrounded."
            )
            lines = (
                f"- {each.subject}: wanted {each.goal}; got {each.measured}." for each in missed
            )
            blocks.append("\n".join(map(as_text, lines)))
    blocks.append("### The runs")
    if unrecorded := [s for s in SETS if not any(run.cases(s) for run in named_runs.values())]:
        names = " or ".join(f"`{name}`" for name in unrecorded)
        blocks.append(f"No run of {names} is recorded, so those targets are not known to be met.")
    blocks.append(
        "\n".join(f"- {tables.provenance(run, name)}" for name, run in named_runs.items())
    )
    return "\n\n".join(blocks)


def _both_arms(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    *_, without, with_plugin, _, target = figure.cells()
    return f"{without} → {with_plugin}" + (f" (target {target})" if "missed" in target else "")


def of_engines(named_runs: Mapping[str, EngineRun]) -> str:
    """A column for each model."""
    blocks = []
    for file_name, run in named_runs.items():
        figures = {(each.name, each.model): each for each in run.figures if each.is_comparable}
        models = [*dict.fromkeys(model for _, model in figures)]
        rows = (
            [as_text(name), *(_both_arms(figures.get((name, model))) for model in models)]
            for name in dict.fromkeys(name for name, _ in figures)
        )
        versions = Run(run.environment)
        blocks.append(table([f"On {tables.machine(versions)}", *map(as_text, models)], rows))
        blocks.append(tables.provenance(versions, file_name))
        blocks += ["\n".join(f"- {as_text(remark)}" for remark in run.remarks)] * bool(run.remarks)
        blocks += [as_text(f"Failed in {failure}") for failure in run.failures]
    return "\n\n".join(blocks)
