"""vLLM's top-k ops, under its names and parameters. Each writes positions, then -1."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dsa_kernels import reference
from dsa_kernels._families.topk import functions as _topk
from dsa_kernels._runtime.errors import UnsupportedError


class Selection(NamedTuple):
    """What a call of any of the ops asks for."""

    scores: Tensor
    k: int
    lengths: Tensor
    starts: Tensor | None
    out: Tensor

    def run(self) -> None:
        _topk.require_k("k", self.k)
        _topk.topk(self.scores, self.k, lengths=self.lengths, starts=self.starts, out=self.out)

    def run_reference(self) -> None:
        """Slow, but it takes any k and any strides."""
        chosen = reference.topk(self.scores, self.k, lengths=self.lengths, starts=self.starts)
        self.out.copy_(chosen)


def _first(rows: int, tensor: Tensor) -> Tensor:
    return tensor if tensor.shape[0] == rows else tensor[:rows]


def _scores(logits: Tensor, rows: int, stride0: int, stride1: int) -> Tensor:
    """vLLM's kernels go by these numbers, whatever the tensor says."""
    if logits.dim() != 2 or not 0 <= rows <= logits.shape[0]:
        raise UnsupportedError("dsa_kernels: logits must be 2-D, with at least numRows rows")
    if (rows > 1 and stride0 != logits.stride(0)) or stride1 != logits.stride(1):
        raise UnsupportedError("dsa_kernels: stride0 and stride1 must be the strides of logits")
    return _first(rows, logits)


def top_k_per_row_prefill(
    logits: Tensor,
    rowStarts: Tensor,
    rowEnds: Tensor,
    indices: Tensor,
    numRows: int,
    stride0: int,
    stride1: int,
    topK: int,
) -> Selection:
    scores = _scores(logits, numRows, stride0, stride1)
    starts, ends = _first(numRows, rowStarts.flatten()), _first(numRows, rowEnds.flatten())
    return Selection(scores, topK, ends - starts, starts, _first(numRows, indices))


def top_k_per_row_decode(
    logits: Tensor,
    next_n: int,
    seq_lens: Tensor,
    indices: Tensor,
    numRows: int,
    stride0: int,
    stride1: int,
    topK: int,
) -> Selection:
    """`seq_lens` has each row's length, or the length of the last of each request's rows."""
    scores = _scores(logits, numRows, stride0, stride1)
    lengths = seq_lens.flatten()
    if next_n > 1 and (seq_lens.dim() == 1 or seq_lens.numel() < numRows):
        shortfalls = torch.arange(1 - next_n, 1, dtype=lengths.dtype, device=lengths.device)
        lengths = (lengths[:, None] + shortfalls).flatten()
    return Selection(scores, topK, _first(numRows, lengths), None, _first(numRows, indices))


def persistent_topk(
    logits: Tensor, lengths: Tensor, output: Tensor, workspace: Tensor, k: int, max_seq_len: int
) -> Selection:
    """We need neither the workspace nor the bound on the lengths."""
    rows = logits.shape[0]
    return Selection(logits, k, _first(rows, lengths.flatten()), None, _first(rows, output))


OPS: dict[str, Callable[..., Selection]] = {
    "top_k_per_row_prefill": top_k_per_row_prefill,
    "top_k_per_row_decode": top_k_per_row_decode,
    "persistent_topk": persistent_topk,
    "cooperative_topk": persistent_topk,
}
