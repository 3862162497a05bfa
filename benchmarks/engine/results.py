"""What a run of the engine records, its JSON file and its table. Needs no torch."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.tables import as_text, table

REPEATS = 4
SAME_LOGPROBS = f"Sets of logprobs from {REPEATS} greedy runs"
_PREFILL = "Prefill of 128K, ms"
_EXTEND = "Extend of 64 on 128K: scoring and selection, ms"
_STEPS = [f"Decode step of {batch}x128K, ms" for batch in (1, 16)]
_GRAPHS = [f"Decode step of {batch}x128K: its graphs on the GPU, ms" for batch in (1, 16)]
# The least speedups that the project aims for, on an H100. Other prefills and graphs must not lose.
TARGETS = {
    ("sglang-rank", _PREFILL): 1.35,
    ("sglang-glm", _PREFILL): 1.12,
    ("sglang-v32", _PREFILL): 1.05,
    ("vllm-glm", _PREFILL): 1.13,
    **{("sglang-rank", name): 1.08 for name in _GRAPHS},
    **{("vllm-rank", name): 1.12 for name in _GRAPHS},
    ("sglang-spec", _GRAPHS[1]): 1.14,
    ("vllm-spec", _GRAPHS[1]): 1.12,
    **{("sglang-eagle", name): 1.15 for name in _GRAPHS},
    **{("sglang-deep", name): 1.0 for name in _STEPS},
    **{(f"sglang-{name}", _EXTEND): 3.0 for name in ("v32", "glm")},
}


@dataclass
class Figure:
    """Each arm has a value from each of its turns."""

    setup: str
    model: str
    name: str
    with_plugin: list[float] = field(default_factory=list)
    without: list[float] = field(default_factory=list)

    @property
    def is_comparable(self) -> bool:
        """An arm may have failed, or have run no graphs."""
        return all(values and min(values) > 0 for values in (self.with_plugin, self.without))

    def cells(self) -> list[str]:
        ours, theirs = median(self.with_plugin), median(self.without)
        if self.name == SAME_LOGPROBS:
            values, target, is_met = [f"{theirs:.0f}", f"{ours:.0f}", ""], "1 set", ours == 1
        else:
            values = [f"{ms:,.{0 if ms >= 100 else 2}f}" for ms in (theirs, ours)]
            values.append(f"{theirs / ours:.2f}x")
            least = TARGETS.get((self.setup, self.name), self.name in (_PREFILL, *_GRAPHS))
            target, is_met = f"{least:.2f}x" if least else "", theirs >= least * ours
        return [
            as_text(self.model),
            as_text(self.name),
            *values,
            target + ": **missed**" * (not is_met),
        ]


@dataclass
class EngineRun:
    environment: dict[str, str]
    figures: list[Figure] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def figure(self, setup: str, model: str, name: str) -> Figure:
        """Adds it if it is new."""
        for figure in self.figures:
            if (figure.setup, figure.name) == (setup, name):
                return figure
        self.figures.append(Figure(setup, model, name))
        return self.figures[-1]

    @classmethod
    def load(cls, path: Path) -> "EngineRun":
        content = json.loads(path.read_text())
        return cls(**content | {"figures": [Figure(**each) for each in content["figures"]]})

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")


def as_table(figures: Iterable[Figure]) -> str:
    columns = ["Model", "Case", "Without", "With the plugin", "Speedup", "Target"]
    return table(columns, (figure.cells() for figure in figures if figure.is_comparable))
