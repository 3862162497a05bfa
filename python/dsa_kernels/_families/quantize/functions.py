"""Quantising the indexer's queries, and filling the two FP8 caches."""

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._runtime.arguments import allocates_much, require_tensors
from dsa_kernels._runtime.errors import UnsupportedError


def _amd_architecture(device: torch.device) -> str:
    """As in "gfx942:sramecc+:xnack-". It is empty for any other device."""
    is_amd = device.type == "cuda" and torch.version.hip
    return str(torch.cuda.get_device_properties(device).gcnArchName) if is_amd else ""


def native_fp8(device: torch.device) -> torch.dtype:
    """The e4m3 type that a device's matrix instructions take."""
    is_gfx942 = _amd_architecture(device).startswith("gfx942")
    return torch.float8_e4m3fnuz if is_gfx942 else torch.float8_e4m3fn


# Only ROCm asks for a GPU's properties. The mark imports torch's compiler, which takes a second.
if torch.version.hip:
    native_fp8 = torch.compiler.assume_constant_result(native_fp8)  # type: ignore[no-untyped-call]


def _fp8_type(dtype: torch.dtype | None, device: torch.device) -> torch.dtype:
    if dtype not in (None, torch.float8_e4m3fn, torch.float8_e4m3fnuz):
        raise UnsupportedError(
            f"dsa_kernels: dtype must be None, float8_e4m3fn or float8_e4m3fnuz, but is {dtype}"
        )
    return native_fp8(device) if dtype is None else dtype


def is_tiled(layout: str) -> bool:
    if layout not in ("plain", "tiled"):
        raise UnsupportedError(f"dsa_kernels: layout must be 'plain' or 'tiled', but is {layout!r}")
    return layout == "tiled"


def quantize_indexer_queries(
    q: Tensor,
    weights: Tensor,
    *,
    hadamard: bool = False,
    power_of_two: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the `q` and `weights` that `indexer_topk` takes: FP8, and fp32 times q's scales.

    `q` is `[rows, heads, 128]` and `weights` `[rows, heads]`. Each head is quantised as
    `store_indexer_keys` does a key.
    """
    require_tensors({"q": q, "weights": weights}, {})
    fp8 = _fp8_type(dtype, q.device)
    if allocates_much(q.numel()):
        _runtime.call("quantize_indexer_queries", q, weights, hadamard, power_of_two, None, None)
    outputs = q.new_empty(q.shape, dtype=fp8), q.new_empty(q.shape[:2], dtype=torch.float32)
    _runtime.call("quantize_indexer_queries", q, weights, hadamard, power_of_two, *outputs)
    return outputs


def store_indexer_keys(
    keys: Tensor,
    cache: Tensor,
    slots: Tensor,
    *,
    hadamard: bool = False,
    power_of_two: bool = False,
    dtype: torch.dtype | None = None,
    layout: str = "plain",
) -> None:
    """Quantises `keys[t]`, of 128 elements, into slot `slots[t]` of the indexer's cache.

    A key's scale is `max(largest magnitude, 1e-4) / 448`, rounded up to a power of two if asked.
    `hadamard` first applies the orthonormal Walsh-Hadamard transform. A slot of -1 stores nothing.
    """
    require_tensors({"keys": keys, "cache": cache, "slots": slots}, {})
    form = _fp8_type(dtype, keys.device) == torch.float8_e4m3fnuz, is_tiled(layout)
    _runtime.call("store_indexer_keys", keys, cache, slots, hadamard, power_of_two, *form)


def store_attention_keys(
    keys: Tensor, cache: Tensor, slots: Tensor, *, power_of_two: bool = False
) -> None:
    """Stores `keys[t]`, of 576 elements, in row `slots[t]` of a uint8 cache `[slots, 656]`.

    The first 512 become e4m3, with a scale for each 128, and the last 64 become bf16. A slot of -1
    stores nothing.
    """
    require_tensors({"keys": keys, "cache": cache, "slots": slots}, {})
    _runtime.call("store_attention_keys", keys, cache, slots, power_of_two)
