"""The metadata copy's machine code, on tensors at any alignment with guard words around them."""

import pytest
import torch

from dsa_kernels._families.metadata_copy.samples import CopySample, SGLangCopySample
from helpers.interpreter.comparison import compare_call

GUARD = 8


def check(gpu, sample, offset):
    before = sample.tensors(torch.Generator())

    def call():
        guarded, tensors = [], {}
        for name, each in before.items():
            guarded.append(torch.full((each.numel() + 2 * GUARD,), -9, dtype=each.dtype))
            tensors[name] = guarded[-1][GUARD + offset : offset - GUARD].view_as(each).copy_(each)
        sample.call(tensors)
        return guarded

    compare_call(gpu, sample, call)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("shape", [(3, 700), (70, 33), (9, 150004)], ids=str)
def test_every_count_of_destinations(gpu, shape, offset):
    for destinations in range(1, 6):
        check(gpu, CopySample(*shape, destinations), offset)
        check(gpu, CopySample(*shape, destinations, live_only=True), offset)
    for destinations in (1, 3):
        check(gpu, SGLangCopySample(*shape, destinations), offset)
