"""Sparse attention over the servers' FP8 cache."""

from numbers import Real

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._runtime.arguments import allocates_much, as_counts, require_tensors, restate
from dsa_kernels._runtime.errors import BadValueError, wrong_type
from dsa_kernels.reference._attention import VALUE_SIZE


def sparse_attention(
    q: Tensor,
    cache: Tensor,
    slots: Tensor,
    scale: float,
    *,
    q_rope: Tensor | None = None,
    lengths: Tensor | None = None,
    sink: Tensor | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
) -> Tensor:
    """Attends each row of queries to the keys that its slots name, as bf16 `[rows, heads, 512]`.

    `q` is bf16 `[rows, heads, 576]`, or 512 wide with the last 64 in `q_rope`. `cache` is uint8
    `[slots, 656]`: 512 e4m3 elements, an fp32 scale for each 128, and 64 bf16 elements. A key is
    all 576 and its value the first 512. `slots` is `[rows, k]`, with k up to 4,096. A slot of -1 is
    skipped, and so are a row's columns from `lengths[r]` on. A row with no key gives zeros.

    Scores are multiplied by `scale`. `sink`, fp32 `[heads]`, adds `exp(sink)` to the softmax's
    denominator. `lse`, fp32 `[rows, heads]`, gets the natural log of that denominator without it.

    It runs on NVIDIA GPUs and on the CPU. On one kind of device, a row's bits depend only on its
    query and its keys, in their order.
    """
    require_tensors(
        {"q": q, "cache": cache, "slots": slots},
        {"q_rope": q_rope, "lengths": lengths, "sink": sink, "out": out, "lse": lse},
    )
    if not isinstance(scale, Real | torch.SymFloat):
        raise wrong_type("scale", "a number", scale)

    def call(slots: Tensor | None, lengths: Tensor | None, out: Tensor | None) -> None:
        operands = q, cache, slots, scale, q_rope, lengths, sink
        _runtime.call("sparse_attention", *operands, out, lse, out is None)

    rows, heads = q.shape[:2] if q.dim() == 3 else (0, 0)
    if allocates_much(0 if out is not None else rows * heads * VALUE_SIZE, (slots, lengths)):
        call(slots, lengths, None)
    if out is None:
        out = q.new_empty((rows, heads, VALUE_SIZE))
    try:
        call(as_counts(slots), as_counts(lengths), out)
    except BadValueError as error:
        restate(error, {}, {"slots": slots, "lengths": lengths})
        raise
    return out
