"""The requests of each case, and the figures that one turn of it gives."""

import json
import math
import random
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, Protocol

from benchmarks.engine import probe
from benchmarks.engine.results import REPEATS, SAME_LOGPROBS
from benchmarks.engine.setups import BATCHES
from dsa_kernels._bench.case import short

TURNS = {"repeat": 1, "prefill": 3, "extend": 5, "decode": 5}
EXTEND_TOKENS = 64
DECODE_TOKENS, SETTLING_STEPS = 100, 8
REPEAT_TOKENS = 48
SHORT_PROMPT = 300  # Without the plugin, a server would give it dense attention.

Figures = Iterator[tuple[str, float]]


def prompt(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(2, 4096), k=length)


class Engine(Protocol):
    def generate(self, prompts: list[list[int]], tokens: int, logprobs: bool) -> list[float]:
        """Greedy. Returns the last prompt's logprobs, if asked."""

    def ask_for_report(self) -> None:
        """Returns once the probe has written it."""

    def forget_prompts(self) -> bool: ...


class Client:
    """Each case is a method. One that is timed takes the number of its turn."""

    def __init__(self, engine: Engine, context: int, folder: Path) -> None:
        self.engine, self.context, self.folder = engine, context, folder
        self.prompt = prompt(context, seed=0)

    def generate(self, prompts: list[list[int]], tokens: int) -> None:
        self.engine.generate(prompts, tokens, False)

    def logprobs(self, prompts: list[list[int]]) -> tuple[float, ...]:
        """Of the last prompt, with nothing cached."""
        self.forget_prompts()
        logprobs = tuple(self.engine.generate(prompts, REPEAT_TOKENS, True))
        if len(logprobs) != REPEAT_TOKENS or not all(map(math.isfinite, logprobs)):
            raise RuntimeError(f"the engine's logprobs are {logprobs}")
        return logprobs

    def report(self, profiles_extends: bool = False) -> Any:
        (self.folder / probe.PROFILES).unlink(missing_ok=True)
        if profiles_extends:
            (self.folder / probe.PROFILES).touch()
        self.engine.ask_for_report()
        return json.loads((self.folder / probe.REPORT).read_text())

    def forget_prompts(self) -> None:
        self.report()  # The scheduler is then idle.
        if not self.engine.forget_prompts():
            raise RuntimeError("the server did not flush its prefix cache")

    def warm_up(self) -> Any:
        """Makes the server compile what it needs. Returns the plugin's counts."""
        self.engine.generate([self.prompt[: self.context // 4]], SETTLING_STEPS, True)
        return self.report()["calls"]

    def sharing_a_prefix(self, batch: int) -> list[list[int]]:
        """They share all but their last page, so that they fit any cache."""
        tails = (prompt(EXTEND_TOKENS, seed=1 + index) for index in range(batch))
        return [self.prompt[:-EXTEND_TOKENS] + tail for tail in tails]

    def audit(self) -> Any:
        self.forget_prompts()
        for batch in BATCHES:
            self.generate(self.sharing_a_prefix(batch), SETTLING_STEPS)
        return self.report()["audit"]

    def invariance(self) -> list[set[tuple[float, ...]]]:
        """For a short prompt and a long one, its logprobs alone and behind fifteen others."""
        others = [prompt(100 + 333 * index, seed=200 + index) for index in range(15)]
        prompts = (self.prompt[:length] for length in (SHORT_PROMPT, self.context // 8))
        return [{self.logprobs([each]), self.logprobs([*others, each])} for each in prompts]

    def repeat(self, _: int) -> Figures:
        tokens = self.prompt[: self.context // 4]
        yield SAME_LOGPROBS, len({self.logprobs([tokens]) for _ in range(REPEATS)})

    def prefill(self, _: int) -> Figures:
        self.forget_prompts()
        start = time.perf_counter()
        self.generate([self.prompt], 1)
        yield f"Prefill of {short(self.context)}, ms", (time.perf_counter() - start) * 1000

    def extend(self, turn: int) -> Figures:
        self.generate([self.prompt], 1)
        self.report(profiles_extends=True)
        self.generate([self.prompt + prompt(EXTEND_TOKENS, seed=100 + turn)], 1)
        (step,) = (step for step in self.report()["steps"] if not step["is_decode"])
        name = f"Extend of {EXTEND_TOKENS} on {short(self.context)}: scoring and selection, ms"
        yield name, step["indexer_us"] / 1000

    def decode(self, _: int) -> Figures:
        for batch in BATCHES:
            self.report()
            self.generate(self.sharing_a_prefix(batch), DECODE_TOKENS)
            steps = [s for s in self.report()["steps"] if s["is_decode"] and s["requests"] == batch]
            steps = steps[SETTLING_STEPS:]
            if len(steps) < 2:
                raise RuntimeError(f"the first rank did not decode {batch} requests at once")
            name = f"Decode step of {batch}x{short(self.context)}"
            gaps = [later["start_us"] - step["start_us"] for step, later in pairwise(steps)]
            yield f"{name}, ms", median(gaps) / 1000
            yield f"{name}: its graphs on the GPU, ms", median(s["graphs_us"] for s in steps) / 1000
