"""Score distributions. Each reshapes `[rows, length]` standard normal scores."""

from collections.abc import Callable

import torch
from torch import Tensor

Distribution = Callable[[Tensor], Tensor]


def recency(normal: Tensor) -> Tensor:
    """A model of real rows: the first tokens and the most recent ones score higher."""
    normal[:, -8192:] += torch.linspace(0, 3.5, 8192, device=normal.device)
    normal[:, :4] += 6
    return normal - 3


def spike(normal: Tensor) -> Tensor:
    """The shape of the worst published GLM-5.2 row: most scores within 0.5 of each other."""
    bands = [(0.1125, 48, 63.9), (0.10, 63.9, 70), (0.78, 70, 70.49), (0.0075, 80, 95)]
    scores = torch.empty_like(normal)
    length, covered = normal.shape[1], 0.0
    for share, low, high in bands:
        scores[:, round(covered * length) : round((covered + share) * length)].uniform_(low, high)
        covered += share
    return scores.gather(1, normal.argsort(dim=1))


def rising(normal: Tensor) -> Tensor:
    return normal + torch.linspace(0, 200, normal.shape[1], device=normal.device)


def clump(normal: Tensor) -> Tensor:
    """Every winner of k = 2048 in one run, so in one block's share and barely in a sample."""
    first = normal.shape[1] // 3
    normal[:, first : first + 2048] += 20
    return normal


HARD: dict[str, Distribution] = {
    "recency": recency,
    "spike": spike,
    "offset": lambda normal: normal * 0.5 - 80,
    "tiny": lambda normal: normal * 1e-9,
    "ties": lambda normal: (normal * 2).round(),
    "rising": rising,
    "equal": torch.ones_like,
}

# Inputs aimed at our own kernel. Each gets sweep cases, held against our time on normal scores.
ADVERSARIAL: dict[str, Distribution] = {
    "clump": clump,
}

DISTRIBUTIONS: dict[str, Distribution] = {"normal": lambda normal: normal, **HARD, **ADVERSARIAL}
