"""The top-k cases."""

import importlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benchmarks.distributions import ADVERSARIAL, DISTRIBUTIONS, HARD, ORDINARY
from benchmarks.targets import ADVERSARIAL_PREFIX, ORDINARY_PREFIX
from dsa_kernels import _runtime
from dsa_kernels._bench.case import Call, Case, Contender, short
from dsa_kernels._families.topk import peers
from dsa_kernels._families.topk.workload import TopkWorkload

K, M = 2**10, 2**20


def memory_bound(_: Any, w: TopkWorkload) -> Call:
    if w.scores.is_cuda:
        memory_bounds = importlib.import_module("benchmarks.memory_bounds")
        call: Call = memory_bounds.read(w.scores, w.starts + w.lengths)
        return call
    return w.scores.view(torch.float32).flatten()[: w.live_bytes // 4].sum


MEMORY_BOUND = {"memory": Contender("torch", memory_bound, computes_nothing=True)}
PORTABLE = {
    # What gfx942 runs: no clusters, and 48 KiB of shared memory.
    "portable": Contender(
        "dsa_kernels",
        peers.ours,
        needs_gpu=True,
        context=lambda: _runtime.library.limit_devices(1, 48 * 1024),
    ),
}


@dataclass(frozen=True)
class TopkCase(peers.TopkCase):
    contenders = MEMORY_BOUND | peers.CONTENDERS | PORTABLE

    distribution: str = "normal"

    def shaped(self, normal: Tensor) -> Tensor:
        return DISTRIBUTIONS[self.distribution](normal)


class RawCase(TopkCase):
    """Its peers' times are in recorded_peers.py."""

    contenders = MEMORY_BOUND | {"ours": peers.POSITIONS_CONTENDERS["ours"]}


class BatchCase(TopkCase):
    """It is held against our own time on a neighbouring batch (targets.NEIGHBOURS)."""

    contenders = {"ours": peers.CONTENDERS["ours"]}  # noqa: RUF012


def decode(set_name: str, label: str, rows: int, length: int, **options: Any) -> TopkCase:
    return TopkCase(set_name, f"{label} {rows}x{short(length)}", (length,) * rows, **options)


def straggler(set_name: str, rows: int, length: int) -> TopkCase:
    """Short rows, and one long one at the end."""
    name = f"decode {rows - 1}x8K+{short(length)}"
    return TopkCase(set_name, name, (8 * K,) * (rows - 1) + (length,))


def prefill(set_name: str, label: str, rows: int, length: int, **options: Any) -> TopkCase:
    """Causal rows, the last of which has `length` scores."""
    lengths = tuple(range(length - rows + 1, length + 1))
    name, calls = f"{label} {rows}x{short(length)}", 4 if rows >= 1024 else 50
    return TopkCase(
        set_name, name, lengths, ragged=True, capacity=0, calls=calls, always_loops=True, **options
    )


def unaligned(rows: int, length: int) -> TopkCase:
    starts = tuple(row % 3 + 1 for row in range(rows))
    return prefill("sweep", "unaligned", rows, length, starts=starts)


_MIXED = tuple(round(2048 * 64 ** (i / 63)) for i in range(64))
# Each name's lengths and the width of its scores.
_DECODE_STEPS = {
    **{
        f"{rows}x{n}K": ((n * K,) * rows, 128 * K)
        for rows in (1, 8, 32, 64, 256)
        for n in (8, 32, 128)
    },
    "1x1M": ((M,), M),
    "1x8K in 1M": ((8 * K,), M),
    "1x128K in 1M": ((128 * K,), M),
    "64 mixed": (_MIXED, 128 * K),
    "255x8K+128K": ((8 * K,) * 255 + (128 * K,), 128 * K),
}
_PAGED = [
    TopkCase("paged", f"paged {name}", lengths, capacity=width)
    for name, (lengths, width) in _DECODE_STEPS.items()
]
_RAW = [
    RawCase("raw", f"raw {name}", lengths, ragged=True, capacity=width)
    for name, (lengths, width) in _DECODE_STEPS.items()
]

_SERVING = [
    *(
        decode("serving", "decode", rows, length * K)
        for rows in (1, 8, 32, 64, 128, 256)
        for length in (8, 32, 128)
    ),
    decode("serving", "decode", 1, M),
    decode("serving", "decode", 16, M),
    TopkCase("serving", "decode 64 mixed", _MIXED),
    straggler("serving", 64, 128 * K),
    *(prefill("serving", "prefill", 4096, length * K) for length in (8, 32, 128)),
]

_HARD = [decode("hard", d, rows, 128 * K, distribution=d) for d in HARD for rows in (8, 256)]

_K512 = [
    decode("k512", f"k512 {name}", rows, 128 * K, k=512, dtype=getattr(torch, name))
    for rows in (8, 256)
    for name in ("float32", "bfloat16")
]

# Each is also a case with normal scores.
_ADVERSARIAL_SHAPES = [(rows, 128 * K) for rows in (8, 16, 24, 64, 256)]
_ADVERSARIAL_SHAPES += [(8, 200 * K), (7, 256 * K), (1, M), (16, M)]

_SWEEP = [
    *(decode("sweep", "decode", rows, 128 * K) for rows in (4, 16, 24, 48, 96, 160, 512)),
    *(decode("sweep", "decode", 8, n) for n in (3000, 16 * K + 1, 50_000, 90_000, 200 * K)),
    *(decode("sweep", "decode", 64, n) for n in (3000, 16 * K + 1, 50_000, 90_000, 200 * K)),
    *(decode("sweep", "decode", 192, n) for n in (16 * K + 1, 50_000)),
    decode("sweep", "decode", 768, 8 * K),
    decode("sweep", "decode", 7, 256 * K),
    decode("sweep", "decode", 4, 512 * K),
    *(straggler("sweep", rows, 128 * K) for rows in (128, 256, 384, 768)),
    *(straggler("sweep", rows, M) for rows in (64, 256, 768)),
    # Ten times the usual length.
    *(decode("sweep", "decode", rows, 1280 * K) for rows in (1, 64)),
    prefill("sweep", "prefill", 1024, 16 * K),
    prefill("sweep", "prefill", 1024, 64 * K),
    *(unaligned(rows, 128 * K) for rows in (8, 256)),
    unaligned(4096, 8 * K),
    *(decode("sweep", "page64", rows, 128 * K, page_size=64) for rows in (8, 256)),
    *(decode("sweep", "bfloat16", rows, 128 * K, dtype=torch.bfloat16) for rows in (8, 256)),
    *(
        decode("sweep", "cold", rows, length * K, cold=True, always_loops=True)
        for rows, length in ((8, 128), (64, 32), (64, 128))
    ),
    *(
        decode("sweep", f"{ADVERSARIAL_PREFIX} {d}", rows, length, distribution=d)
        for d in ADVERSARIAL
        for rows, length in _ADVERSARIAL_SHAPES
    ),
    *(
        decode("sweep", f"{ORDINARY_PREFIX} {d}", rows, length * K, distribution=d)
        for d in ORDINARY
        for rows, length in ((8, 8), (8, 128), (64, 128), (256, 128))
    ),
]


def batch(name: str, *groups: tuple[int, int], capacity: int = M, **options: Any) -> TopkCase:
    """Each group is a number of rows and their length."""
    lengths = tuple(length for rows, length in groups for _ in range(rows))
    return BatchCase("batches", name, lengths, capacity=capacity, page_size=64, **options)


def extend(name: str, is_packed: bool) -> TopkCase:
    """128 requests of 4K cached and 16 new tokens."""
    rows = range(128 * 16)
    lengths = tuple(4 * K + row % 16 + 1 for row in rows)
    starts = tuple(row // 16 * (4 * K + 16) * is_packed for row in rows)
    return BatchCase(
        "batches", name, lengths, ragged=True, capacity=0, starts=starts, calls=4, always_loops=True
    )


_BATCHES = [
    batch("8x128K and 248 empty", (8, 128 * K), (248, 0)),
    batch("8x128K in 1M", (8, 128 * K)),
    batch("8x1M and 248 empty", (8, M), (248, 0)),
    batch("8x1M", (8, M)),
    batch("17x1M+239x8K", (17, M), (239, 8 * K)),
    batch("17x1M+103x8K", (17, M), (103, 8 * K)),
    batch("drafts 20x512K+236x8K", (20, 512 * K), (236, 8 * K)),
    batch("drafts 4x512K+252x8K", (4, 512 * K), (252, 8 * K)),
    batch("512x4K in 1M", (512, 4 * K)),
    batch("512x4K in 4K", (512, 4 * K), capacity=4 * K),
    extend("extend packed", is_packed=True),
    extend("extend apart", is_packed=False),
    batch("8x32K sorted", (8, 32 * K), capacity=128 * K, is_sorted=True),
    batch("8x32K unsorted", (8, 32 * K), capacity=128 * K),
]

CASES: list[Case] = [*_PAGED, *_RAW, *_SERVING, *_HARD, *_K512, *_SWEEP, *_BATCHES]
