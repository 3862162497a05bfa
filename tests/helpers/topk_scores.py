"""Rows of scores that have broken top-k kernels.

Each distribution turns a standard normal row `x` into scores for a selection of `k`.
"""

import torch

from benchmarks.distributions import CDNA_RUNS, NVIDIA_RUNS, ladder, near_sample

INF, NAN = torch.inf, torch.nan
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def bits_of(scores):
    return scores.view(torch.int32 if scores.itemsize == 4 else torch.int16)


def positions(x):
    return torch.arange(len(x), device=x.device)


def shuffled(x):
    return torch.randperm(len(x), device=x.device)


def sprinkle(count, values, background):
    return torch.where(shuffled(background) < count, values, background)


def raise_run(x, first, count):
    return x + 100.0 * ((positions(x) >= first) & (positions(x) < first + count))


def recency(x, k):
    ramp = (positions(x) - (len(x) - 8192)).clamp(min=0) * (3.5 / 8192)
    return x + ramp + 6 * (positions(x) < 4) - 3


def spike(x, k):
    """The shape of the worst published GLM-5.2 row: 78% of it lies within half a unit."""
    quantile, within = shuffled(x) / len(x), torch.rand_like(x)
    scores = 48 + 15.9 * within
    for above, low, high in [(0.1125, 63.9, 70), (0.2125, 70, 70.49), (0.9925, 80, 95)]:
        scores = torch.where(quantile >= above, low + (high - low) * within, scores)
    return scores


def near_gpu_sample(x, salt=0, runs=NVIDIA_RUNS):
    """Wide enough for any type. Twice the runs get half the reach, to mark no more of the row."""
    return near_sample(len(x), x.device, {NVIDIA_RUNS: 16, CDNA_RUNS: 7}[runs], salt, runs)


def near_both_samples(x, runs=NVIDIA_RUNS):
    """The second sample is salted by the clock, which stands still in the emulator."""
    return near_gpu_sample(x, 0, runs).maximum(near_gpu_sample(x, 1_000_000, runs))


def signed_zeros(x):
    return torch.zeros_like(x).copysign(x)


def any_bits(x, k):
    return torch.randint(-(2**31), 2**31, x.shape, device=x.device).int().view(torch.float32)


DISTRIBUTIONS = {
    "normal": lambda x, k: x,
    "recency": recency,
    "any_bits": any_bits,
    # A coarse key cannot separate these.
    "adjacent_floats": lambda x, k: 1 + shuffled(x) * 2.0**-23,
    "times_1e-9": lambda x, k: x * 1e-9,
    "times_1e-16": lambda x, k: x * 1e-16,
    "times_1e-40": lambda x, k: (x.double() * 1e-40).float(),
    "times_1e20": lambda x, k: x * 1e20,
    "whole_range": lambda x, k: (torch.rand_like(x) * 2 - 1) * torch.finfo(torch.float32).max,
    "around_74": lambda x, k: 74 + 4 * x,
    "around_-80": lambda x, k: -80 + x / 2,
    "spike": spike,
    "outliers_on_a_cluster": lambda x, k: sprinkle(k // 2, x * 1e30, 1 + x * 1e-6),
    "ladder": lambda x, k: ladder(x),
    "ladder_around_zero": lambda x, k: (ladder(x) - 1) * 1e-34,
    "threshold_at_zero": lambda x, k: sprinkle(k, x.abs(), -x.abs()),
    # A guessed threshold misses these.
    "sample_highest": lambda x, k: x + 100 * near_gpu_sample(x),
    "sample_lowest": lambda x, k: x - 100 * near_gpu_sample(x),
    "both_samples_highest": lambda x, k: x + 100 * near_both_samples(x),
    "both_samples_lowest_rising": lambda x, k: positions(x) / len(x) - near_both_samples(x),
    "cdna_samples_highest": lambda x, k: x + 100 * near_both_samples(x, CDNA_RUNS),
    "cdna_samples_lowest_rising": lambda x, k: (
        positions(x) / len(x) - near_both_samples(x, CDNA_RUNS)
    ),
    "ties": lambda x, k: (2 * x).round(),
    "equal": lambda x, k: torch.ones_like(x),
    "1000_over_a_plateau": lambda x, k: sprinkle(1000, 10 + x.abs(), torch.ones_like(x)),
    "plateau_with_a_step_at_k": lambda x, k: raise_run(torch.ones_like(x), k - 1, 2),
    "late_plateau": lambda x, k: (positions(x) >= len(x) * 2 // 3).float(),
    "rising": lambda x, k: x + positions(x) * (200 / len(x)),
    "ascending": lambda x, k: positions(x) / len(x),
    "descending": lambda x, k: -positions(x) / len(x),
    "winners_first": lambda x, k: raise_run(x, 0, k),
    "winners_in_one_slice": lambda x, k: raise_run(x, len(x) * 5 // 16 + 1, k),
    "winners_last": lambda x, k: raise_run(x, len(x) - k, k),
    "every_32nd_high": lambda x, k: x + 100 * (positions(x) % 32 == 0),
    "every_512th_run_high": lambda x, k: x + 100 * (positions(x) // 4 % 512 == 7),
    # The count lands on k.
    "k-1_ones": lambda x, k: sprinkle(k - 1, 1.0, torch.zeros_like(x)),
    "k_ones": lambda x, k: sprinkle(k, 1.0, torch.zeros_like(x)),
    "k+1_ones": lambda x, k: sprinkle(k + 1, 1.0, torch.zeros_like(x)),
    # Special values.
    "1_inf": lambda x, k: sprinkle(1, INF, x),
    "1040_inf": lambda x, k: sprinkle(1040, INF, x),
    "k+1_inf": lambda x, k: sprinkle(k + 1, INF, x),
    "all_inf": lambda x, k: torch.full_like(x, INF),
    "100_among_-inf": lambda x, k: sprinkle(100, x, torch.full_like(x, -INF)),
    "all_-inf": lambda x, k: torch.full_like(x, -INF),
    "1000_over_zeros": lambda x, k: sprinkle(1000, x.abs(), signed_zeros(x)),
    "zeros_over_negatives": lambda x, k: sprinkle(2 * k, signed_zeros(x), -x.abs()),
    "1_nan": lambda x, k: sprinkle(1, NAN, x),
    "3000_nan": lambda x, k: sprinkle(3000, NAN, x),
    "nan_over_inf": lambda x, k: sprinkle(k // 2, NAN, sprinkle(2 * k, INF, x)),
    "3000_nan_over_inf": lambda x, k: sprinkle(3000, NAN, sprinkle(2 * k, INF, x)),
    "lowest_floats": lambda x, k: (-(2**23) - (x.abs() * 3).int()).view(torch.float32),
    "all_nan": lambda x, k: torch.full_like(x, NAN),
}


def make_row(distribution, length, k, device, dtype=torch.float32):
    row = DISTRIBUTIONS[distribution](torch.randn(length, device=device), k).to(dtype)
    # Conversions give every NaN one pattern, so vary the sign and the payload afterwards.
    bits = bits_of(row)
    sign_and_payload = torch.iinfo(bits.dtype).min | 0x3F
    noise = torch.randint(-(2**15), 2**15, row.shape, device=device).to(bits.dtype)
    return torch.where(row.isnan(), bits ^ (noise & sign_and_payload), bits).view(dtype)
