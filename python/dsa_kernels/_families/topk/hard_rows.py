"""Rows of scores that have broken top-k kernels.

Each distribution turns a standard normal row `x` into scores for a selection of `k`. It draws
whatever else it needs from the generator `g`, where None is torch's own.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from dsa_kernels._families.sample import bits

INF, NAN = torch.inf, torch.nan
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
# `kRuns` in csrc/select/constants.h.
NVIDIA_RUNS, CDNA_RUNS = 512, 1024


def _positions(x: Tensor) -> Tensor:
    return torch.arange(len(x), dtype=x.dtype, device=x.device)


def _shuffled(x: Tensor, g: Generator | None) -> Tensor:
    return torch.randperm(len(x), generator=g, device=x.device).to(x.dtype)


def _uniform(x: Tensor, g: Generator | None) -> Tensor:
    return torch.empty_like(x).uniform_(generator=g)


def _sprinkle(
    count: int, values: Tensor | float, background: Tensor, g: Generator | None
) -> Tensor:
    return torch.where(_shuffled(background, g) < count, values, background)


def _raise_run(x: Tensor, first: int, count: int) -> Tensor:
    return x + 100 * ((_positions(x) >= first) & (_positions(x) < first + count))


def _signed_zeros(x: Tensor) -> Tensor:
    return torch.zeros_like(x).copysign(x)


def _recency(x: Tensor, k: int, g: Generator | None) -> Tensor:
    ramp = (_positions(x) - (len(x) - 8192)).clamp(min=0) * (3.5 / 8192)
    return x + ramp + 6 * (_positions(x) < 4) - 3


def _spike(x: Tensor, k: int, g: Generator | None) -> Tensor:
    """The shape of the worst published GLM-5.2 row: 78% of it lies within half a unit."""
    quantile, within = _shuffled(x, g) / len(x), _uniform(x, g)
    scores = 48 + 15.9 * within
    for above, low, high in [(0.1125, 63.9, 70), (0.2125, 70, 70.49), (0.9925, 80, 95)]:
        scores = torch.where(quantile >= above, low + (high - low) * within, scores)
    return scores


def _any_bits(x: Tensor, k: int, g: Generator | None) -> Tensor:
    return bits(torch.empty_like(x)).random_(-(2**31), 2**31, generator=g).view(torch.float32)


def ladder(x: Tensor, g: Generator | None = None) -> Tensor:
    """A tight cluster with 2,048 outliers at eight scales, so that each round of bins sheds few."""
    scales = 2 ** x.new_tensor([90, 60, 30, 10, 0, -8, -16, -21])
    outliers = x * scales[torch.randint(len(scales), x.shape, generator=g, device=x.device)]
    return 1 + torch.where(_uniform(x, g) < 2048 / x.shape[-1], outliers, x * 1e-6)


def near_sample(x: Tensor, reach: int, runs: int, salt: int = 0) -> Tensor:
    """1 within `reach` of each column that the GPU samples (`sample_index`), and 0 elsewhere."""
    length = x.shape[-1]
    marks = x.new_zeros(length)
    # The strata of a streamed row, of a coarse sample, and of a direct slice.
    for count in {runs, runs // 4, 128}:
        strata = torch.arange(count, device=x.device)
        jitter = (strata + salt + 1) ** 2 % 2**32 * (0x9E3779B1 - 2**32) % 2**32
        places = (strata * 2**32 + jitter) // count * length >> 32
        near = places[:, None] + torch.arange(-reach, reach + 1, device=x.device)
        marks[near.clamp(0, length - 1)] = 1
    return marks


def near_gpu_sample(x: Tensor, salt: int = 0, runs: int = NVIDIA_RUNS) -> Tensor:
    """Wide enough for any type. Twice the runs get half the reach, to mark no more of the row."""
    return near_sample(x, {NVIDIA_RUNS: 16, CDNA_RUNS: 7}[runs], runs, salt)


def _near_both_samples(x: Tensor, runs: int = NVIDIA_RUNS) -> Tensor:
    """The second sample is salted by the clock, which stands still in the emulator."""
    return near_gpu_sample(x, 0, runs).maximum(near_gpu_sample(x, 1_000_000, runs))


DISTRIBUTIONS: dict[str, Callable[[Tensor, int, Generator | None], Tensor]] = {
    "normal": lambda x, k, g: x,
    "recency": _recency,
    "any_bits": _any_bits,
    # A coarse key cannot separate these.
    "adjacent_floats": lambda x, k, g: 1 + _shuffled(x, g) * 2.0**-23,
    "times_1e-9": lambda x, k, g: x * 1e-9,
    "times_1e-16": lambda x, k, g: x * 1e-16,
    "times_1e-40": lambda x, k, g: (x.double() * 1e-40).float(),
    "times_1e20": lambda x, k, g: x * 1e20,
    "whole_range": lambda x, k, g: (_uniform(x, g) * 2 - 1) * torch.finfo(torch.float32).max,
    "around_74": lambda x, k, g: 74 + 4 * x,
    "around_-80": lambda x, k, g: -80 + x / 2,
    "spike": _spike,
    "outliers_on_a_cluster": lambda x, k, g: _sprinkle(k // 2, x * 1e30, 1 + x * 1e-6, g),
    "ladder": lambda x, k, g: ladder(x, g),
    "ladder_around_zero": lambda x, k, g: (ladder(x, g) - 1) * 1e-34,
    "threshold_at_zero": lambda x, k, g: _sprinkle(k, x.abs(), -x.abs(), g),
    # A guessed threshold misses these.
    "sample_highest": lambda x, k, g: x + 100 * near_gpu_sample(x),
    "sample_lowest": lambda x, k, g: x - 100 * near_gpu_sample(x),
    "both_samples_highest": lambda x, k, g: x + 100 * _near_both_samples(x),
    "both_samples_lowest_rising": lambda x, k, g: _positions(x) / len(x) - _near_both_samples(x),
    "cdna_samples_highest": lambda x, k, g: x + 100 * _near_both_samples(x, CDNA_RUNS),
    "cdna_samples_lowest_rising": lambda x, k, g: (
        _positions(x) / len(x) - _near_both_samples(x, CDNA_RUNS)
    ),
    "ties": lambda x, k, g: (2 * x).round(),
    "equal": lambda x, k, g: torch.ones_like(x),
    "1000_over_a_plateau": lambda x, k, g: _sprinkle(1000, 10 + x.abs(), torch.ones_like(x), g),
    "plateau_with_a_step_at_k": lambda x, k, g: _raise_run(torch.ones_like(x), k - 1, 2),
    "late_plateau": lambda x, k, g: (_positions(x) >= len(x) * 2 // 3).float(),
    "rising": lambda x, k, g: x + _positions(x) * (200 / len(x)),
    "ascending": lambda x, k, g: _positions(x) / len(x),
    "descending": lambda x, k, g: -_positions(x) / len(x),
    "winners_first": lambda x, k, g: _raise_run(x, 0, k),
    "winners_in_one_slice": lambda x, k, g: _raise_run(x, len(x) * 5 // 16 + 1, k),
    "winners_last": lambda x, k, g: _raise_run(x, len(x) - k, k),
    "every_32nd_high": lambda x, k, g: x + 100 * (_positions(x) % 32 == 0),
    "every_512th_run_high": lambda x, k, g: x + 100 * (_positions(x) // 4 % 512 == 7),
    # The count lands on k.
    "k-1_ones": lambda x, k, g: _sprinkle(k - 1, 1.0, torch.zeros_like(x), g),
    "k_ones": lambda x, k, g: _sprinkle(k, 1.0, torch.zeros_like(x), g),
    "k+1_ones": lambda x, k, g: _sprinkle(k + 1, 1.0, torch.zeros_like(x), g),
    # Special values.
    "1_inf": lambda x, k, g: _sprinkle(1, INF, x, g),
    "1040_inf": lambda x, k, g: _sprinkle(1040, INF, x, g),
    "k+1_inf": lambda x, k, g: _sprinkle(k + 1, INF, x, g),
    "all_inf": lambda x, k, g: torch.full_like(x, INF),
    "100_among_-inf": lambda x, k, g: _sprinkle(100, x, torch.full_like(x, -INF), g),
    "all_-inf": lambda x, k, g: torch.full_like(x, -INF),
    "1000_over_zeros": lambda x, k, g: _sprinkle(1000, x.abs(), _signed_zeros(x), g),
    "zeros_over_negatives": lambda x, k, g: _sprinkle(2 * k, _signed_zeros(x), -x.abs(), g),
    "1_nan": lambda x, k, g: _sprinkle(1, NAN, x, g),
    "3000_nan": lambda x, k, g: _sprinkle(3000, NAN, x, g),
    "nan_over_inf": lambda x, k, g: _sprinkle(k // 2, NAN, _sprinkle(2 * k, INF, x, g), g),
    "3000_nan_over_inf": lambda x, k, g: _sprinkle(3000, NAN, _sprinkle(2 * k, INF, x, g), g),
    "lowest_floats": lambda x, k, g: (-(2**23) - (x.abs() * 3).int()).view(torch.float32),
    "all_nan": lambda x, k, g: torch.full_like(x, NAN),
}


def make_row(
    distribution: str,
    length: int,
    k: int,
    device: torch.device | str,
    dtype: torch.dtype = torch.float32,
    g: Generator | None = None,
) -> Tensor:
    x = torch.randn(length, generator=g, dtype=torch.float32, device=device)
    row = DISTRIBUTIONS[distribution](x, k, g).to(dtype)
    # Conversions give every NaN one pattern, so vary the sign and the payload afterwards.
    is_nan = row.isnan()
    noise = bits(row)[is_nan].random_(-(2**15), 2**15, generator=g)
    bits(row)[is_nan] ^= noise & (torch.iinfo(noise.dtype).min | 0x3F)
    return row
