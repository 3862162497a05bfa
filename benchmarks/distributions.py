"""Score distributions. Each reshapes `[rows, length]` standard normal scores."""

from collections.abc import Callable

import torch
from torch import Tensor

from dsa_kernels._families.topk.hard_rows import CDNA_RUNS, NVIDIA_RUNS, ladder, near_sample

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


def forced(normal: Tensor) -> Tensor:
    """SGLang forces the first and the most recent tokens in with +inf."""
    normal[:, :16] = normal[:, -1024:] = torch.inf
    return normal


def clump(normal: Tensor) -> Tensor:
    """Every winner of k = 2048 in one run, so in one block's share and barely in a sample."""
    first = normal.shape[1] // 3
    normal[:, first : first + 2048] += 20
    return normal


def _near_sample(normal: Tensor) -> Tensor:
    return near_sample(normal, reach=3, runs=CDNA_RUNS if torch.version.hip else NVIDIA_RUNS)


def sample_highest(normal: Tensor) -> Tensor:
    """The sample holds the row's best scores, so too few pass the threshold, and it is reread."""
    return normal + 100 * _near_sample(normal)


def sample_lowest(normal: Tensor) -> Tensor:
    """The sample holds the row's worst scores and the rest rise, so they pass any threshold."""
    return rising(normal) - 300 * _near_sample(normal)


def plateau(normal: Tensor) -> Tensor:
    """One score, and 1,500 others 1, 2, 4 ... 2^30 floats away: the most rounds of narrowing."""
    distances = 2 ** torch.randint_like(normal, 31, dtype=torch.int32)
    is_outlier = torch.rand_like(normal) < 1500 / normal.shape[-1]
    # Counted from zero. With these bits, the plateau is the lowest key of no bin.
    floats = 0x55555 + is_outlier * torch.where(normal < 0, -distances, distances)
    return floats.abs().view(torch.float32).copysign(floats)


HARD: dict[str, Distribution] = {
    "recency": recency,
    "spike": spike,
    "offset": lambda normal: normal * 0.5 - 80,
    "tiny": lambda normal: normal * 1e-9,
    "ties": lambda normal: (normal * 2).round(),
    "rising": rising,
    "equal": torch.ones_like,
}

# Rows that servers really send, and that have plateaus. Each is held against normal scores.
ORDINARY: dict[str, Distribution] = {
    "masked": lambda normal: normal.masked_fill(torch.rand_like(normal) < 0.9, -torch.inf),
    "forced": forced,
    "relu": lambda normal: (normal - 2.3).relu(),
    "few-values": lambda normal: (normal * 0.5 + 6).bfloat16().float(),
}

# Inputs aimed at our own kernel. Each gets sweep cases, held against our time on normal scores.
ADVERSARIAL: dict[str, Distribution] = {
    "clump": clump,
    "sample-highest": sample_highest,
    "sample-lowest": sample_lowest,
    "ladder": ladder,
    "plateau": plateau,
    "denormal": lambda normal: normal * 1e-40,
}

DISTRIBUTIONS: dict[str, Distribution] = {
    "normal": lambda normal: normal,
    **HARD,
    **ORDINARY,
    **ADVERSARIAL,
}
