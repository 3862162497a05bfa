"""Starts the engines that the cases need, a few at a time, and has them take turns."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.engine.arm import Arm, ArmError
from benchmarks.engine.cases import TURNS
from benchmarks.engine.results import EngineRun
from benchmarks.engine.setups import SERVERS, VARIANTS, Setup, Start

# Rounding moves a few keys that score close to the k-th, and FlashMLA's own error is up to 7e-3.
_AUDIT_LIMITS = {
    "winners": (0.02, "the server chose at most {:.2%} of a row's winners otherwise"),
    "attention": (0.02, "the server's attention differed by at most {:.1e} of its norm"),
}


class Group(NamedTuple):
    """Engines that run the same cases."""

    starts: list[Start]
    cases: list[str]

    @property
    def name(self) -> str:
        return f"{self.starts[0].server}-{self.starts[0].setup.name}"


def _groups(server: str, setup: Setup, context: int, logs: Path) -> Iterator[Group]:
    for variants in dict.fromkeys(VARIANTS[case] for case in setup.cases):
        cases = [case for case in setup.cases if VARIANTS[case] == variants]
        folders = (logs.resolve() / f"{server}-{setup.name}-{each.name}" for each in variants)
        pairs = zip(variants, folders, strict=True)
        starts = [Start(server, setup, variant, context, folder) for variant, folder in pairs]
        together = [starts] if starts[0].is_random else [[each] for each in starts]
        yield from (Group(each, cases) for each in together)


def _rounds(groups: Sequence[Group], at_once: int) -> list[list[Group]]:
    """A real model needs all of the GPU."""
    rounds: list[list[Group]] = []
    for group in groups:
        engines = sum(len(each.starts) for each in [*rounds[-1], group]) if rounds else 0
        if not (0 < engines <= at_once and group.starts[0].is_random):
            rounds.append([])
        rounds[-1].append(group)
    return rounds


class _Recorder:
    def __init__(self, run: EngineRun) -> None:
        self.run = run
        # For each setup and prompt, the logprobs that its arms have given.
        self.outcomes: dict[tuple[str, int], set[Any]] = {}

    def time(self, group: Group, case: str, arms: Sequence[Arm]) -> None:
        server, setup = group.starts[0].server, group.starts[0].setup
        version = self.run.environment.get(server, "")
        title = f"{SERVERS[server]} {version}".strip() + f", {setup.title}"
        for turn in range(TURNS[case]):
            for arm in arms[:: -1 if turn % 2 else 1]:
                for name, value in arm.run(case, turn).items():
                    figure = self.run.figure(group.name, title, name)
                    values = figure.with_plugin if arm.variant.has_plugin else figure.without
                    values.append(round(value, 4))

    def audit(self, group: Group, arm: Arm) -> None:
        totals = arm.run("audit")
        for kind, (limit, text) in _AUDIT_LIMITS.items():
            calls, largest = totals.get(kind, (0, 0))
            findings = self.run.remarks if largest <= limit else self.run.failures
            finding = f"in {calls:,.0f} calls, {text.format(largest)}"
            absence = f"the audit met no call of ours for the {kind}"
            findings.append(f"{group.name}: {finding if calls else absence}")

    def invariance(self, group: Group, arm: Arm) -> None:
        for index, outcomes in enumerate(arm.run("invariance")):
            self.outcomes.setdefault((group.name, index), set()).update(outcomes)
        if arm.variant == VARIANTS["invariance"][-1]:
            most = max(len(each) for (name, _), each in self.outcomes.items() if name == group.name)
            findings = self.run.remarks if most == 1 else self.run.failures
            findings.append(
                f"{group.name}: in deterministic mode, a request had {most} set{'s' * (most > 1)} "
                "of logprobs alone, among fifteen others, and with another chunk size"
            )

    def record(self, group: Group, case: str, arms: Sequence[Arm]) -> None:
        print(f"{group.name}: {case}", file=sys.stderr, flush=True)
        try:
            if case in TURNS:
                return self.time(group, case, arms)
            for arm in arms:
                getattr(self, case)(group, arm)
        except ArmError as error:
            self.run.failures.append(f"{group.name}, {case}: {error}")


def _ready(group: Group, arms: Sequence[Arm], run: EngineRun) -> bool:
    try:
        remarks = [f"{group.name}: {each}" for arm in arms for each in arm.wait_until_ready()]
    except ArmError as error:
        run.failures.append(f"{group.name}: {error}")
        for arm in arms:
            arm.close()
        return False
    run.remarks = list(dict.fromkeys(run.remarks + remarks))
    return True


def measure(
    server: str, setups: Sequence[Setup], context: int, at_once: int, path: Path, run: EngineRun
) -> None:
    """Saves the run at `path` after each case, and the engines' logs beside it."""
    groups = [group for each in setups for group in _groups(server, each, context, path.parent)]
    recorder = _Recorder(run)
    for together in _rounds(groups, at_once):
        names = ", ".join(dict.fromkeys(group.name for group in together))
        print(f"{names}: starting, which takes minutes", file=sys.stderr, flush=True)
        with ExitStack() as stack:
            started = [
                (group, [stack.enter_context(closing(Arm(each))) for each in group.starts])
                for group in together
            ]
            # Nothing is timed while another engine is still starting.
            for group, arms in [each for each in started if _ready(*each, run)]:
                for case in group.cases:
                    recorder.record(group, case, arms)
                    run.save(path)
        run.save(path)
