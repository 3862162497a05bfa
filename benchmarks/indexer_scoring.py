"""Scoring alone: the kernel of the GPUs beyond sm90, as an H100 runs it, beside one in Triton."""

import functools
import os
from dataclasses import fields
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._bench import timing
from dsa_kernels._bench.case import Call, Case, Contender, Refused
from dsa_kernels._families.indexer import peers
from dsa_kernels._families.indexer.layout import PAGE_KEYS
from dsa_kernels._families.indexer.samples import TOLERANCE
from dsa_kernels._families.indexer.workload import IndexerWorkload

K = 2**10
# Requests, the rows of each, and the length of the last.
SHAPES = {
    "decode 8x128K": (8, 1, 128 * K),
    "decode 64x32K": (64, 1, 32 * K),
    "verify 8x128K": (8, 4, 128 * K),
    "prefill 4096x32K": (1, 4096, 32 * K),
}
TRITON_PROGRAMS = (1024, 2048, 8192)  # It gets the fastest.


class ScoringWorkload(IndexerWorkload):
    def new_output(self) -> Tensor:
        return self.weights.new_full((len(self.q), self.table.shape[1] * PAGE_KEYS), torch.nan)

    def is_right(self, output: Any, bit_for_bit: bool) -> bool:
        return all(
            (output[row, : len(scores)] - scores).square().mean().sqrt() <= TOLERANCE * scores.std()
            for row, scores, _ in self.checked_rows
        )


def ours(module: Any, w: ScoringWorkload) -> Call:
    inputs = w.q, w.weights, w.cache, w.table, w.lengths
    options = {"cu_seqlens_q": w.cu_seqlens_q, "layout": w.layout, "out": w.new_output()}
    return functools.partial(module.indexer_scores, *inputs, **options)


def triton_as_on_sm80(module: Any, w: ScoringWorkload) -> Call:
    if not torch.version.cuda or torch.cuda.get_device_capability() < (8, 9):
        raise Refused("it is written for NVIDIA GPUs, and Triton has no e4m3 below sm89")
    out = w.new_output()
    inputs = w.q, w.weights, w.cache, w.table, w.row_requests(), w.lengths, out

    def call(programs: int) -> Tensor:
        module.score(*inputs, programs)
        return out

    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
        if "wgmma" in module.score(*inputs, 1):
            raise Refused("this Triton cannot be held to sm80's instructions")
    calls = [functools.partial(call, programs) for programs in TRITON_PROGRAMS]
    return min(calls, key=lambda call: timing.loop_time([call], 1, cold=False))


PORTABLE = Contender(
    "dsa_kernels", ours, needs_gpu=True, context=lambda: _runtime.library.score_portably("fp16")
)


class ScoringCase(peers.IndexerCase):
    contenders = {  # noqa: RUF012
        "ours": Contender("dsa_kernels", ours),
        "portable": PORTABLE,
        "triton-fp16": Contender("benchmarks.triton_scorer", triton_as_on_sm80, needs_gpu=True),
    }

    def workload(self, device: str) -> ScoringWorkload:
        workload = super().workload(device)
        return ScoringWorkload(*(getattr(workload, field.name) for field in fields(workload)))


def case(label: str, heads: int) -> ScoringCase:
    """Decode and verify alternate between two caches, so that their keys come from DRAM."""
    count, rows, length = SHAPES[label]
    caches, calls = (2, 12) if count > 1 else (1, 2)
    return ScoringCase("indexer-scoring", label, heads, ((rows, length),) * count, 0, caches, calls)


CASES: list[Case] = [case(label, heads) for label in SHAPES for heads in (64, 32)]
