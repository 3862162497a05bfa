"""Sparse attention in plain PyTorch."""

import torch
from torch import Tensor

VALUE_SIZE, ROPE_SIZE, GROUP_SIZE = 512, 64, 128
KEY_SIZE = VALUE_SIZE + ROPE_SIZE
_ROPE_OFFSET = VALUE_SIZE + 4 * VALUE_SIZE // GROUP_SIZE
SLOT_BYTES = _ROPE_OFFSET + 2 * ROPE_SIZE


def pack_attention_cache(latent: Tensor, scales: Tensor, rope: Tensor) -> Tensor:
    """A cache of float8_e4m3fn `[slots, 512]`, fp32 scales `[slots, 4]` and bf16 `[slots, 64]`."""
    parts = [part.contiguous().view(torch.uint8) for part in (latent, scales, rope)]
    return torch.cat(parts, dim=-1)


def unpack_attention_cache(cache: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """The keys `[..., 576]` that slots `[..., 656]` hold. In fp64 they are exact."""
    latent = cache[..., :VALUE_SIZE].view(torch.float8_e4m3fn).to(dtype)
    scales = cache[..., VALUE_SIZE:_ROPE_OFFSET].view(torch.float32).to(dtype)
    rope = cache[..., _ROPE_OFFSET:].view(torch.bfloat16).to(dtype)
    return torch.cat([latent * scales.repeat_interleave(GROUP_SIZE, dim=-1), rope], dim=-1)


def sparse_attention(
    q: Tensor,
    cache: Tensor,
    slots: Tensor,
    scale: float,
    *,
    q_rope: Tensor | None = None,
    lengths: Tensor | None = None,
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """What `dsa_kernels.sparse_attention` writes to `out` and to `lse`, both in fp64."""
    q = (q if q_rope is None else torch.cat([q, q_rope], dim=-1)).double()
    is_named = (slots >= 0) & (slots < len(cache))
    if lengths is not None:
        is_named &= torch.arange(slots.shape[1], device=slots.device) < lengths[:, None]
    out, lse = q.new_empty(*q.shape[:2], VALUE_SIZE), q.new_empty(q.shape[:2])
    for row in range(len(q)):
        keys = unpack_attention_cache(cache[slots[row, is_named[row]]])
        scores = q[row] @ keys.T * scale
        lse[row] = total = scores.logsumexp(dim=-1)
        if sink is not None:
            total = total.logaddexp(sink.double())
        out[row] = (scores - total[:, None]).exp() @ keys[:, :VALUE_SIZE]
    return out, lse
