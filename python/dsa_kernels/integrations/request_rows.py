"""Turns a page table with a row for each query into one with a row for each request.

The rows of one request then share each read of its keys.
"""

import torch
from torch import Tensor

_FEWEST_REQUESTS = 4096
# For each device and number of rows, its multiples. A graph may read any of them for ever.
_multiples: dict[tuple[torch.device, int], list[Tensor]] = {}


def even_bounds(requests: int, rows_each: int, device: torch.device) -> Tensor:
    """`cu_seqlens_q`, at the cost of no launch when a warm-up precedes a capture."""
    made = _multiples.setdefault((device, rows_each), [])
    if made and made[-1].shape[0] > requests:
        return made[-1][: requests + 1]
    count = max(2 * requests, _FEWEST_REQUESTS) + 1
    bounds = torch.arange(0, count * rows_each, rows_each, dtype=torch.int32, device=device)
    if bounds.is_cuda:
        if torch.cuda.is_current_stream_capturing():
            return bounds[: requests + 1]  # Only a replay writes it, so it cannot be shared.
        torch.cuda.current_stream(device).synchronize()  # Any stream may read it.
    made.append(bounds)
    return bounds[: requests + 1]


def of_even_requests(table: Tensor, requests: int) -> tuple[Tensor, Tensor | None]:
    """The table and `cu_seqlens_q` for requests of equal rows. The last row has every page."""
    rows_each = table.shape[0] // max(requests, 1)
    if rows_each <= 1:
        return table, None
    return table[rows_each - 1 :: rows_each], even_bounds(requests, rows_each, table.device)
