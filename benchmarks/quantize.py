"""The cases of quantising and storing."""

from typing import Any

import torch

from dsa_kernels._bench.case import Call, Case, Contender
from dsa_kernels._families.quantize import peers
from dsa_kernels._families.quantize.samples import JOBS


def memory_bound(bounds: Any, w: peers.QuantizeWorkload) -> Call:
    """Reads the input, and writes half as many bytes to one place."""
    words = w.vectors.view(torch.int32).flatten()
    halve: Call = bounds.halve(words, words.new_empty(len(words) // 2))
    return halve


class QuantizeCase(peers.QuantizeCase):
    contenders = peers.CONTENDERS | {
        "memory": Contender(
            "benchmarks.memory_bounds", memory_bound, needs_gpu=True, computes_nothing=True
        )
    }


CASES: list[Case] = [
    QuantizeCase(job, tokens, hadamard)
    for job in JOBS
    for hadamard in ((False,) if job == "attention_keys" else (False, True))
    for tokens in (64, 8192)
]
