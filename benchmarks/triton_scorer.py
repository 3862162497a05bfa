"""A paged scorer in Triton with fp16 products, in the manner of the servers' fallbacks."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit  # type: ignore[untyped-decorator]
def score_pages(  # type: ignore[no-untyped-def]
    q, weights, keys, scales, table, requests, lengths, out, table_pages, HEADS: tl.constexpr
):
    """A program has one row, and every so manyth of its pages of 64 keys."""
    row = tl.program_id(0).to(tl.int64)
    heads, places, elements = row * HEADS + tl.arange(0, HEADS), tl.arange(0, 64), tl.arange(0, 128)
    query = tl.load(q + heads[None, :] * 128 + elements[:, None]).to(tl.float16)
    weight = tl.load(weights + heads)
    pages, length = table + tl.load(requests + row) * table_pages, tl.load(lengths + row)
    for column in range(tl.program_id(1), tl.cdiv(length, 64), tl.num_programs(1)):
        start = tl.load(pages + column).to(tl.int64) * (64 * 132)
        page = tl.load(keys + start + places[:, None] * 128 + elements[None, :]).to(tl.float16)
        sums = tl.sum(tl.maximum(tl.dot(page, query), 0) * weight[None, :], axis=1)
        scale = tl.load(scales + start // 4 + 64 * 32 + places)
        tl.store(out + (row * table_pages + column) * 64 + places, sums * scale)


def score(
    q: Tensor,
    weights: Tensor,
    cache: Tensor,
    table: Tensor,
    requests: Tensor,
    lengths: Tensor,
    out: Tensor,
    programs: int,
) -> str:
    """Returns the kernel's PTX. `requests` has each row's, and all tensors are contiguous."""
    grid = len(q), max(programs // len(q), 1)
    inputs = q, weights, cache.view(q.dtype), cache.view(torch.float32), table, requests, lengths
    return str(score_pages[grid](*inputs, out, table.shape[1], q.shape[1]).asm["ptx"])
