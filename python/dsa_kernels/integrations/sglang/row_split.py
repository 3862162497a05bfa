"""Shares the rows of a long prefill among the ranks that would each score all of them.

A row's winners do not depend on the batch, so the gathered result is the same bit for bit. Every
input to the decision is the same on all ranks, the self-check's verdict included, and the op
refuses nothing that depends on a rank's share. So they all gather, or none does.
"""

import functools
import itertools
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dsa_kernels.integrations import counts
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang.releases.adapter import INDEXER_MODULE, UTILS_MODULE
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.worker import WORKER

_NAME = "each rank's scoring of every row"
# Gathering a row's 8 KiB at 300 GB/s takes as long as an H100 needs for about 4,000 of its keys.
FEWEST_KEYS_A_ROW = 8192
# With fewer, the collective's latency outweighs what is saved.
FEWEST_SCORES = 2**24


class Split(NamedTuple):
    group: Any
    sizes: list[int]
    mine: slice

    def my_bounds(self, cu_seqlens_q: Any) -> Tensor:
        bounds: Tensor = cu_seqlens_q - self.mine.start
        return bounds.clamp_(0, self.mine.stop - self.mine.start)

    def gather(self, winners: Tensor) -> None:
        self.group.all_gatherv(winners[self.mine], sizes=self.sizes, output=winners)


@functools.lru_cache(maxsize=2)  # Every layer of a step asks, for each of two overlapped batches.
def _cuts(lengths: tuple[int, ...], new_tokens: tuple[int, ...], ranks: int) -> list[int] | None:
    rows = sum(new_tokens)
    scores = sum(new * (2 * n - new + 1) // 2 for n, new in zip(lengths, new_tokens, strict=True))
    if rows < ranks or scores < max(FEWEST_SCORES, rows * FEWEST_KEYS_A_ROW):
        return None
    balanced = sys.modules[UTILS_MODULE].kv_balanced_row_bounds
    return list(balanced(torch.tensor(lengths, device="cpu"), list(new_tokens), rows, ranks))


def of(batch: Any, rows: int) -> Split | None:
    """SGLang's own split. Unlike SGLang, we also use it between the parts of a prefill's graph."""
    if "row_split" in WORKER.left:
        return None
    parallel, new_tokens = sys.modules[INDEXER_MODULE].get_parallel(), batch.extend_seq_lens_cpu
    if parallel.attn_tp_size == 1 or sum(new_tokens) != rows:
        return None
    group = parallel.attn_tp_group
    if group.pynccl_comm is not None and group.get_available_pynccl_comm() is None:
        return None  # SGLang's gather would raise.
    if batch.seq_lens.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    cuts = _cuts(tuple(batch.seq_lens_cpu.tolist()), tuple(new_tokens), group.world_size)
    if cuts is None:
        return None
    counts.count(_NAME, None)
    sizes = [end - start for start, end in itertools.pairwise(cuts)]
    return Split(group, sizes, slice(*cuts[group.rank_in_group :][:2]))


def hook(_: Source) -> Hooked:
    """The indexer's hook does the work."""
    return Hooked([_NAME])
