"""Quantising and storing beside plain PyTorch, with bf16 inputs."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from dsa_kernels import reference
from dsa_kernels._bench.case import Call, Case, Contender, Workload
from dsa_kernels._families.quantize.samples import JOBS, Job
from dsa_kernels._families.sample import bits

_SHAPES = {"queries": (64, 128), "indexer_keys": (128,), "attention_keys": (576,)}
_PAGE_KEYS = 64


class QuantizeWorkload(Workload):
    """The tokens fill whole pages, which lie anywhere in a cache of twice their size."""

    def __init__(self, job: Job, tokens: int, hadamard: bool, device: str) -> None:
        self.job, self.hadamard = job, hadamard
        self.vectors = torch.randn(tokens, *_SHAPES[job], dtype=torch.bfloat16, device=device)
        self.weights = torch.randn(tokens, 64, dtype=torch.bfloat16, device=device)
        pages = torch.randperm(2 * -(-tokens // _PAGE_KEYS), device=device)
        slots = pages[:, None] * _PAGE_KEYS + torch.arange(_PAGE_KEYS, device=device)
        self.slots = slots.flatten()[:tokens]
        shape = (slots.numel(), 656) if job == "attention_keys" else (len(pages), 132 * _PAGE_KEYS)
        self.cache = torch.zeros(shape, dtype=torch.uint8, device=device)

    def bound_to(self, functions: Any, cache: torch.Tensor) -> Call:
        if self.job == "attention_keys":
            return functools.partial(
                functions.store_attention_keys, self.vectors, cache, self.slots
            )
        options = {"hadamard": self.hadamard, "dtype": torch.float8_e4m3fn}
        if self.job == "indexer_keys":
            store = functions.store_indexer_keys
            return functools.partial(store, self.vectors, cache, self.slots, **options)
        quantize = functions.quantize_indexer_queries
        return functools.partial(quantize, self.vectors, self.weights, **options)

    def producer(self) -> Call:
        return lambda: self.vectors.mul_(1)

    def reset(self) -> None:
        self.cache.zero_()

    @functools.cached_property
    def _expected(self) -> tuple[torch.Tensor, ...]:
        cache = torch.zeros_like(self.cache)
        return self.bound_to(reference, cache)() or (cache,)

    def is_right(self, output: Any, bit_for_bit: bool) -> bool:
        """A peer's arithmetic may move a byte in twenty, and the weights' last bits."""
        pairs = [*zip(output or (self.cache,), self._expected, strict=True)]
        if bit_for_bit:
            return all(torch.equal(bits(got), bits(expected)) for got, expected in pairs)
        (got, expected), *weights = pairs
        is_near = bits(got).ne(bits(expected)).sum() <= 0.05 * self.vectors.numel()
        return bool(is_near) and all(torch.allclose(*pair, rtol=1e-4) for pair in weights)


def pytorch(_: Any, w: QuantizeWorkload) -> Call:
    """As a model would write it, with the transform as a product by its matrix."""
    matrix = w.vectors.new_ones(1, 1, dtype=torch.float32)
    while len(matrix) < 128:
        matrix = torch.kron(matrix.new_tensor([[1, 1], [1, -1]]), matrix)
    matrix *= 128**-0.5

    def quantized(groups: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        groups = groups.float() @ matrix if w.hadamard else groups.float()
        scales = groups.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
        return (groups / scales).to(torch.float8_e4m3fn).view(torch.uint8), scales

    def queries() -> tuple[torch.Tensor, torch.Tensor]:
        q, scales = quantized(w.vectors)
        return q, w.weights * scales[..., 0]

    def indexer_keys() -> None:
        keys, scales = quantized(w.vectors)
        place = w.slots // _PAGE_KEYS, w.slots % _PAGE_KEYS
        w.cache[:, : 128 * _PAGE_KEYS].view(-1, _PAGE_KEYS, 128)[place] = keys
        w.cache[:, 128 * _PAGE_KEYS :].view(torch.float32)[place] = scales[:, 0]

    def attention_keys() -> None:
        latent, scales = quantized(w.vectors[:, :512].view(-1, 4, 128))
        parts = latent.flatten(1), scales.flatten(1), w.vectors[:, 512:]
        w.cache[w.slots] = torch.cat([part.view(torch.uint8) for part in parts], dim=1)

    return {"queries": queries, "indexer_keys": indexer_keys, "attention_keys": attention_keys}[
        w.job
    ]


CONTENDERS = {
    "ours": Contender("dsa_kernels", lambda module, w: w.bound_to(module, w.cache)),
    "torch": Contender("torch", pytorch),
}


@dataclass(frozen=True)
class QuantizeCase(Case):
    contenders = CONTENDERS
    set = "quantize"
    calls = 10

    job: Job
    tokens: int
    hadamard: bool = False

    @property
    def name(self) -> str:
        return f"quantize {self.job} {self.tokens}{' hadamard' if self.hadamard else ''}"

    @property
    def elements(self) -> int:
        return self.tokens * torch.Size(_SHAPES[self.job]).numel()

    def smallest(self) -> "QuantizeCase":
        return type(self)(self.job, 2, self.hadamard)

    def workload(self, device: str) -> QuantizeWorkload:
        return QuantizeWorkload(self.job, self.tokens, self.hadamard, device)


CASES: list[Case] = [QuantizeCase(job, 512) for job in JOBS]
