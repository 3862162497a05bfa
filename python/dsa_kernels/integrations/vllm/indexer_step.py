"""Turns the metadata of vLLM's indexer into arguments of `indexer_topk`.

Nothing here reads a value on the device. Decode's lengths and table are views of vLLM's own
buffers, so a captured call replays as they change.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dsa_kernels.integrations.request_rows import even_bounds

_KEPT = "_dsa_kernels_parts"


class Part(NamedTuple):
    """The rows that one call selects for."""

    rows: slice
    page_table: Tensor
    lengths: Tensor
    cu_seqlens_q: Tensor | None


def _decode(step: Any) -> Part:
    """Every request has as many rows, except those that pad the batch, which come last."""
    table, lengths = step.decode.block_table, step.decode.seq_lens
    rows_each = lengths.shape[1]
    requests = min(table.shape[0], step.num_decode_tokens // rows_each)
    rows, bounds = requests * rows_each, None
    if rows_each > 1:  # As one request, the drafts read its keys once.
        bounds = even_bounds(requests, rows_each, table.device)
    return Part(slice(0, rows), table[:requests], lengths.view(-1)[:rows], bounds)


def _prefill(chunks: list[Any], page_size: int) -> Iterator[Part]:
    """vLLM cuts a group of requests into chunks to bound its scores. We do that ourselves."""
    groups: list[list[Any]] = []
    for chunk in chunks:
        if not chunk.skip_kv_gather:
            groups.append([])
        groups[-1].append(chunk)
    for group in groups:
        first = group[0]
        # A row's keys would lie between these, once the group's were gathered.
        starts = torch.cat([chunk.cu_seqlen_ks for chunk in group])
        ends = torch.cat([chunk.cu_seqlen_ke for chunk in group])
        # The rows of a request without keys go to the next or to none, and select nothing.
        bounds = torch.searchsorted(starts, first.cu_seq_lens, out_int32=True)
        table = first.block_table[:, : -(-first.max_seqlen_k // page_size)]
        yield Part(slice(first.token_start, group[-1].token_end), table, ends - starts, bounds)


def parts(context: Any, step: Any, cache: Tensor) -> list[Part]:
    """Made once for all the layers that share `step`, and kept as long as the forward context.

    That is one pass. So a graph makes its own, and makes them again in each replay.
    """
    kept = vars(context).setdefault(_KEPT, {})
    key = id(step), cache.is_cuda and torch.cuda.is_current_stream_capturing()
    if key not in kept:
        made = [_decode(step)] if step.num_decodes else []
        if step.prefill is not None:
            made += _prefill(step.prefill.chunks, cache.shape[1])
        kept[key] = made, step  # No other step can take its id.
    found: list[Part] = kept[key][0]
    return found
