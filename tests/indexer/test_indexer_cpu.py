"""What only the CPU backend has: threads and instruction sets."""

from pathlib import Path

import pytest
import torch

from helpers import ROOT
from helpers.indexer_batches import check_exact_topk, make_batch
from helpers.processes import run_python


def gaussian_scores():
    """The generator's own bits depend on the instruction set, so the inputs come from a file."""
    batch = torch.load("batch.pt", weights_only=False)
    return batch.scores()[batch.is_live()].view(torch.int32)


@pytest.mark.parametrize("threads", [1, 3, 17])
def test_any_number_of_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        batch = make_batch([(1, 300), (20, 3000), (0, 0), (4, 5000), (1, 10)], 32)
        check_exact_topk(batch, 64, sink_tokens=3, local_tokens=40)
    finally:
        torch.set_num_threads(before)


@pytest.mark.exhaustive
@pytest.mark.parametrize("instruction_set", ["default", "avx2"])
def test_narrower_instruction_sets_give_the_same_bits(instruction_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(make_batch([(9, 500), (1, 70)], 64, exact=False), "batch.pt")
    code = "import torch, test_indexer_cpu as t; torch.save(t.gaussian_scores(), 'scores.pt')"
    folders = [Path(__file__).parent, ROOT / "tests"]
    run_python("-c", code, path=folders, ATEN_CPU_CAPABILITY=instruction_set)
    assert torch.equal(torch.load("scores.pt"), gaussian_scores())
