"""The sample calls of quantising and storing."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Literal, get_args

import torch
from torch import Generator

import dsa_kernels as dk
from dsa_kernels import reference
from dsa_kernels._families.sample import Sample, Samples, Tensors, log_uniform, normal

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
HEADS = 5

Job = Literal["queries", "indexer_keys", "attention_keys"]
JOBS: tuple[Job, ...] = get_args(Job)


@dataclass(frozen=True)
class QuantizeSample(Sample):
    job: Job
    dtype: torch.dtype
    rows: int
    skipped: int = 0  # Elements ahead of each vector. An odd number unaligns them.
    hadamard: bool = False
    power_of_two: bool = False
    fp8: torch.dtype = torch.float8_e4m3fn
    page_size: int = 64
    layout: str = "plain"

    def tensors(self, generator: Generator) -> Tensors:
        rows, size = self.rows, 576 if self.job == "attention_keys" else 128
        leading = (rows, HEADS) if self.job == "queries" else (rows,)
        magnitudes = (3 * normal(generator, *leading, 1)).clamp(max=8).exp()
        t = {"in": (normal(generator, *leading, self.skipped + size) * magnitudes).to(self.dtype)}
        if self.job == "queries":
            t["weights"] = normal(generator, *leading).to(self.dtype)
            t["out"] = torch.zeros(*leading, size, dtype=torch.uint8)
            t["out_weights"] = torch.zeros(leading, dtype=torch.float32)
            return t
        pages = rows // self.page_size + 2
        slots = pages * self.page_size if self.job == "indexer_keys" else rows + 2
        shape = (pages, 132 * self.page_size) if self.job == "indexer_keys" else (slots, 656)
        t["cache"] = torch.zeros(shape, dtype=torch.uint8)
        t["slots"] = torch.randperm(slots, generator=generator)[:rows]
        t["slots"][7::8] = -1  # Padding.
        if self.is_wild:
            t["slots"][::4], t["slots"][1::9] = slots, -2
        return t

    def _run(self, functions: Any, t: Tensors) -> None:
        vectors = t["in"][..., self.skipped :]
        options = {"hadamard": self.hadamard, "power_of_two": self.power_of_two, "dtype": self.fp8}
        if self.job == "queries":
            q, weights = functions.quantize_indexer_queries(vectors, t["weights"], **options)
            t["out"].copy_(q.view(torch.uint8))
            t["out_weights"].copy_(weights)
        elif self.job == "indexer_keys":
            functions.store_indexer_keys(
                vectors, t["cache"], t["slots"], layout=self.layout, **options
            )
        else:
            functions.store_attention_keys(
                vectors, t["cache"], t["slots"], power_of_two=self.power_of_two
            )

    def call(self, t: Tensors) -> None:
        self._run(dk, t)

    def reference(self, t: Tensors) -> None:
        self._run(reference, t)


def _launches() -> Iterator[QuantizeSample]:
    for job, dtype, skipped in itertools.product(JOBS, DTYPES, (0, 1)):
        yield QuantizeSample(job, dtype, 37, skipped)
        yield QuantizeSample(job, dtype, 37, skipped, True, True, FP8_TYPES[1], 16, "tiled")


def _draw(random: Random) -> QuantizeSample:
    return QuantizeSample(
        random.choice(JOBS),
        random.choice(DTYPES),
        rows=log_uniform(random, 1, 256),
        skipped=random.choice([0, 0, 1, 64]),
        hadamard=random.random() < 0.5,
        power_of_two=random.random() < 0.5,
        fp8=random.choice(FP8_TYPES),
        page_size=random.choice([16, 64, 256]),
        layout=random.choice(["plain", "tiled"]),
        is_wild=random.random() < 0.5,
    )


SAMPLES = Samples(
    forms=lambda rows: [QuantizeSample(job, torch.bfloat16, rows) for job in JOBS],
    quick=[QuantizeSample(job, torch.bfloat16, 37, hadamard=True) for job in JOBS],
    launches=[*_launches()],
    draw=_draw,
    wrong_value=QuantizeSample("indexer_keys", torch.bfloat16, 5, is_wild=True),
)
