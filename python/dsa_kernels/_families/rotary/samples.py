"""Rotary embedding's sample calls."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal

import torch
from torch import Generator

import dsa_kernels as dk
from dsa_kernels import _runtime, reference
from dsa_kernels._families.sample import Sample, Samples, Tensors, integers, log_uniform, normal

KEY_HEADS, CACHE_ROWS = 2, 64
DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_Form = Literal["rotary_embedding", "in_place", "with_store", "op_out_of_place"]
_FORMS: tuple[_Form, ...] = ("rotary_embedding", "in_place", "with_store", "op_out_of_place")


@dataclass(frozen=True)
class RotarySample(Sample):
    form: _Form
    dtype: torch.dtype
    tokens: int
    heads: int
    head_size: int = 64
    is_neox: bool = True
    skipped: int = 0  # Elements ahead of each query head. An odd number unaligns the heads.

    def tensors(self, generator: Generator) -> Tensors:
        tokens, size, slots = self.tokens, self.head_size, self.tokens + 2
        shapes = {"q": (tokens, self.heads, self.skipped + size), "k": (tokens, KEY_HEADS, size)}
        if self.form == "op_out_of_place":
            shapes |= {"q_out": (tokens, self.heads, size), "k_out": shapes["k"]}
        stores = self.form in ("with_store", "op_out_of_place")
        if stores:
            shapes["v"] = shapes["k"]
        t = {name: normal(generator, *shape).to(self.dtype) for name, shape in shapes.items()}
        t["cache"] = normal(generator, CACHE_ROWS, size)
        t["positions"] = integers(generator, CACHE_ROWS, tokens).long()
        if self.is_wild:
            t["positions"][::3], t["positions"][1::7] = CACHE_ROWS, -1
        if stores:
            for name in ("k_buffer", "v_buffer"):
                t[name] = torch.zeros(slots, KEY_HEADS * size, dtype=self.dtype)
            t["cache_loc"] = torch.randperm(slots, generator=generator)[:tokens]
            t["cache_loc"][7::8] = -1  # Padding.
            if self.is_wild:
                t["cache_loc"][::4] = slots
        return t

    def call(self, t: Tensors) -> None:
        q, k, cache, positions = t["q"][..., self.skipped :], t["k"], t["cache"], t["positions"]
        if self.form == "rotary_embedding":
            return dk.rotary_embedding(positions, q, k, self.head_size, cache, self.is_neox)
        store = None
        if "cache_loc" in t:
            store = t["v"], t["k_buffer"], t["v_buffer"], t["cache_loc"]
        if store and self.form == "op_out_of_place":
            rotation = q, k, t["q_out"], t["k_out"], cache, positions, not self.is_neox, False
            return _runtime.call("apply_rope_pos_ids_cos_sin_cache", *rotation, *store)
        fused_args = dk.FusedSetKVBufferArg(*store) if store else None
        dk.apply_rope_with_cos_sin_cache_inplace(
            q, k, cache, positions, is_neox=self.is_neox, fused_args=fused_args
        )

    def reference(self, t: Tensors) -> None:
        q, k = t["q"][..., self.skipped :], t["k"]
        for heads, out in ((q, t.get("q_out", q)), (k, t.get("k_out", k))):
            out.copy_(reference.rotate(heads, t["positions"], t["cache"], self.is_neox))
        if "cache_loc" in t:
            reference.store(t["k_buffer"], t["cache_loc"], t.get("k_out", k))
            reference.store(t["v_buffer"], t["cache_loc"], t["v"])


def _launches() -> Iterator[RotarySample]:
    forms: tuple[_Form, ...] = ("in_place", "with_store")
    for form, is_neox in itertools.product(forms, (False, True)):
        for dtype, skipped in itertools.product(DTYPES, (0, 1)):
            yield RotarySample(form, dtype, 5, 3, is_neox=is_neox, skipped=skipped)
        # A thread takes a whole vector, and then several heads, with 32 to 304 multiprocessors.
        for dtype, tokens in itertools.product(DTYPES[:2], (40, 601)):
            yield RotarySample(form, dtype, tokens, 33, 128, is_neox)


def _draw(random: Random) -> RotarySample:
    return RotarySample(
        random.choice(_FORMS),
        random.choice(DTYPES),
        tokens=log_uniform(random, 1, 128),
        heads=log_uniform(random, 1, 32),
        head_size=random.choice([64, 128]),
        is_neox=random.random() < 0.5,
        skipped=random.choice([0, 1, 128]),
        is_wild=random.random() < 0.5,
    )


SAMPLES = Samples(
    forms=lambda rows: [RotarySample(form, torch.float16, rows, 2, 32) for form in _FORMS],
    quick=[
        RotarySample("in_place", torch.bfloat16, 5, 16, is_neox=False, skipped=128),
        RotarySample("with_store", torch.bfloat16, 40, 33, 128),
        RotarySample("rotary_embedding", torch.float16, 5, 3, skipped=1),
    ],
    launches=[*_launches()],
    draw=_draw,
    wrong_value=RotarySample("in_place", torch.bfloat16, 5, 3, is_wild=True),
)
