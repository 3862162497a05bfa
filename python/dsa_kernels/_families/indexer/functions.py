"""The indexer: scoring a paged FP8 cache, alone or with the selection that follows it."""

from typing import Any

import torch
from torch import Tensor

from dsa_kernels import _check, _indexer_check, _runtime
from dsa_kernels._families.topk.functions import require_k
from dsa_kernels._runtime.errors import UnsupportedError, wrong_type
from dsa_kernels._topk_limits import MAX_ROWS, MAX_WIDTH
from dsa_kernels.reference._indexer import HEAD_SIZE, PAGE_KEYS

_ALIGNMENT = 16
# Before a larger output is allocated, the op is asked whether it takes the other arguments.
_MOST_ELEMENTS_UNCHECKED = 2**18


def _require_tensors(required: dict[str, Any], **optional: Any) -> None:
    for name, value in required.items():
        if not isinstance(value, Tensor):
            raise wrong_type(name, "a tensor", value)
    for name, value in optional.items():
        if value is not None and not isinstance(value, Tensor):
            raise wrong_type(name, "a tensor or None", value)


def _is_within(tensor: Tensor, *most: int) -> bool:
    """A tensor that is not is left as it is, for the op to refuse."""
    # A test of a symbolic size would become a condition of the compiled graph.
    return tensor.dim() == len(most) and (
        torch.compiler.is_compiling() or all(map(int.__le__, tensor.shape, most))
    )


def _dense(tensor: Tensor, *most: int) -> Tensor:
    is_aligned = (
        torch.compiler.is_compiling() or tensor.storage_offset() * tensor.itemsize % _ALIGNMENT == 0
    )
    if (is_aligned and tensor.is_contiguous()) or not _is_within(tensor, *most):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _int32_vector(values: Tensor | None, saturate: bool = True) -> Tensor | None:
    if values is None or (values.dtype == torch.int32 and values.is_contiguous()):
        return values
    if not _is_within(values, MAX_ROWS + 1):
        return values
    if values.dtype == torch.int64:
        values = (values.clamp(-1, 2**31 - 1) if saturate else values).int()
    return values.contiguous()


def _int32_table(table: Tensor) -> Tensor:
    if table.dim() != 2 or (table.dtype == torch.int32 and table.stride(1) == 1):
        return table
    if not _is_within(table, MAX_ROWS, MAX_WIDTH // PAGE_KEYS):
        return table
    if table.dtype == torch.int64:
        table = table.clamp(-1, 2**31 - 1).int()
    return table.contiguous()


def _run(
    op: str,
    tensors: dict[str, Tensor],
    cu_seqlens_q: Tensor | None,
    out: Tensor | None,
    columns: int,
    dtype: torch.dtype,
    offsets: Tensor | None = None,
    options: tuple[Any, ...] = (),
) -> Tensor:
    q, weights, cache, page_table, lengths = tensors.values()
    arguments = (
        _dense(q, MAX_ROWS, 64, HEAD_SIZE),
        _dense(weights, MAX_ROWS, 64),
        cache,
        _int32_table(page_table),
        _int32_vector(lengths),
        _int32_vector(cu_seqlens_q),
        *((_int32_vector(offsets, saturate=False), *options) if options else ()),
    )
    rows = q.shape[0] if q.dim() else 0
    if not torch.compiler.is_compiling():
        is_checking = _check.ENABLED and _check.can_read(q)
        if is_checking or (out is None and rows * columns > _MOST_ELEMENTS_UNCHECKED):
            _runtime.call(op, *arguments, None)
        if is_checking:
            _indexer_check.require_right_values(
                len(cache), page_table, lengths, cu_seqlens_q, offsets
            )
    if out is None:
        out = q.new_empty((rows, columns), dtype=dtype)
    _runtime.call(op, *arguments, out)
    return out


def indexer_scores(
    q: Tensor,
    weights: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    cu_seqlens_q: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Scores each query's keys, and returns fp32 `[rows, 64 * page_table.shape[1]]`.

    `score[r, s] = scale[s] * sum over h of weights[r, h] * max(q[r, h] . key[s], 0)` for
    `s < lengths[r]`. The rest of a row is unspecified.

    `q` is float8_e4m3fn `[rows, 32 or 64, 128]`, and `weights` fp32 `[rows, heads]`. `cache` is
    uint8 `[pages, 8448]`: a page has 64 keys of 128 e4m3 bytes, and then their fp32 scales. Request
    b has the pages `page_table[b]`, and the rows from `cu_seqlens_q[b]` to `cu_seqlens_q[b + 1]`.
    Without `cu_seqlens_q`, row r is request r.

    It runs on sm90 and on the CPU. On either, a score's bits do not depend on the batch.
    """
    tensors = dict(q=q, weights=weights, cache=cache, page_table=page_table, lengths=lengths)
    _require_tensors(tensors, cu_seqlens_q=cu_seqlens_q, out=out)
    columns = page_table.shape[1] * PAGE_KEYS if page_table.dim() == 2 else 0
    return _run("indexer_scores", tensors, cu_seqlens_q, out, columns, torch.float32)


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
    out: Tensor | None = None,
) -> Tensor:
    """Selects each query's k best keys, and returns int32 `[rows, k]` in ascending position.

    It equals `topk(indexer_scores(...), k, lengths=lengths)`, but holds under 512 MiB of scores at
    a time. A row's first `sink_tokens` and last `local_tokens` keys count as +inf. A row shorter
    than k is padded with -1, and a row that no request holds is all -1.

    For a winner at position p, the result is p, or `p + offsets[r]`, or with `slots` its place in
    the cache: `64 * page + p % 64`.
    """
    tensors = dict(q=q, weights=weights, cache=cache, page_table=page_table, lengths=lengths)
    _require_tensors(tensors, cu_seqlens_q=cu_seqlens_q, offsets=offsets, out=out)
    require_k("k", k)
    if out is not None and out.shape[-1:] != (k,):
        raise UnsupportedError(
            f"dsa_kernels: out must have k = {k} columns, but has {list(out.shape)}"
        )
    options = (slots, sink_tokens, local_tokens)
    return _run("indexer_topk", tensors, cu_seqlens_q, out, k, torch.int32, offsets, options)
