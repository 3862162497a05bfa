"""What only the CPU backend has: threads, instruction sets, and a guess at the threshold."""

from pathlib import Path

import pytest
import torch

import dsa_kernels
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, DTYPES, make_row
from helpers import ROOT
from helpers.processes import run_python
from helpers.topk_checks import Batch, K, shared


@pytest.fixture(params=[1, 2, 7])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@shared
def long_rows(dtype):
    names = ["normal", "ties", "equal", "late_plateau", "ascending", "winners_first", "3000_nan"]
    lengths = [1000003, 2**18, 700000, 2**18 - 1, 400000, 300000, 400000]
    rows = [make_row(*pair, K, "cpu", dtype) for pair in zip(names, lengths, strict=True)]
    rows += [torch.randn(length).to(dtype) for length in (5, 3000)]
    return Batch.of(rows, starts=list(range(len(rows))), labels=[*names, "short", "short"])


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_any_number_of_threads(threads, dtype):
    """With more threads than rows, long rows are cut into slices."""
    batch = long_rows(dtype)
    for part in [batch, *batch.in_groups_of(1), *batch.in_groups_of(3)]:
        part.check()


def sampled_positions(length):
    """Those of Selection::guess_threshold."""
    runs = min(length // 64, 256)
    share, run = length // runs, torch.arange(runs)
    firsts = run * share + (run * 0x9E3779B9 % 2**32 * (share - 7) >> 32)
    return (firsts[:, None] + torch.arange(8)).flatten()


@pytest.mark.parametrize("name", ["normal", "ascending", "ties", "all_-inf"])
@pytest.mark.parametrize("sampled_scores", [1000, -1000])
def test_a_misleading_sample(name, sampled_scores):
    row = make_row(name, 100000, K, "cpu")
    sampled = sampled_positions(len(row))
    row[sampled] = sampled_scores + torch.rand(len(sampled))
    Batch.of([row]).check()


def test_flushing_denormals_changes_nothing():
    batch = Batch.of([make_row("times_1e-40", 20000, K, "cpu")])
    expected = batch.expected
    torch.set_flush_denormal(True)
    try:
        assert torch.equal(batch.select(), expected)
    finally:
        torch.set_flush_denormal(False)


def run_here(code, **environment):
    """Runs code that has this module as `t`, in a process of its own."""
    folders = [Path(__file__).parent, ROOT / "tests"]
    run_python("-c", f"import test_topk_cpu as t; {code}", path=folders, **environment)


def check_every_distribution():
    torch.manual_seed(0)
    for dtype in DTYPES:
        rows = [make_row(name, 20001, K, "cpu", dtype) for name in DISTRIBUTIONS]
        Batch.of(rows, labels=DISTRIBUTIONS).check()


@pytest.mark.parametrize("instruction_set", ["default", "avx2"])
def test_narrower_instruction_sets(instruction_set):
    run_here("t.check_every_distribution()", ATEN_CPU_CAPABILITY=instruction_set)


def peak_resident_bytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def check_memory():
    torch.set_num_threads(2)
    scores = torch.arange(2.0**24)[None]  # Every score beats those before it.
    dsa_kernels.topk(scores[:, :100000].expand(2, -1), K)
    before = peak_resident_bytes()
    for rows in (1, 2):
        dsa_kernels.topk(scores.expand(rows, -1), K)
    assert peak_resident_bytes() - before < 2**22


def test_memory_does_not_grow_with_the_row():
    run_here("t.check_memory()")
