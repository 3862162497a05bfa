"""The top-k cases."""

from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.case import Case, short
from benchmarks.distributions import ADVERSARIAL, DISTRIBUTIONS, HARD
from benchmarks.targets import ADVERSARIAL_PREFIX
from benchmarks.topk_contenders import CONTENDERS
from benchmarks.topk_workload import TopkWorkload

K, M = 2**10, 2**20
# A decode graph is captured for the longest context, so the host never learns the live lengths.
DECODE_CAPACITY = 128 * K
# Whole pages, and a row pitch that every peer accepts.
WIDTH_MULTIPLE = 64


@dataclass(frozen=True)
class TopkCase(Case):
    contenders = CONTENDERS

    set: str
    label: str
    lengths: tuple[int, ...]
    distribution: str = "normal"
    k: int = 2048
    dtype: torch.dtype = torch.float32
    ragged: bool = False
    unaligned: bool = False
    page_size: int = 1
    calls: int = 50
    cold: bool = False

    @property
    def name(self) -> str:
        return self.label

    @property
    def elements(self) -> int:
        return sum(self.lengths)

    def smallest(self) -> "TopkCase":
        return TopkCase("", "", (8 * K,) * 2, k=self.k, dtype=self.dtype, ragged=self.ragged)

    def workload(self, device: str) -> TopkWorkload:
        rows = len(self.lengths)
        row_numbers = torch.arange(rows, dtype=torch.int32, device=device)
        starts = row_numbers % 3 + 1 if self.unaligned else torch.zeros_like(row_numbers)
        lengths = torch.tensor(self.lengths, dtype=torch.int32, device=device)
        width = max(int((starts + lengths).max()), 0 if self.ragged else DECODE_CAPACITY)
        width += -width % WIDTH_MULTIPLE
        scores = DISTRIBUTIONS[self.distribution](torch.randn(rows, width, device=device))
        table = None
        if not self.ragged:
            pages = width // self.page_size
            table = torch.randperm(pages, device=device).int() + row_numbers[:, None] * pages
        cold_calls = self.calls if self.cold else 0
        return TopkWorkload(
            scores.to(self.dtype), self.k, lengths, starts, table, self.page_size, cold_calls
        )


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
    return TopkCase(set_name, name, lengths, ragged=True, calls=calls, **options)


_SERVING = [
    *(
        decode("serving", "decode", rows, length * K)
        for rows in (1, 8, 32, 64, 128, 256)
        for length in (8, 32, 128)
    ),
    decode("serving", "decode", 1, M),
    decode("serving", "decode", 16, M),
    TopkCase("serving", "decode 64 mixed", tuple(round(2048 * 64 ** (i / 63)) for i in range(64))),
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
    *(prefill("sweep", "unaligned", rows, 128 * K, unaligned=True) for rows in (8, 256)),
    prefill("sweep", "unaligned", 4096, 8 * K, unaligned=True),
    *(decode("sweep", "page64", rows, 128 * K, page_size=64) for rows in (8, 256)),
    *(decode("sweep", "bfloat16", rows, 128 * K, dtype=torch.bfloat16) for rows in (8, 256)),
    *(
        decode("sweep", "cold", rows, length * K, cold=True)
        for rows, length in ((8, 128), (64, 32), (64, 128))
    ),
    *(
        decode("sweep", f"{ADVERSARIAL_PREFIX} {d}", rows, length, distribution=d)
        for d in ADVERSARIAL
        for rows, length in _ADVERSARIAL_SHAPES
    ),
]

CASES: list[Case] = [*_SERVING, *_HARD, *_K512, *_SWEEP]
