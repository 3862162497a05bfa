"""The speeds that the project aims for, and how a run stands against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.results import CONTENDERS, PEERS, Run

ADVERSARIAL_PREFIX = "adversarial"
ADVERSARIAL_SLOWDOWN = 4.0


@dataclass(frozen=True)
class Target:
    cases: str  # A set or one case.
    worst: float | None = None
    mean: float | None = None
    over: Sequence[str] = tuple(PEERS)
    of: str = "ours"


GPU_TARGETS = [
    Target("serving", mean=1.4, worst=0.9),
    Target("hard", mean=1.4, worst=0.8),
    Target("k512", mean=1.0, worst=0.9),
    Target("sweep"),
    Target("prefill 4096x128K", worst=0.88, over=["memory"]),
    Target("decode 64x128K", worst=1.5, over=["sglang"]),
    Target("decode 256x128K", worst=1.5, over=["sglang"]),
    Target("prefill 4096x128K", worst=1.5, over=["sglang"]),
    Target("serving", worst=1.0, over=["sgl-kernel"]),
    Target("decode 1x128K", worst=3.0, over=["sgl-kernel"], of="portable"),
    Target("decode 8x128K", worst=3.0, over=["sgl-kernel"], of="portable"),
    Target("decode 256x128K", worst=2.0, over=["sgl-kernel"], of="portable"),
    Target("rotary", mean=1.0, worst=0.9, over=["sglang"]),
    Target("copy", mean=1.4, worst=1.1, over=["sglang"]),
]
CPU_TARGETS = [
    Target("decode 64x128K", worst=8.0, over=["torch"]),
    *(Target(name, over=["torch"]) for name in ("serving", "hard", "k512", "rotary", "copy")),
]


@dataclass(frozen=True)
class Standing:
    subject: str
    measured: str
    goal: str
    verdict: str  # Empty where there is no goal.


def speedups(run: Run, target: Target) -> dict[str, float]:
    """A case that a rival got right and we did not counts as 0."""
    cases = run.cases(target.cases) or [target.cases]
    return {
        case: run.speedup(case, target.over, target.of) or 0.0
        for case in cases
        if run.best(case, target.over) and target.of in run.row(case)
    }


def mean_of(ratios: Sequence[float]) -> float:
    return geometric_mean(ratios) if all(ratios) else 0.0


def _against_rivals(run: Run, target: Target, ratios: dict[str, float]) -> Standing:
    mean = mean_of(list(ratios.values()))
    worst_case = min(ratios, key=ratios.__getitem__)
    worst = ratios[worst_case]
    rivals = [name for name in target.over if any(run.best(case, [name]) for case in ratios)]
    rival = ", ".join(CONTENDERS[name] for name in rivals)
    rival = f"the best of {rival}" if len(rivals) > 1 else rival
    subject = f"{target.cases}{'' if target.of == 'ours' else f', {target.of},'} over {rival}"
    if target.cases in ratios:
        measured, goal = f"{worst:.2f}x", f"{target.worst}x"
    else:
        measured = f"mean of {len(ratios)} {mean:.2f}x, worst {worst:.2f}x ({worst_case})"
        goal = (f"mean {target.mean}x, " if target.mean else "") + f"worst {target.worst}x"
    if target.worst is None:
        return Standing(subject, measured, "", "")
    met = worst >= target.worst and mean >= (target.mean or 0)
    return Standing(subject, measured, goal, "met" if met else "MISSED")


def _slowdown(subject: str, ratio: float, limit: float) -> Standing:
    verdict = "met" if ratio <= limit else "MISSED"
    return Standing(subject, f"{ratio:.2f}x", f"at most {limit}x", verdict)


def _against_normal_scores(run: Run) -> Iterator[Standing]:
    for case in run.cases("sweep"):
        time = run.best(case, ["ours"])
        normal = run.best(f"decode {case.split()[-1]}", ["ours"])
        if case.startswith(ADVERSARIAL_PREFIX) and time and normal:
            yield _slowdown(f"{case}, time over normal scores", time / normal, ADVERSARIAL_SLOWDOWN)


def _against_a_tenth_of_the_length(run: Run) -> Iterator[Standing]:
    for rows in (1, 64):
        time, tenth = (run.best(f"decode {rows}x{n}", ["ours"]) for n in ("1280K", "128K"))
        if time and tenth:
            yield _slowdown(f"decode {rows}x1280K, time over {rows}x128K", time / tenth, 10.0)


def standings(run: Run) -> list[Standing]:
    """One for each target that the run measured both sides of."""
    on_gpu = run.environment["device"] == "cuda"
    measured = [(t, speedups(run, t)) for t in (GPU_TARGETS if on_gpu else CPU_TARGETS)]
    found = [_against_rivals(run, target, ratios) for target, ratios in measured if ratios]
    if on_gpu:
        found += [*_against_normal_scores(run), *_against_a_tenth_of_the_length(run)]
    return found


def summary(run: Run) -> list[str]:
    return [
        f"{s.verdict:6} {s.subject}: {s.measured}" + (f"; target {s.goal}" if s.goal else "")
        for s in standings(run)
    ]
