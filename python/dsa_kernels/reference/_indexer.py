"""The indexer in plain PyTorch."""

import torch
from torch import Tensor

from dsa_kernels.reference._topk import row_to_batch, topk

HEAD_SIZE = 128
_KEY_BYTES = HEAD_SIZE + 4
_TILE_KEYS = _PIECE = 16


def _is_tiled(layout: str) -> bool:
    if layout not in ("plain", "tiled"):
        raise ValueError(f"layout must be 'plain' or 'tiled', but is {layout!r}")
    return layout == "tiled"


def pack_indexer_cache(keys: Tensor, scales: Tensor, *, layout: str = "plain") -> Tensor:
    """A cache of FP8 keys `[pages, P, 128]` and their fp32 scales `[pages, P]`."""
    elements = keys.view(torch.uint8)
    if _is_tiled(layout):
        elements = elements.reshape(-1, _TILE_KEYS, HEAD_SIZE // _PIECE, _PIECE).transpose(1, 2)
    parts = elements.reshape(keys.shape).flatten(1), scales.contiguous().view(torch.uint8)
    return torch.cat(parts, dim=1)


def _page_size(cache: Tensor) -> int:
    return cache.shape[1:].numel() // _KEY_BYTES


def requests_of_rows(
    page_table: Tensor, lengths: Tensor, cu_seqlens_q: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each row's request, and whether it has one."""
    if cu_seqlens_q is None:
        requests = torch.arange(len(lengths), device=lengths.device)
    else:
        requests = row_to_batch(cu_seqlens_q.contiguous(), len(lengths)).long()
    return requests, (requests >= 0) & (requests < len(page_table))


def _gather(cache: Tensor, pages: Tensor, dtype: torch.dtype, layout: str) -> tuple[Tensor, Tensor]:
    """The keys and scales of some pages, in fp64. A page outside the cache counts as zeros."""
    is_inside = (pages >= 0) & (pages < len(cache))
    data = cache[torch.where(is_inside, pages, 0)].flatten(1) * is_inside[:, None]
    elements, scales = data.tensor_split([_page_size(cache) * HEAD_SIZE], dim=1)
    if _is_tiled(layout):
        elements = elements.reshape(-1, HEAD_SIZE // _PIECE, _TILE_KEYS, _PIECE).transpose(1, 2)
    keys = elements.reshape(-1, HEAD_SIZE).view(dtype).double()
    return keys, scales.view(torch.float32).double().flatten()


def indexer_scores(
    q: Tensor,
    weights: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    cu_seqlens_q: Tensor | None = None,
    layout: str = "plain",
) -> Tensor:
    """What `dsa_kernels.indexer_scores` returns, but summed in fp64, and -inf past each length."""
    requests, is_held = requests_of_rows(page_table, lengths, cu_seqlens_q)
    width = page_table.shape[1] * _page_size(cache)
    lengths = torch.where(is_held, lengths.clamp(0, width), 0)
    scores = q.new_full((len(q), width), -torch.inf, dtype=torch.float32)
    rows_of_requests: dict[int, list[tuple[int, int]]] = {}
    for row, (request, length) in enumerate(zip(requests.tolist(), lengths.tolist(), strict=True)):
        if length > 0:
            rows_of_requests.setdefault(request, []).append((row, length))
    for request, rows in rows_of_requests.items():
        pages = -(-max(length for _, length in rows) // _page_size(cache))
        keys, scales = _gather(cache, page_table[request, :pages], q.dtype, layout)
        for row, length in rows:
            dots = q[row].double() @ keys[:length].T
            scores[row, :length] = weights[row].double() @ dots.relu() * scales[:length]
    return scores


def _with_forced_tokens(scores: Tensor, lengths: Tensor, k: int, sink: int, local: int) -> Tensor:
    """Scores of 1 for the forced tokens and for the best of the others, and of 0 for the rest."""
    if sink + local > k:
        raise ValueError(f"sink_tokens and local_tokens must together be at most k = {k}")
    positions = torch.arange(scores.shape[1], device=scores.device)
    wins = (positions < sink) | (positions >= lengths[:, None] - local)
    if free := k - sink - local:
        starts = torch.full_like(lengths, sink)
        others = topk(scores, free, lengths=lengths - sink - local, starts=starts, offsets=starts)
        rows, columns = (others >= 0).nonzero(as_tuple=True)
        wins[rows, others[rows, columns]] = True
    return wins.float()


def indexer_select(
    scores: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    k: int,
    *,
    cu_seqlens_q: Tensor | None = None,
    slots: bool = False,
    offsets: Tensor | None = None,
    sink_tokens: int = 0,
    local_tokens: int = 0,
    page_size: int = 64,
    cache_pages: int = 2**31,
) -> Tensor:
    """What `dsa_kernels.indexer_topk` returns, given the scores."""
    requests, is_held = requests_of_rows(page_table, lengths, cu_seqlens_q)
    lengths = torch.where(is_held, lengths.long().clamp(0, page_table.shape[1] * page_size), 0)
    if sink_tokens or local_tokens:
        scores = _with_forced_tokens(scores, lengths, k, sink_tokens, local_tokens)
    winners = topk(scores, k, lengths=lengths, offsets=offsets)
    if slots:
        rows, columns = (winners >= 0).nonzero(as_tuple=True)
        positions = winners[rows, columns]
        pages = page_table[requests[rows], positions // page_size].long()
        has_slot = (pages >= 0) & (pages < min(cache_pages, 2**31 // page_size))
        places = pages * page_size + positions % page_size
        winners[rows, columns] = torch.where(has_slot, places, -1).int()
    return winners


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
    layout: str = "plain",
) -> Tensor:
    """What `dsa_kernels.indexer_topk` returns, wherever its rounding changes no winner."""
    return indexer_select(
        indexer_scores(
            q, weights, cache, page_table, lengths, cu_seqlens_q=cu_seqlens_q, layout=layout
        ),
        page_table,
        lengths,
        k,
        cu_seqlens_q=cu_seqlens_q,
        slots=slots,
        offsets=offsets,
        sink_tokens=sink_tokens,
        local_tokens=local_tokens,
        page_size=_page_size(cache),
        cache_pages=len(cache),
    )
