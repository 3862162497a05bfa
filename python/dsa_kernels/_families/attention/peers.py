"""Sparse attention beside its peers, with k = 2048. Only the returned call is timed.

FlashMLA's queries are padded to 64 heads and its plan is made beforehand, although a server pays
for both.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import dsa_kernels
from dsa_kernels._bench.case import Call, Case, Contender, Refused
from dsa_kernels._families.attention.samples import SCALE
from dsa_kernels._families.attention.workload import (
    PAGE_KEYS,
    AttentionWorkload,
    K,
    slots_of_prefill,
    slots_of_steps,
)
from dsa_kernels.reference._attention import SLOT_BYTES, VALUE_SIZE, unpack_attention_cache

FLASH_MLA_HEADS = 64
TORCH_ROWS = 64  # At a time, so that their keys in fp32 take 300 MB.


def ours(module: Any, w: AttentionWorkload) -> Call:
    if reason := dsa_kernels.why_unsupported("attention", w.q.device):
        raise Refused(reason)
    out = w.q.new_full((*w.q.shape[:2], VALUE_SIZE), torch.nan)
    return functools.partial(module.sparse_attention, w.q, w.cache, w.slots, SCALE, out=out)


def _require_sm90() -> None:
    if not torch.version.cuda or torch.cuda.get_device_capability() != (9, 0):
        raise Refused("FlashMLA is called here as it must be on sm90, and its other kernels differ")


def _for_flash_mla(w: AttentionWorkload) -> tuple[Tensor, Tensor, Tensor]:
    """The queries, the cache and the slots, with each row as a request."""
    _require_sm90()
    q = torch.nn.functional.pad(w.q, (0, 0, 0, max(FLASH_MLA_HEADS - w.q.shape[1], 0)))
    return q[:, None], w.cache.view(-1, PAGE_KEYS, 1, SLOT_BYTES), w.slots[:, None]


def sglangs_flash_mla(module: Any, w: AttentionWorkload) -> Call:
    q, cache, slots = _for_flash_mla(w)
    plan, _ = module.get_mla_metadata()  # The first call fills it.
    options = {"softmax_scale": SCALE, "indices": slots, "use_legacy": True}

    def call() -> Any:
        out, _ = module.flash_mla_with_kvcache(q, cache, None, None, VALUE_SIZE, plan, **options)
        return out[:, 0, : w.q.shape[1]]

    call()
    return call


def vllms_flash_mla(_: Any, w: AttentionWorkload) -> Call:
    inputs = *_for_flash_mla(w), None, None

    def attend(*plan: Tensor | None) -> Any:
        decode = torch.ops._flashmla_C.sparse_decode_fwd
        return decode(*inputs, *plan, None, None, None, VALUE_SIZE, SCALE)

    plan = attend(None, None)[2:]
    return lambda: attend(*plan)[0][:, 0, : w.q.shape[1]]


def sglangs_triton(module: Any, w: AttentionWorkload) -> Call:
    """SGLang runs it on ROCm. On an H100 it is the fastest peer for a few rows."""
    inputs = w.q[..., :VALUE_SIZE], w.q[..., VALUE_SIZE:], w.cache[:, None], w.slots[:, None]
    attend = functools.partial(module.triton_sparse_mla_decode_splitk, workspace=[])
    attend(*inputs, SCALE)  # Its workspace must not grow during a capture.
    return lambda: attend(*inputs, SCALE)[0]


def bf16_flash_mla(_: Any, w: AttentionWorkload) -> Call:
    """vLLM's prefill kernel needs no padding, but reads bf16. The widening is not timed."""
    _require_sm90()
    named, slots = torch.unique(w.slots, return_inverse=True)
    keys = unpack_attention_cache(w.cache[named], torch.float32).bfloat16()
    lengths = w.slots.new_full((len(w.q),), K)
    inputs = w.q, keys[:, None], slots.int()[:, None], SCALE, VALUE_SIZE, None, lengths, None
    return lambda: torch.ops._flashmla_C.sparse_prefill_fwd(*inputs)[0]


def pytorch(_: Any, w: AttentionWorkload) -> Call:
    """Eager, in fp32."""

    def attend(rows: slice) -> Tensor:
        keys = unpack_attention_cache(w.cache[w.slots[rows]], torch.float32)
        weights: Tensor = (w.q[rows].float() @ keys.mT * SCALE).softmax(dim=-1)
        return (weights @ keys[..., :VALUE_SIZE]).bfloat16()

    starts = range(0, len(w.q), TORCH_ROWS)
    return lambda: torch.cat([attend(slice(at, at + TORCH_ROWS)) for at in starts])


CONTENDERS = {
    "ours": Contender("dsa_kernels", ours),
    "sgl-flash-mla": Contender("flash_mla", sglangs_flash_mla, needs_gpu=True),
    "vllm-flash-mla": Contender("vllm._flashmla_C", vllms_flash_mla, needs_gpu=True),
    "torch": Contender("torch", pytorch),
}


@dataclass(frozen=True)
class AttentionCase(Case):
    """A step of some requests. Its keys come from DRAM."""

    contenders = CONTENDERS
    cold = True

    set: str
    label: str
    heads: int
    requests: int
    rows_each: int = 1
    calls: int = 1
    slots: int = 2**18  # Of the cache, on a GPU.
    always_loops: bool = True

    @property
    def name(self) -> str:
        return f"{self.set} {self.label} h{self.heads}"

    @property
    def elements(self) -> int:
        """A key costs a head about as much as 32 of top-k's elements."""
        return 32 * self.requests * self.rows_each * self.heads * K

    def smallest(self) -> "AttentionCase":
        return type(self)("", "", self.heads, 1)

    def workload(self, device: str) -> AttentionWorkload:
        calls, slots = (1, 2**16) if device == "cpu" else (self.calls, self.slots)
        slots = max(slots, 1 << (self.requests * self.rows_each * K - 1).bit_length())
        named = slots_of_steps(calls, self.requests, self.rows_each, slots, device)
        return AttentionWorkload.gaussian(named, self.heads, slots)


@dataclass(frozen=True)
class PrefillCase(AttentionCase):
    """The last rows of one request."""

    context: int | None = None

    def workload(self, device: str) -> AttentionWorkload:
        named = slots_of_prefill(self.rows_each, self.context, self.slots, device)
        return AttentionWorkload.gaussian(named, self.heads, self.slots)


CASES: list[Case] = [
    AttentionCase("attention-decode", "8", 16, 8, calls=16),
    AttentionCase("attention-decode", "64", 16, 64, calls=2),
    AttentionCase("attention-verify", "8x4", 8, 8, 4, calls=4),
]
