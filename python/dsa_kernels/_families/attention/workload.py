"""The tensors of an attention case, and the check of a contender's output."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dsa_kernels import reference
from dsa_kernels._bench.case import Call, Workload
from dsa_kernels._families.attention.samples import SCALE, TOLERANCE, gaussian_cache, is_close
from dsa_kernels.reference._attention import KEY_SIZE

K = 2048
PAGE_KEYS = 64
CONTEXT = 128 * 1024
# A key's score is a constant, a part that drifts from row to row, and noise. These are their shares
# of its variance. In 128K, rows 1, 32 and 256 apart share about 72%, 50% and 20% of their keys.
CONSTANT, DRIFTING, NOISE = 0.6, 0.36, 0.04
DRIFT_KEPT = 0.99  # By the next row.
NEWEST_KEYS = 128  # They always win.
DISTINCT_KEYS = 2**14  # A larger cache repeats them, which no kernel can tell.
# Peers round the softmax's weights to bf16.
PEER_TOLERANCE = 1e-2


@functools.cache
def modelled_winners(rows: int, context: int, device: str) -> Tensor:
    """The positions that a request's last rows attend to, by a model of an indexer."""
    constant, drifting = torch.randn(2, context, device=device)
    winners = []
    for length in range(context - rows + 1, context + 1):
        fresh, noise = torch.randn(2, context, device=device)
        drifting = DRIFT_KEPT * drifting + (1 - DRIFT_KEPT**2) ** 0.5 * fresh
        scores = CONSTANT**0.5 * constant + DRIFTING**0.5 * drifting + NOISE**0.5 * noise
        scores[length - NEWEST_KEYS :] = torch.inf
        winners.append(scores[:length].topk(K, sorted=False).indices)
    return torch.stack(winners).sort().values


def slots_of_steps(calls: int, requests: int, drafts: int, slots: int, device: str) -> Tensor:
    """No two requests share a key, in one call or in two, and their keys lie anywhere."""
    places = torch.unique(modelled_winners(drafts, CONTEXT, device), return_inverse=True)[1]
    count = int(places.max()) + 1
    owned = torch.randperm(slots, device=device)[: calls * requests * count].view(-1, count)
    return owned[:, places].view(calls, requests * drafts, K).int()


def slots_of_prefill(rows: int, context: int | None, slots: int, device: str) -> Tensor:
    """One request, in shuffled pages. Without a context, rows choose at random from 128K keys."""
    if context:
        positions = modelled_winners(rows, context, device)
    else:
        positions = torch.randint(CONTEXT // K, (rows, K), device=device)
        positions += torch.arange(0, CONTEXT, CONTEXT // K, device=device)
    pages = torch.randperm(slots // PAGE_KEYS, device=device)
    return (pages[positions // PAGE_KEYS] * PAGE_KEYS + positions % PAGE_KEYS).int()[None]


@dataclass(frozen=True)
class AttentionWorkload(Workload):
    q: Tensor
    cache: Tensor
    slots_of_calls: Tensor  # As of successive layers. A call reads the first.

    @classmethod
    def gaussian(cls, slots_of_calls: Tensor, heads: int, slots: int) -> "AttentionWorkload":
        device, rows = str(slots_of_calls.device), slots_of_calls.shape[1]
        q = 2 * torch.randn(rows, heads, KEY_SIZE, dtype=torch.bfloat16, device=device)
        cache = gaussian_cache(DISTINCT_KEYS, device=device).repeat(slots // DISTINCT_KEYS, 1)
        return cls(q, cache, slots_of_calls)

    @property
    def slots(self) -> Tensor:
        return self.slots_of_calls[0]

    def is_right(self, output: Tensor, bit_for_bit: bool) -> bool:
        """No contender is held to the bit, but ours is held to its own tolerance."""
        rows = sorted({0, len(self.q) // 2, len(self.q) - 1})
        exact, _ = reference.sparse_attention(self.q[rows], self.cache, self.slots[rows], SCALE)
        return is_close(output[rows], exact, TOLERANCE if bit_for_bit else PEER_TOLERANCE)

    def producer(self) -> Call:
        return lambda: (self.q.mul_(1), self.slots.mul_(1))

    def copies(self) -> list[Workload]:
        return [replace(self, slots_of_calls=slots[None]) for slots in self.slots_of_calls]
