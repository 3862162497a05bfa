# mypy: ignore-errors
"""GPU kernels that only move a case's bytes. Triton comes with both CUDA and ROCm torch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dsa_kernels._bench.case import Call

WARPS = 8
READ_WORDS = 4096  # Four 16-byte loads in flight a thread.
COPY_WORDS = 2048
HALVE_WORDS = 1024  # Two 16-byte loads and one store a thread.


@triton.jit
def _read(words, stride, vectors, sums, BLOCK: tl.constexpr):
    row = tl.program_id(1).to(tl.int64)
    first = tl.program_id(0) * BLOCK
    # A visible multiple of 4 lets the compiler keep 16-byte loads under the mask.
    end = tl.load(vectors + row) * 4
    if first < end:
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(words + row * stride + columns, mask=columns < end, other=0)
        tl.store(sums + row * tl.num_programs(0) + tl.program_id(0), tl.sum(values))


def read(scores: Tensor, ends: Tensor) -> Call:
    """Loads each row up to its end, in whole 16-byte vectors."""
    words = scores.view(torch.int32)
    vectors = (ends * scores.element_size() + 15) // 16
    blocks = triton.cdiv(int(vectors.max()) * 4, READ_WORDS)
    sums = words.new_zeros(len(words), blocks)

    def call() -> Tensor:
        _read[blocks, len(words)](
            words, words.stride(0), vectors, sums, BLOCK=READ_WORDS, num_warps=WARPS
        )
        return sums

    return call


@triton.jit
def _broadcast(source, destinations, size, COPIES: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + index, mask=index < size)
    for copy in tl.static_range(COPIES):
        tl.store(destinations + copy * size + index, values, mask=index < size)


def broadcast(source: Tensor, destinations: Tensor) -> Call:
    """Reads `source` once and writes it to each row of `destinations`."""
    copies, size = destinations.shape
    return lambda: _broadcast[(triton.cdiv(size, COPY_WORDS),)](
        source, destinations, size, COPIES=copies, BLOCK=COPY_WORDS, num_warps=WARPS
    )


@triton.jit
def _halve(source, destination, size, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    low, high = (source + index, source + size + index)
    values = tl.load(low, mask=index < size) ^ tl.load(high, mask=index < size)
    tl.store(destination + index, values, mask=index < size)


def halve(source: Tensor, destination: Tensor) -> Call:
    """Reads `source` once, and writes `destination`, which is half as long."""
    size = len(destination)
    return lambda: _halve[(triton.cdiv(size, HALVE_WORDS),)](
        source, destination, size, BLOCK=HALVE_WORDS, num_warps=WARPS
    )
