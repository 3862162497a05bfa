"""The rotary cases."""

from typing import Any

import torch

from dsa_kernels._bench.case import Call, Case, Contender
from dsa_kernels._families.rotary import peers


def memory_bound(_: Any, w: peers.RotaryWorkload) -> Call:
    """One in-place pass over as many contiguous bytes."""
    return w.q.new_ones(w.q.numel() + w.k.numel()).view(torch.float32).neg_


class RotaryCase(peers.RotaryCase):
    contenders = peers.CONTENDERS | {
        "memory": Contender("torch", memory_bound, computes_nothing=True)
    }


CASES: list[Case] = [
    RotaryCase(layout, tokens)
    for layout in (peers.GQA, peers.MLA)
    for tokens in (1, 64, 1024, 16_384)
]
