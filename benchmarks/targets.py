"""The speeds that the project aims for, and how a run stands against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.results import CONTENDERS, PEERS, Run

ADVERSARIAL_PREFIX = "adversarial"
ORDINARY_PREFIX = "ordinary"
# The most that a case may take, in times that of normal scores in the same shape.
SLOWDOWNS = {ADVERSARIAL_PREFIX: 8.0, ORDINARY_PREFIX: 2.0}
# A batch, the neighbour that it is held against, and the most that it may take in times that.
NEIGHBOURS = [
    ("8x128K and 248 empty", "8x128K in 1M", 1.5),
    ("8x1M and 248 empty", "8x1M", 1.5),
    ("17x1M+239x8K", "17x1M+103x8K", 1.5),
    ("drafts 20x512K+236x8K", "drafts 4x512K+252x8K", 2.0),
    ("512x4K in 1M", "512x4K in 4K", 1.5),
    ("extend packed", "extend apart", 1.5),
    ("8x32K sorted", "8x32K unsorted", 2.0),
    ("decode 1x1280K", "decode 1x128K", 10.0),
    ("decode 64x1280K", "decode 64x128K", 10.0),
]
# Each of the indexer's uneven batches, and the same work spread evenly.
EVEN_BATCHES = [
    (f"indexer-uneven {uneven} h{heads}", f"indexer-uneven {even} h{heads}")
    for uneven, even in [
        ("128K+63x2K", "64x4064"),
        ("128K+63x4K", "64x6080"),
        ("2049+63x1-rows", "64x33-rows"),
        ("193+63x1-rows", "64x4-rows"),
    ]
    for heads in (64, 32)
]
UNEVEN_SLOWDOWN = 1.5
# On an H100, the portable scorer may take 1.1 times these microseconds, with 64 heads and with 32.
# They are those of a bare kernel that is told its work by the host and checks nothing.
BARE_SCORING_US = {
    "decode 8x128K": (65, 58),
    "decode 64x32K": (121, 108),
    "verify 8x128K": (210, 109),
    "prefill 4096x32K": (5683, 2848),
}
BARE_SCORING_SLOWDOWN = 1.1
# In a layer, rotary may trail SGLang by the larger of these.
ROTARY_MARGIN, ROTARY_MARGIN_US = 0.03, 0.3
COPY_HOST_US = 25  # Of an eager call.


@dataclass(frozen=True)
class Target:
    cases: str  # A set or one case.
    worst: float | None = None
    mean: float | None = None
    over: Sequence[str] = tuple(PEERS)
    of: str = "ours"


# Their cases are timed in a loop under either method.
INDEXER_TARGETS = [
    Target("indexer-decode", mean=1.2, worst=0.97, over=["sglang"]),
    Target("indexer-decode", mean=1.05, worst=0.97, over=["deepgemm"]),
    Target("indexer-verify", mean=1.8, worst=0.97, over=["sglang"]),
    Target("indexer-verify", mean=1.08, worst=0.97, over=["deepgemm"]),
    Target("indexer-verify6", over=["sglang"]),
    Target("indexer-verify6", over=["deepgemm"]),
    Target("indexer-extend", mean=4.5, worst=0.97, over=["sglang"]),
    Target("indexer-extend", mean=1.2, worst=0.97, over=["deepgemm"]),
    Target("indexer-prefill", mean=1.25, worst=0.97, over=["sglang"]),
    Target("indexer-prefill", mean=1.15, worst=0.97, over=["deepgemm"]),
    Target("indexer-scoring", worst=1.0, over=["triton-fp16"], of="portable"),
]
QUANTIZE_TARGETS = [
    Target(f"quantize {case}", worst=1 / 1.3, over=["memory"])
    for case in (
        *("queries 8192", "queries 8192 hadamard", "indexer_keys 8192"),
        *("indexer_keys 8192 hadamard", "attention_keys 8192"),
    )
]
FP8_ATTENTION = ["sgl-flash-mla", "vllm-flash-mla", "triton", "torch"]
ATTENTION_TARGETS = [
    Target("attention-decode", mean=1.55, worst=1.15, over=FP8_ATTENTION),
    Target("attention-verify", mean=1.6, worst=1.15, over=FP8_ATTENTION),
    Target("attention-prefill8", mean=2.3, worst=1.15, over=FP8_ATTENTION),
    Target("attention-prefill16", mean=1.75, worst=1.15, over=FP8_ATTENTION),
    Target("attention-prefill8", over=["bf16-flash-mla"]),
    Target("attention-prefill16", over=["bf16-flash-mla"]),
    Target("attention-wide", over=FP8_ATTENTION),
]
LAYER_TARGETS = [
    Target("paged", mean=1.55, worst=1.0, over=["sglang", "deepselect"]),
    Target("raw", mean=1.35, worst=0.95, over=["vllm", "gvr", "hpc-ops"]),
    Target("prefill 4096x128K", worst=0.88, over=["memory"]),
    *QUANTIZE_TARGETS,
    Target("copy", mean=2.0, worst=1.0, over=["sglang"]),
    *INDEXER_TARGETS,
    Target("indexer-layer", worst=1.0, over=["sglang"]),
    Target("indexer-layer", worst=1.0, over=["deepgemm"]),
    *ATTENTION_TARGETS,
    Target("attention-layer", worst=1.0, over=FP8_ATTENTION),
]
LOOP_TARGETS = [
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
    *QUANTIZE_TARGETS,
    Target("copy", mean=1.4, worst=1.1, over=["sglang"]),
    *INDEXER_TARGETS,
    *ATTENTION_TARGETS,
]
CPU_TARGETS = [
    Target("attention-decode 8 h16", worst=2.0, over=["torch"]),
    *(Target(f"indexer-decode 8x32K h{heads}", worst=3.0, over=["torch"]) for heads in (64, 32)),
    Target("decode 64x128K", worst=8.0, over=["torch"]),
    *(
        Target(name, over=["torch"])
        for name in ("serving", "hard", "k512", "quantize", "rotary", "copy")
    ),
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
        measured, goal = f"{worst:.2f}x", f"{round(target.worst or 0, 2)}x"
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


def _worst_of(
    run: Run, kind: str, pairs: Sequence[tuple[str, str]], limit: float, of: str = "ours"
) -> list[Standing]:
    """The pair whose first case takes longest beside its second, if the run has any."""
    ratios = {}
    for case, neighbour in pairs:
        time, other = (run.best(name, [of]) for name in (case, neighbour))
        if time and other:
            ratios[f"{case}, time over {neighbour}"] = time / other
    if not ratios:
        return []
    subject = max(ratios, key=ratios.__getitem__)
    among = f"worst of {len(ratios)} {kind}: " if len(ratios) > 1 else ""
    return [_slowdown(among + subject, ratios[subject], limit)]


def slowdowns(run: Run) -> list[Standing]:
    """Our times on awkward inputs, each over our time on an easy one."""
    found = _worst_of(run, "uneven batches", EVEN_BATCHES, UNEVEN_SLOWDOWN)
    found += _worst_of(run, "uneven batches, portable", EVEN_BATCHES, UNEVEN_SLOWDOWN, "portable")
    if run.environment["device"] == "cuda" and run.method == "loop":
        for kind, limit in SLOWDOWNS.items():
            cases = [case for case in run.cases("sweep") if case.split()[0] == kind]
            pairs = [(case, f"decode {case.split()[-1]}") for case in cases]
            found += _worst_of(run, f"{kind} cases", pairs, limit)
        for case, neighbour, limit in NEIGHBOURS:
            found += _worst_of(run, "", [(case, neighbour)], limit)
    return found


def _rotary_in_a_layer(run: Run) -> Iterator[Standing]:
    for case in run.cases("rotary"):
        ours, theirs = (run.best(case, [name]) for name in ("ours", "sglang"))
        if ours and theirs:
            margin = max(ROTARY_MARGIN * theirs, ROTARY_MARGIN_US)
            verdict = "met" if ours - theirs <= margin else "MISSED"
            subject = f"{case}, time minus SGLang's"
            yield Standing(subject, f"{ours - theirs:+.2f} us", f"at most {margin:.2f} us", verdict)


def _copy_on_the_host(run: Run) -> Iterator[Standing]:
    ours = (r for r in run.results if (r.set, r.contender) == ("copy", "ours"))
    if times := {result.case: result.host_us for result in ours if result.host_us}:
        case = max(times, key=times.__getitem__)
        verdict = "met" if times[case] <= COPY_HOST_US else "MISSED"
        subject = f"worst of {len(times)}: {case}, the host's time"
        yield Standing(subject, f"{times[case]:.1f} us", f"at most {COPY_HOST_US} us", verdict)


def _portable_scoring(run: Run) -> Iterator[Standing]:
    ratios = {}
    for label, times in BARE_SCORING_US.items():
        for heads, bare in zip((64, 32), times, strict=True):
            if time := run.best(case := f"indexer-scoring {label} h{heads}", ["portable"]):
                ratios[case] = time / bare
    if ratios and "H100" in run.environment["hardware"]:
        case = max(ratios, key=ratios.__getitem__)
        subject = f"worst of {len(ratios)}: {case}, portable, time over a bare kernel's"
        yield _slowdown(subject, ratios[case], BARE_SCORING_SLOWDOWN)


def standings(run: Run) -> list[Standing]:
    """One for each target that the run measured both sides of."""
    if run.environment["device"] != "cuda":
        targets, others = CPU_TARGETS, []
    elif run.method == "layer":
        targets, others = LAYER_TARGETS, [*_rotary_in_a_layer(run)]
    else:
        targets, others = LOOP_TARGETS, []
    others += [*slowdowns(run), *_copy_on_the_host(run), *_portable_scoring(run)]
    measured = [(target, speedups(run, target)) for target in targets]
    return [_against_rivals(run, target, ratios) for target, ratios in measured if ratios] + others


def summary(run: Run) -> list[str]:
    return [
        f"{s.verdict:6} {s.subject}: {s.measured}" + (f"; target {s.goal}" if s.goal else "")
        for s in standings(run)
    ]
