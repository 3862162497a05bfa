"""Sparse attention's sample calls."""

from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from torch import Generator, Tensor

import dsa_kernels as dk
from dsa_kernels import reference
from dsa_kernels._families.sample import Sample, Samples, Tensors, integers, log_uniform, normal
from dsa_kernels.reference._attention import GROUP_SIZE, KEY_SIZE, ROPE_SIZE, VALUE_SIZE

SCALE = KEY_SIZE**-0.5
# The error's norm over the whole output, as a share of the fp64 result's. Rounding that result to
# bf16 alone gives 1.7e-3.
TOLERANCE = 2.5e-3
LSE_TOLERANCE = 1e-4


def gaussian_cache(slots: int, generator: Generator | None = None, device: str = "cpu") -> Tensor:
    """Keys of about unit variance, in which each group has a scale of its own."""

    def draw(size: int) -> Tensor:
        return torch.randn(slots, size, generator=generator, dtype=torch.float32, device=device)

    latent = (draw(VALUE_SIZE) * 64).clamp_(-448, 448).to(torch.float8_e4m3fn)
    scales = (draw(VALUE_SIZE // GROUP_SIZE) / 4).exp2_() / 64
    return reference.pack_attention_cache(latent, scales, draw(ROPE_SIZE).bfloat16())


def is_close(out: Tensor, exact: Tensor, tolerance: float = TOLERANCE) -> bool:
    return bool(torch.dist(out.double(), exact) <= tolerance * torch.linalg.norm(exact))


@dataclass(frozen=True)
class AttentionSample(Sample):
    """Slot 0 is NaN, and only the columns past a row's length name it."""

    rows: int
    heads: int
    k: int
    has_gaps: bool = False  # Every other row has -1 among its slots.
    has_options: bool = False  # `q_rope`, `lengths`, `sink` and `lse`.
    # One key takes all the weight, and its value is exact in bf16. Every bit is then known.
    is_exact: bool = False

    def tensors(self, generator: Generator) -> Tensors:
        rows, heads, k = self.rows, self.heads, self.k
        cache = gaussian_cache(1024, generator)
        if self.is_exact:
            scales = cache[:, VALUE_SIZE : -2 * ROPE_SIZE].view(torch.float32)
            scales.copy_(scales.log2().round().exp2())
        cache[0] = 0xFF
        q = (2 * normal(generator, rows, heads, KEY_SIZE)).bfloat16()
        slots = 1 + integers(generator, len(cache) - 1, rows, k)
        if self.has_gaps:
            slots[::2].masked_fill_(integers(generator, 4, rows, k)[::2] == 0, -1)
        t = {"q": q, "cache": cache, "slots": slots}
        t["out"] = q.new_full((rows, heads, VALUE_SIZE), torch.nan)
        if self.has_options:
            t["q"], t["q_rope"] = q[..., :VALUE_SIZE].clone(), q[..., VALUE_SIZE:].clone()
            # The last row is whole. Most are short, which spares the reference and racecheck.
            t["lengths"] = (integers(generator, k + k // 2 + 2, rows) - 1).clamp(max=k)
            t["lengths"][torch.arange(rows) % 4 != 0] %= 150
            t["lengths"][-1] = k
            slots[torch.arange(k) >= t["lengths"][:, None]] = 0
            t["sink"] = 4 * normal(generator, heads)
            t["lse"] = torch.full((rows, heads), torch.nan, dtype=torch.float32)
        if self.is_wild:
            slots[-1, 0], slots[0, -1], slots[0, k // 2] = len(cache), 2**31 - 1, -(2**31)
            if self.has_options:
                t["lengths"][-1] = 2**31 - 1
        return t

    def _run(self, module: Any, t: Tensors, **outputs: Tensor | None) -> Any:
        options = {name: t.get(name) for name in ("q_rope", "lengths", "sink")}
        scale = 2.0**20 if self.is_exact else SCALE
        return module.sparse_attention(t["q"], t["cache"], t["slots"], scale, **options, **outputs)

    def call(self, t: Tensors) -> None:
        self._run(dk, t, out=t["out"], lse=t.get("lse"))

    def reference(self, t: Tensors) -> None:
        """The output stays in fp64, which is what the tolerance is about."""
        t["out"], lse = self._run(reference, t)
        if self.has_options:
            t["lse"].copy_(lse)

    def agrees(self, name: str, got: Tensors, expected: Tensors) -> bool:
        if name == "out" and self.is_exact:
            return torch.equal(got[name], expected[name].bfloat16())
        if name == "out":
            return is_close(got[name], expected[name])
        if name == "lse":
            return torch.allclose(got[name], expected[name], rtol=0, atol=LSE_TOLERANCE)
        return super().agrees(name, got, expected)


def _draw(random: Random) -> AttentionSample:
    return AttentionSample(
        log_uniform(random, 1, 64),
        random.choice([8, 16, log_uniform(random, 1, 128)]),
        random.choice([2048, log_uniform(random, 1, 4096)]),
        has_gaps=random.random() < 0.3,
        has_options=random.random() < 0.5,
        is_wild=random.random() < 0.3,
    )


SAMPLES = Samples(
    forms=lambda rows: [AttentionSample(rows, 3, 40, has_gaps=True, has_options=True)],
    quick=[
        AttentionSample(1, 16, 2048, is_exact=True),
        AttentionSample(2, 8, 600, has_gaps=True, has_options=True),
        AttentionSample(20, 128, 24),
    ],
    # With one tile of heads and with two, blocks take leaves, branches and whole rows.
    launches=[
        AttentionSample(1, 5, 4096, has_gaps=True, has_options=True),
        AttentionSample(7, 16, 2048),
        AttentionSample(32, 8, 2048, has_gaps=True, has_options=True),
        AttentionSample(4, 128, 2048, has_gaps=True, has_options=True),
        AttentionSample(260, 8, 640, has_options=True),
        AttentionSample(130, 29, 640, has_gaps=True, has_options=True),
    ],
    draw=_draw,
    wrong_value=AttentionSample(2, 8, 40, is_wild=True),
    follows_device_limits=True,
)
