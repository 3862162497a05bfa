"""Rotary embedding's machine code on any bits, NaNs and denormals among them."""

import itertools
import random

import pytest
import torch

import dsa_kernels as dk
from dsa_kernels._families.rotary.samples import DTYPES
from helpers.interpreter.comparison import compare_call

# Tokens, the size of a head, and how much of it turns.
SHAPES = [(5, 10, 6), (3, 128, 128), (7, 128, 64), (160, 128, 128), (1300, 128, 128)]


def any_bits(*shape, dtype):
    return torch.randint(256, (*shape, dtype.itemsize), dtype=torch.uint8).view(dtype).view(shape)


def check(gpu, dtype, cache_type, is_neox, stores, tokens, head, width):
    q, k = (any_bits(tokens, heads, head, dtype=dtype) for heads in (13, 3))
    value, cache = any_bits(tokens, 3 * head, dtype=dtype), torch.randn(50, width).to(cache_type)
    if random.random() < 0.3:
        cache = any_bits(50, width, dtype=cache_type)
    index_type = random.choice([torch.int32, torch.int64])
    positions = torch.randint(50, (tokens,), dtype=index_type)
    slots = torch.randperm(tokens, dtype=index_type)

    def call():
        written = q.clone(), k.clone(), *torch.zeros(2, tokens, 3 * head, dtype=dtype)
        store = dk.FusedSetKVBufferArg(value, *written[2:], slots) if stores else None
        dk.apply_rope_with_cos_sin_cache_inplace(
            *written[:2], cache, positions, is_neox=is_neox, fused_args=store
        )
        return written

    compare_call(gpu, f"{tokens} tokens, {width} of {head}, {is_neox=}, {stores=}", call)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("cache_type", DTYPES, ids=str)
def test_every_pair_of_types(gpu, dtype, cache_type):
    for is_neox, stores, shape in itertools.product((True, False), (True, False), SHAPES):
        if shape[0] < 100 or cache_type in (dtype, torch.float32):
            check(gpu, dtype, cache_type, is_neox, stores, *shape)
