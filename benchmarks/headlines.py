"""What the README says of the recorded runs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from benchmarks import recorded_peers, summaries, tables, topk
from benchmarks.distributions import ADVERSARIAL, HARD, ORDINARY
from benchmarks.engine.results import REPEATS, SAME_LOGPROBS, EngineRun, Figure
from benchmarks.engine.setups import SETUPS
from benchmarks.results import CONTENDERS, PEERS, PEERS_APART, SETS, Result, Run
from benchmarks.tables import as_text, table
from build_scripts.manifest import VERSION
from dsa_kernels._bench.case import short

TOPK_CASES = {case.name: case for case in topk.CASES if isinstance(case, topk.TopkCase)}
TOPK_NAMES = CONTENDERS | {
    "ours": "ours",
    "sgl-kernel": "The prebuilt top-k of sglang-kernel",
    "sglang": "the one that SGLang compiles at run time and now prefers",
}
_PHASES = {"prefill": "Prefill .*", "decode": "Decode .* on the GPU, ms"}
_WHOLE_STEP = r"Decode step of \S+, ms"


def _listed(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def _span(values: Iterable[float], form: str = "{:.2f}x") -> str:
    lowest, *others = sorted(values)
    return " to ".join(dict.fromkeys(map(form.format, [lowest, *others[-1:]])))


def _family(set_name: str) -> str:
    return SETS[set_name].partition(":")[0]


def _inputs(wrong: Sequence[Result]) -> Iterator[str]:
    cases = [TOPK_CASES[result.case] for result in wrong]
    if lengths := [max(case.lengths) for case in cases if case.distribution == "normal"]:
        shortest = short(min(lengths))
        yield f"{len(lengths)} had normally distributed scores in rows of {shortest} or more"
    if count := sum(case.distribution in ORDINARY for case in cases):
        yield f"{count} had many equal scores of a kind that servers send"
    if count := sum(case.distribution in HARD | ADVERSARIAL for case in cases):
        yield f"{count} had scores built to be hard"


def _with_version(name: str, runs: Sequence[Run]) -> str:
    versions = [run.environment.get("sglang-kernel") for run in runs if name == "sgl-kernel"]
    return " ".join([TOPK_NAMES[name], *dict.fromkeys(map(as_text, filter(None, versions)))])


def _exactness(runs: Sequence[Run]) -> Iterator[str]:
    """Of the contenders that the runs checked."""
    right = []
    results = [r for run in runs for r in run.results if r.case in TOPK_CASES and r.us is not None]
    for name in ["ours", *(name for name in PEERS if name not in recorded_peers.NAMES)]:
        checked = [result for result in results if result.contender == name]
        if wrong := [result for result in checked if result.status == "wrong"]:
            share = f"{len(wrong)} of {len(checked)} benchmark cases"
            yield f"{_with_version(name, runs)} chose wrong tokens in {share}."
            yield f"Of those, {_listed(_inputs(wrong))}."
        elif checked:
            right.append(TOPK_NAMES[name])
    if right:
        yield f"These top-k kernels were always right: {_listed(right)}."


def _at_default_settings(run: EngineRun) -> list[Figure]:
    drafting = tuple(name for name, setup in SETUPS.items() if setup.drafts)
    return [
        each for each in run.figures if each.is_comparable and not each.setup.endswith(drafting)
    ]


def _server(figure: Figure) -> str:
    return as_text(figure.model.partition(", ")[0])


def _repeatability(engines: Sequence[EngineRun]) -> Iterator[str]:
    figures = [f for run in engines for f in _at_default_settings(run) if f.name == SAME_LOGPROBS]
    if figures:
        without = _span((median(each.without) for each in figures), "{:.0f}")
        with_plugin = _span((median(each.with_plugin) for each in figures), "{:.0f}")
        yield (
            f"In {_listed(map(_server, figures))}, {REPEATS} greedy runs of one "
            f"prompt gave {without} different sets of logprobs. With the plugin they gave "
            f"{with_plugin}."
        )


def _speedups(engines: Sequence[EngineRun], name: str) -> Iterator[tuple[Figure, float]]:
    """Of the figures whose names match that pattern."""
    for run in engines:
        for each in _at_default_settings(run):
            if re.fullmatch(name, each.name):
                yield each, median(each.without) / median(each.with_plugin)


def _engine_speed(run: EngineRun) -> Iterator[str]:
    servers: dict[str, dict[str, list[float]]] = {}
    for phase, name in _PHASES.items():
        for each, speedup in _speedups([run], name):
            servers.setdefault(_server(each), {}).setdefault(phase, []).append(speedup)
    for server, phases in servers.items():
        gains = _listed(f"{_span(ratios)} in {phase}" for phase, ratios in phases.items())
        yield f"{server} gains {gains}, on an {tables.machine(Run(run.environment))}."


def _whole_steps(engines: Sequence[EngineRun]) -> Iterator[str]:
    if speedups := [speedup for _, speedup in _speedups(engines, _WHOLE_STEP)]:
        yield (
            "Decode is the GPU's time. With so few layers a whole step waits for the host, "
            f"and runs at {_span(speedups)}."
        )


def reasons(runs: Sequence[Run], engines: Sequence[EngineRun]) -> str:
    evidence = {
        "Exact": [*_exactness([run for run in runs if run.environment["device"] != "cpu"])],
        "Repeatable": [*_repeatability(engines)],
        "Faster": [
            *(line for run in engines for line in _engine_speed(run)),
            *_whole_steps(engines),
        ],
    }
    return "\n".join(
        f"- **{reason}.** " + "\n  ".join(lines) for reason, lines in evidence.items() if lines
    )


def _older_runs(runs: Sequence[Run], engines: Sequence[EngineRun]) -> Iterator[str]:
    older: dict[str, list[str]] = {}
    for run in [*runs, *(Run(engine.environment) for engine in engines)]:
        subjects = [_family(name).lower() for name in SETS if run.cases(name)] or ["engine"]
        version = run.environment["dsa-kernels"].partition("+")[0]
        if version != VERSION:
            is_cpu = run.environment["device"] == "cpu"
            older.setdefault(version, []).extend(["CPU"] if is_cpu else subjects)
    for version, subjects in older.items():
        yield f"The {_listed(subjects)} figures are of version {version}, not yet of {VERSION}."


def speed(runs: Sequence[Run], engines: Sequence[EngineRun]) -> str:
    """A line for each family on each GPU. It covers every set that has a peer."""
    blocks = []
    on_gpus = (run for run in runs if run.environment["device"] != "cpu")
    for machine, compared in summaries.by_machine(on_gpus).items():
        families: dict[str, list[summaries.Comparison]] = {}
        for each in compared:
            if each.peers:
                apart = [f", against {PEERS[name]}" for name in each.peers if name in PEERS_APART]
                families.setdefault("".join([_family(each.set), *apart]), []).append(each)
        rows = (
            [
                family,
                _span(each.mean() for each in sets),
                min(sets, key=lambda each: min(each.speedups.values())).worst(),
            ]
            for family, sets in families.items()
        )
        blocks.append(table([f"On {machine}", "Mean of each set of cases", "Worst case"], rows))
    return "\n\n".join([*blocks, *_older_runs(runs, engines)])
