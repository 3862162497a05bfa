"""Each remedy for a bad sample, and each round of narrowing, is really taken and stays exact."""

import pytest
import torch

from benchmarks.distributions import CDNA_RUNS, NVIDIA_RUNS, plateau
from dsa_kernels import _runtime
from dsa_kernels._families.topk.hard_rows import make_row, near_gpu_sample
from helpers.backends import KIB, TOPK_BACKENDS, Backend
from helpers.events import count_events
from helpers.sweeps import sweep
from helpers.topk_checks import Batch, K

pytestmark = pytest.mark.long

# In the order of RarePath, in csrc/select/rare_paths.cuh.
PATHS = ["refine", "skip plateau", "compact", "sample again", "drop threshold"]
PATHS += [f"narrowing {round}" for round in range(1, 6)]


# A gfx942 block has 32 KiB where two share a compute unit.
PAIRED_GFX942 = Backend("emulator64-32k", lanes=64, shared_bytes=32 * KIB)
EMULATORS = [*(each for each in TOPK_BACKENDS if each.lanes), PAIRED_GFX942]


def check_and_trace(row):
    """Checks the selection of a row, and returns the rare paths that some block took."""
    counts = count_events(Batch.of([row]).check)
    return {path for path, count in zip(PATHS, counts, strict=False) if count}


@pytest.fixture(params=[each.as_param() for each in EMULATORS])
def paths_taken(request):
    with request.param.active():
        yield check_and_trace


@pytest.mark.parametrize("length", [5000, 90_000, 600_000])
def test_an_ordinary_row_takes_none(paths_taken, length):
    assert paths_taken(make_row("normal", length, K, "cpu")) == set()


@pytest.mark.parametrize("distribution", sweep(["normal", "recency", "spike"], quick=["recency"]))
@pytest.mark.parametrize(
    ("backend", "length"),
    [
        pytest.param(backend, length, id=backend.name, marks=backend.as_param().marks)
        for backend, length in zip(EMULATORS[-2:], (320 * 1024 - 1, 160 * 1024), strict=True)
    ],
)
def test_ordinary_rows_fit_the_buffer_of_gfx942(backend, length, distribution):
    """These are the longest rows that each size of buffer gets whole, in a small batch."""
    with backend.active():
        for _ in range(8):
            taken = check_and_trace(make_row(distribution, length, K, "cpu"))
            assert taken.isdisjoint(PATHS[1:5])


def misleading_row(kind, block_count):
    """Marks the scores that the first sample takes of the row, and the second of each slice."""
    slice_length = 90_112 if block_count == 1 else 40_960
    x = torch.randn(block_count * slice_length)
    runs = NVIDIA_RUNS if block_count > 1 else CDNA_RUNS
    first = near_gpu_sample(x, runs=runs)
    second = near_gpu_sample(x[:slice_length], salt=1_000_000, runs=runs)
    both = first.maximum(second.repeat(block_count))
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
    has_clusters = "32" in _runtime.library.path.name
    assert paths <= paths_taken(misleading_row(kind, block_count=16 if has_clusters else 1))


def test_a_plateau_at_the_bottom_of_its_bin_takes_one_round(paths_taken):
    row = torch.zeros(16_000)
    row[::20] = torch.rand(800) ** 8  # Many are close enough to zero to share its first bin.
    assert paths_taken(row) == {"narrowing 1"}


def test_every_round_of_narrowing(paths_taken):
    assert paths_taken(plateau(torch.randn(16_000))) == set(PATHS[5:])
