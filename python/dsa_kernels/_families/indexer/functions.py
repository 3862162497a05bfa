"""The indexer: scoring a paged FP8 cache, alone or with the selection that follows it."""

from typing import Any

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._families.indexer.layout import page_keys_of
from dsa_kernels._families.quantize.functions import is_tiled
from dsa_kernels._families.topk.functions import require_k, rows_of
from dsa_kernels._runtime.arguments import (
    allocates_much,
    as_counts,
    as_places,
    require_tensors,
    restate,
)
from dsa_kernels._runtime.errors import BadValueError


def _run(
    op: str,
    operands: dict[str, Tensor],
    indices: dict[str, Any],
    options: tuple[Any, ...],
    out: Tensor | None,
    last_options: tuple[Any, ...],
    columns: int,
    dtype: torch.dtype,
) -> Tensor:
    """The arguments up to `last_options` follow the op's schema."""
    q = operands["q"]
    if allocates_much(0 if out is not None else rows_of(q) * columns, indices.values()):
        _runtime.call(
            op, *operands.values(), *indices.values(), *options, None, *last_options, True
        )
    if out is None:
        out = q.new_empty((rows_of(q), columns), dtype=dtype)
    converted = [
        as_places(tensor) if name in ("page_table", "offsets") else as_counts(tensor)
        for name, tensor in indices.items()
    ]
    try:
        _runtime.call(op, *operands.values(), *converted, *options, out, *last_options)
    except BadValueError as error:
        restate(error, {}, indices)
        raise
    return out


def indexer_scores(
    q: Tensor,
    weights: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    cu_seqlens_q: Tensor | None = None,
    layout: str = "plain",
    out: Tensor | None = None,
) -> Tensor:
    """Scores each query's keys, and returns fp32 `[rows, P * page_table.shape[1]]`.

    `score[r, s] = scale[s] * sum over h of weights[r, h] * max(q[r, h] . key[s], 0)` for
    `s < lengths[r]`. The rest of a row is -inf, or in an `out` that you pass, unspecified.

    `q` is `[rows, 8, 16, 32 or 64, 128]`, in float8_e4m3fn, or on gfx942 float8_e4m3fnuz. `weights`
    is fp32 `[rows, heads]`. `cache` is uint8 `[pages, 132 * P]`, for a power of two P from 16 to
    256: a page has P keys of q's type, in the "plain" or the "tiled" `layout`, and then their fp32
    scales. Request b has the pages `page_table[b]`, and the rows from `cu_seqlens_q[b]` to
    `cu_seqlens_q[b + 1]`. Without `cu_seqlens_q`, row r is request r.

    On one kind of device, a score's bits do not depend on the batch.
    """
    operands = {"q": q, "weights": weights, "cache": cache}
    required = {"page_table": page_table, "lengths": lengths}
    optional = {"cu_seqlens_q": cu_seqlens_q}
    require_tensors({**operands, **required}, {**optional, "out": out})
    columns = page_table.shape[1] * page_keys_of(cache) if page_table.dim() == 2 else 0
    return _run(
        "indexer_scores",
        operands,
        {**required, **optional},
        (),
        out,
        (out is None, is_tiled(layout)),
        columns,
        torch.float32,
    )


def indexer_topk(
    q: Tensor,
    weights: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    k: int,
    *,
    cu_seqlens_q: Tensor | None = None,
    slots: bool = False,
    offsets: Tensor | None = None,
    sink_tokens: int = 0,
    local_tokens: int = 0,
    scratch_bytes: int | None = None,
    layout: str = "plain",
    out: Tensor | None = None,
    out_positions: Tensor | None = None,
) -> Tensor:
    """Selects each query's k best keys, and returns int32 `[rows, k]` in ascending position.

    It equals `topk(indexer_scores(...), k, lengths=lengths)`, but holds under 512 MiB of scores at
    a time, and no more than `scratch_bytes` unless one row's are more. A row's first `sink_tokens`
    and last `local_tokens` keys always win, and must together be at most k. A row shorter than k
    is padded with -1, and a row that no request holds is all -1.

    For a winner at position p, the result is p, or `p + offsets[r]`, or with `slots` its place in
    the cache: `P * page + p % P`. `out_positions`, int32 `[rows, k]`, receives p itself.
    """
    operands = {"q": q, "weights": weights, "cache": cache}
    required = {"page_table": page_table, "lengths": lengths}
    optional = {"cu_seqlens_q": cu_seqlens_q, "offsets": offsets}
    require_tensors(
        {**operands, **required}, {**optional, "out": out, "out_positions": out_positions}
    )
    require_k("k", k, out=out)
    options = (slots, sink_tokens, local_tokens)
    return _run(
        "indexer_topk",
        operands,
        {**required, **optional},
        options,
        out,
        (scratch_bytes, is_tiled(layout), out_positions),
        k,
        torch.int32,
    )
