"""Each remedy for a bad sample, and each round of narrowing, is really taken and stays exact."""

import ctypes

import pytest
import torch

from benchmarks.distributions import plateau
from dsa_kernels import _loader
from helpers.backends import TOPK_BACKENDS
from helpers.topk_checks import Batch, K
from helpers.topk_scores import make_row, near_gpu_sample

# In the order of RarePath, in csrc/select/rare_paths.cuh.
PATHS = ["refine", "skip plateau", "compact", "sample again", "drop threshold"]
PATHS += [f"narrowing {round}" for round in range(1, 6)]


@pytest.fixture(params=[each.as_param() for each in TOPK_BACKENDS if each.lanes])
def paths_taken(request):
    """Checks the selection of a row, and returns the rare paths that some block took."""

    def check(row):
        event_counts = _loader.library.handle.dsa_kernels_event_counts
        event_counts.restype = ctypes.POINTER(ctypes.c_int * len(PATHS))
        counts = event_counts().contents
        counts[:] = [0] * len(PATHS)
        Batch.of([row]).check()
        return {path for path, count in zip(PATHS, counts, strict=True) if count}

    with request.param.active():
        yield check


@pytest.mark.parametrize("length", [5000, 90_000, 600_000])
def test_an_ordinary_row_takes_none(paths_taken, length):
    assert paths_taken(make_row("normal", length, K, "cpu")) == set()


def misleading_row(kind, block_count):
    """Marks the scores that the first sample takes of the row, and the second of each slice."""
    slice_length = 90_112 if block_count == 1 else 40_960
    x = torch.randn(block_count * slice_length)
    first = near_gpu_sample(x)
    both = first.maximum(near_gpu_sample(x[:slice_length], salt=1_000_000).repeat(block_count))
    return {
        "equal": torch.ones_like(x),
        "first highest": x + 100 * first,
        "both highest": x + 100 * (both + first * (block_count > 1)),
        "both lowest, rising": torch.linspace(0, 1, len(x)) - both,
    }[kind]


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("equal", {"refine", "skip plateau"}),
        ("first highest", {"sample again"}),
        ("both highest", {"sample again", "drop threshold", "compact"}),
        ("both lowest, rising", {"sample again", "compact"}),
    ],
)
def test_each_remedy(paths_taken, kind, paths):
    has_clusters = "32" in _loader.library.path.name
    assert paths <= paths_taken(misleading_row(kind, block_count=16 if has_clusters else 1))


def test_every_round_of_narrowing(paths_taken):
    assert paths_taken(plateau(torch.randn(16_000))) == set(PATHS[5:])
