"""Rotary embedding beside its peers, with bf16 heads and an fp32 cache."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsa_kernels import reference
from dsa_kernels._bench.case import Call, Case, Contender, Workload

CONTEXT = 128 * 1024
# Wide enough for a peer that rounds its cache and every product to bf16.
PEER_ATOL, PEER_RTOL = 0.06, 0.01


@dataclass(frozen=True)
class Layout:
    name: str
    query_heads: int
    key_heads: int
    head_size: int
    rotary_size: int  # The end of each head.
    is_neox: bool


GQA, MLA = Layout("gqa", 32, 8, 128, 128, True), Layout("mla", 128, 1, 192, 64, False)


class RotaryWorkload(Workload):
    def __init__(self, layout: Layout, tokens: int, device: str) -> None:
        self.size, self.is_neox = layout.rotary_size, layout.is_neox
        self._inputs = [
            torch.randn(tokens, heads, layout.head_size, dtype=torch.bfloat16, device=device)
            for heads in (layout.query_heads, layout.key_heads)
        ]
        self._heads = [tensor.clone() for tensor in self._inputs]
        self.q, self.k = (tensor[..., -self.size :] for tensor in self._heads)
        self.positions = torch.randint(CONTEXT, (tokens,), device=device)
        frequencies = 10_000 ** (-torch.arange(0, self.size, 2, device=device) / self.size)
        angles = torch.arange(CONTEXT, device=device)[:, None] * frequencies
        self.cache = torch.cat([angles.cos(), angles.sin()], dim=1)

    def producer(self) -> Call:
        return lambda: [heads.mul_(1) for heads in self._heads]

    def reset(self) -> None:
        for heads, original in zip(self._heads, self._inputs, strict=True):
            heads.copy_(original)

    @functools.cached_property
    def _expected(self) -> list[Tensor]:
        expected = [tensor.clone() for tensor in self._inputs]
        for heads in expected:
            part = heads[..., -self.size :]
            part.copy_(reference.rotate(part, self.positions, self.cache, self.is_neox))
        return expected

    def is_right(self, output: None, bit_for_bit: bool) -> bool:
        pairs = zip(self._heads, self._expected, strict=True)
        if bit_for_bit:
            return all(torch.equal(*pair) for pair in pairs)
        return all(torch.allclose(*pair, atol=PEER_ATOL, rtol=PEER_RTOL) for pair in pairs)


def ours(module: Any, w: RotaryWorkload) -> Call:
    rotate = module.apply_rope_with_cos_sin_cache_inplace
    return functools.partial(rotate, w.q, w.k, w.cache, w.positions, is_neox=w.is_neox)


def sglang(module: Any, w: RotaryWorkload) -> Call:
    rotate = module.apply_rope_inplace
    return functools.partial(rotate, w.q, w.k, w.cache, w.positions, is_neox=w.is_neox)


def flashinfer(module: Any, w: RotaryWorkload) -> Call:
    rotate = module.apply_rope_with_cos_sin_cache_inplace
    return functools.partial(rotate, w.positions, w.q, w.k, w.size, w.cache, w.is_neox)


def sgl_kernel(module: Any, w: RotaryWorkload) -> Call:
    """It takes the cache in the heads' type. So does vLLM's, under the same signature."""
    rotate, cache = module.rotary_embedding, w.cache.to(w.q.dtype)
    return functools.partial(rotate, w.positions, w.q, w.k, w.size, cache, w.is_neox)


def pytorch(_: Any, w: RotaryWorkload) -> Call:
    def call() -> None:
        cos, sin = w.cache[w.positions, None].chunk(2, dim=-1)
        for heads in (w.q, w.k):
            x, y = heads.chunk(2, dim=-1) if w.is_neox else (heads[..., ::2], heads[..., 1::2])
            rotated = x * cos - y * sin, y * cos + x * sin
            x.copy_(rotated[0])
            y.copy_(rotated[1])

    return call


CONTENDERS = {
    "ours": Contender("dsa_kernels", ours),
    "sglang": Contender(
        "sglang.kernels.ops.attention.rope",
        sglang,
        needs_gpu=True,
        older_module="sglang.jit_kernel.rope",
    ),
    "flashinfer": Contender("flashinfer.rope", flashinfer, needs_gpu=True),
    "sgl-kernel": Contender("sgl_kernel", sgl_kernel, needs_gpu=True),
    "vllm-rotary": Contender("vllm._custom_ops", sgl_kernel, needs_gpu=True),
    "torch": Contender("torch", pytorch),
}


@dataclass(frozen=True)
class RotaryCase(Case):
    contenders = CONTENDERS
    set = "rotary"
    idempotent = False
    times_host = True

    layout: Layout
    tokens: int

    @property
    def name(self) -> str:
        return f"rotary {self.layout.name} {self.tokens}"

    @property
    def elements(self) -> int:
        return self.tokens * self.layout.query_heads * self.layout.head_size

    def smallest(self) -> "RotaryCase":
        return type(self)(self.layout, 2)

    def workload(self, device: str) -> RotaryWorkload:
        return RotaryWorkload(self.layout, self.tokens, device)


CASES: list[Case] = [RotaryCase(MLA, 64), RotaryCase(GQA, 64), RotaryCase(GQA, 4096)]
