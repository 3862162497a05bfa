"""The requests of each case, and the figures that one turn of it gives."""

import json
import math
import random
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.engine.results import REPEATS, SAME_LOGPROBS
from dsa_kernels._bench.case import short

TURNS = {"repeat": 1, "prefill": 3, "extend": 5, "decode": 5}
CASES = tuple(TURNS)
BATCHES = (1, 16)
EXTEND_TOKENS = 64
DECODE_TOKENS, SETTLING_STEPS = 100, 8
REPEAT_TOKENS = 48

Figures = Iterator[tuple[str, float]]


def prompt(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(2, 4096), k=length)


class Client:
    """Each case is a method that takes the number of its turn."""

    def __init__(self, engine: Any, context: int, report_path: Path) -> None:
        self.engine, self.context, self.report_path = engine, context, report_path
        self.prompt = prompt(context, seed=0)

    def generate(self, prompts: list[list[int]], tokens: int, **options: Any) -> list[Any]:
        """Greedy. Returns the `meta_info` of each answer."""
        sampling = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
        answers = self.engine.generate(input_ids=prompts, sampling_params=sampling, **options)
        return [answer["meta_info"] for answer in answers]

    def report(self, profiles_extends: bool = False) -> Any:
        options = {"path": str(self.report_path), "profiles_extends": profiles_extends}
        self.engine.collective_rpc("report_to_benchmark", **options)
        return json.loads(self.report_path.read_text())

    def forget_prompts(self) -> None:
        self.report()  # The scheduler is then idle.
        if not self.engine.flush_cache().success:
            raise RuntimeError("SGLang did not flush its prefix cache")

    def warm_up(self) -> Any:
        """Makes SGLang compile what it needs. Returns the plugin's counts."""
        self.generate([self.prompt[: self.context // 4]], SETTLING_STEPS, return_logprob=True)
        return self.report()["calls"]

    def repeat(self, _: int) -> Figures:
        outcomes = set()
        for _ in range(REPEATS):
            self.forget_prompts()
            tokens = self.prompt[: self.context // 4]
            (answer,) = self.generate([tokens], REPEAT_TOKENS, return_logprob=True)
            logprobs = tuple(entry[0] for entry in answer["output_token_logprobs"])
            if len(logprobs) != REPEAT_TOKENS or not all(map(math.isfinite, logprobs)):
                raise RuntimeError(f"the engine's logprobs are {logprobs}")
            outcomes.add(logprobs)
        yield SAME_LOGPROBS, len(outcomes)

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
        """The requests share all but their last page, so that they fit any cache."""
        for batch in BATCHES:
            tails = (prompt(EXTEND_TOKENS, seed=1 + index) for index in range(batch))
            self.report()
            self.generate([self.prompt[:-EXTEND_TOKENS] + tail for tail in tails], DECODE_TOKENS)
            steps = [s for s in self.report()["steps"] if s["is_decode"] and s["requests"] == batch]
            steps = steps[SETTLING_STEPS:]
            if len(steps) < 2:
                raise RuntimeError(f"the first rank did not decode {batch} requests at once")
            name = f"Decode step of {batch}x{short(self.context)}"
            gaps = [later["start_us"] - step["start_us"] for step, later in pairwise(steps)]
            yield f"{name}, ms", median(gaps) / 1000
            yield f"{name}: its graphs on the GPU, ms", median(s["graphs_us"] for s in steps) / 1000
