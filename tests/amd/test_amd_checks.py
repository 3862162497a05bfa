"""The interpreter notices faults that are planted in a wheel's machine code."""

import re

import pytest
import torch

import dsa_kernels as dk
from dsa_kernels._families import FAMILIES
from helpers.interpreter.comparison import compare_call, compare_sample
from helpers.interpreter.machine import InterpreterError

# What to replace in the listing, with what, and what must come of it.
PLANTED = {
    "no wait for a load": (r"vmcnt\(\d+\)", "vmcnt(63)", "missing s_waitcnt"),
    "no wait for LDS": (r"s_waitcnt lgkmcnt\(\d+\)", "s_nop 0", "missing s_waitcnt"),
    "no barrier": ("s_barrier", "s_nop 0", "LDS race"),
    "no wait before DPP": (r"\ts_nop.*\n(?=.*_dpp)", "", "missing s_nop"),
    "a stray read": (r"(global_load_dwordx4 .*?)  ", r"\1 offset:-4000 ", "read out of bounds"),
    "a stray write": (r"(global_store_dword .*?)  ", r"\1 offset:4000 ", "write out of bounds"),
    "a write past LDS": (r"(ds_write_b32 .*?)  ", r"\1 offset:200000 ", "LDS access out of bounds"),
    "no end": ("s_endpgm", "s_branch 65535", "a block that does not end"),
    "a new opcode": ("v_mov_b32", "v_new_b32", "unknown opcode v_new_b32"),
}


def plant(code, monkeypatch, pattern, replacement):
    listing, count = re.subn(pattern, replacement, code.listing)
    assert count > 0
    monkeypatch.setattr(code, "program", code.decode(listing))


def select_with(gpu, monkeypatch, pattern, replacement):
    scores = torch.randn(1, 20000)

    def call():
        return [dk.topk(scores, 512)]

    compare_call(gpu, "winners", call)
    plant(gpu.records[0].kernel.code, monkeypatch, pattern, replacement)
    compare_call(gpu, "winners", call)


@pytest.mark.parametrize("fault", PLANTED)
def test_a_broken_rule(gpu, monkeypatch, fault):
    pattern, replacement, error = PLANTED[fault]
    with pytest.raises(InterpreterError, match=error):
        select_with(gpu, monkeypatch, pattern, replacement)


def test_a_wrong_result(gpu, monkeypatch):
    with pytest.raises(AssertionError, match="wrong winners"):
        select_with(gpu, monkeypatch, r"(global_store_dword\w* \S+) v\S+,", r"\1 v[0:3],")


@pytest.mark.parametrize(
    "replacement",
    [r"global_store_dwordx2\1 sc0 sc1", r"global_store_dwordx4\1"],
    ids=["half", "cached"],
)
def test_a_note_that_the_host_might_not_see_whole(gpu, monkeypatch, replacement):
    sample = FAMILIES["rotary"].samples.wrong_value
    [kernel] = compare_sample(gpu, sample)
    plant(kernel.code, monkeypatch, r"global_store_dwordx4(.*) sc0 sc1", replacement)
    with pytest.raises(InterpreterError, match="write out of bounds"):
        compare_sample(gpu, sample)


def test_a_launch_that_no_compute_unit_holds(gpu):
    kernel = next(iter(gpu.kernels.values()))
    with pytest.raises(InterpreterError, match="exceed a CU's LDS"):
        gpu.run(kernel, [1], 64, bytes(4096), lds=gpu.target.lds_bytes + 1)
