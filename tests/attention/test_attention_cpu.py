"""What only the CPU backend has: threads and instruction sets."""

import pytest
import torch

from helpers import ROOT
from helpers.attention_cases import make_call, same_bits
from helpers.processes import run_python


def test_any_number_of_threads_gives_the_same_bits():
    call, before, results = make_call(5, 20, 100), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(call.check())
    finally:
        torch.set_num_threads(before)
    assert same_bits(*results)


@pytest.mark.exhaustive
@pytest.mark.parametrize("instruction_set", ["default", "avx2"])
def test_narrower_instruction_sets(instruction_set):
    code = "from helpers.attention_cases import make_call; make_call(2, 19, 301).check()"
    run_python("-c", code, path=[ROOT / "tests"], ATEN_CPU_CAPABILITY=instruction_set)
