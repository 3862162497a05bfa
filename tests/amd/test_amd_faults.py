"""A kernel's note of a wrong value reaches the host through mapped memory.

The interpreter allows that memory nothing but one store of a whole note.
"""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch

import dsa_kernels as dk
from dsa_kernels import BadValueError, why_unsupported
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import int32
from dsa_kernels._runtime import faults
from helpers.copy_cases import Arena

INT32_MAX = 2**31 - 1
MAPPED_COHERENT, CAPTURE_UNSUPPORTED = 0x40000002, 900  # From hip_runtime_api.h.


def rotate(position=0, slot=2, head_size=8):
    q, k, value = torch.ones(3, 3, 2, head_size)
    store = dk.FusedSetKVBufferArg(
        value, *torch.ones(2, 5, 2, head_size), torch.tensor([0, 1, slot])
    )
    positions = torch.tensor([0, 15, position])
    dk.apply_rope_with_cos_sin_cache_inplace(
        q, k, torch.ones(16, 8), positions, is_neox=True, fused_args=store
    )


def copy_live(length):
    arena = Arena("cpu")
    source, lengths = arena.source(3, 128), int32([0, 128, length])
    dk.copy_metadata(source, [arena.metadata(3, 128)], live_lengths=lengths, page_size=64)


class Case(NamedTuple):
    kind: str  # In csrc/platform/faults.h.
    op: str
    argument: str
    call: Callable[[int], object]  # It puts the value in row 2.
    wrong: tuple[int, ...]
    valid: tuple[int, ...]  # Padding, and the last value that is right.


CASES = [
    Case("kPosition", "apply_rope_inplace", "positions", rotate, (16, -1, 2**40), (15,)),
    Case("kSlot", "apply_rope_inplace", "cache_loc", lambda x: rotate(slot=x), (5, -2), (-1, 4)),
    Case(
        "kSlot",
        "apply_rope_inplace",
        "cache_loc",
        lambda x: rotate(slot=x, head_size=10),
        (5,),
        (-1,),
    ),
    Case("kLiveLength", "copy_metadata", "live_lengths", copy_live, (129, INT32_MAX), (-4, 0, 128)),
]


def reported(gpu, call, *arguments):
    with gpu.active():
        call(*arguments)
        with pytest.raises(BadValueError) as error:
            dk.synchronize()
    return str(error.value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-{case.kind}")
def test_a_note_names_the_op_the_argument_the_row_and_the_value(gpu, case):
    for value in case.wrong:
        message = reported(gpu, case.call, value)
        place = rf"(is|has) {value} in \w+ 2, in an earlier call of {case.op}\."
        assert re.match(f"dsa_kernels: {case.argument} must .* {place}", message)
        with gpu.cpu_backend(), pytest.raises(BadValueError) as on_cpu:
            case.call(value)
        assert message.split(", in an earlier")[0] == str(on_cpu.value).split(", in this")[0]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-{case.kind}")
def test_padding_is_not_reported(gpu, case):
    for value in case.valid:
        with gpu.active():
            case.call(value)
            dk.synchronize()
        assert gpu.records


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_reports_its_wrong_sample(gpu, family):
    with gpu.active():
        if reason := why_unsupported(family, "cpu"):
            pytest.skip(reason)
    if family == "topk":
        pytest.xfail("its kernels note no faults yet")
    sample = FAMILIES[family].samples.wrong_value
    assert "in an earlier call" in reported(gpu, sample.call, sample.tensors(torch.Generator()))


def test_the_next_call_raises_once_and_launches_nothing(gpu):
    with gpu.active():
        rotate(16)
        with pytest.raises(BadValueError, match="is 16 in token 2, in an earlier call"):
            copy_live(0)
        assert len(gpu.records) == 1
        copy_live(0)


def test_when_asked_a_call_raises_its_own(gpu):
    with gpu.active(), faults.mode("wait"), pytest.raises(BadValueError, match="in this call"):
        rotate(16)


@pytest.mark.parametrize("mode", ["raise", "wait"])
def test_the_first_call_of_a_process_may_be_captured(load_gpu, mode):
    gpu = load_gpu()
    with gpu.active(), faults.mode(mode):
        assert not gpu.mapped
        with gpu.capture() as graph:
            rotate(16)
        assert gpu.mapped and not gpu.records
        dk.synchronize()
        for _ in range(2):
            gpu.replay(graph)
            with pytest.raises(BadValueError, match="is 16 in token 2"):
                dk.synchronize()


def test_a_capture_forbids_the_allocations_of_a_thread_that_is_not_relaxed(load_gpu):
    """The control for the test above, which also shows that the library restores the mode."""
    gpu, memory = load_gpu(), ctypes.c_void_p()
    allocate = partial(ctypes.CDLL(None).hipHostMalloc, ctypes.byref(memory), 16, MAPPED_COHERENT)
    with gpu.active():
        with gpu.capture():
            rotate()
            assert allocate() == CAPTURE_UNSUPPORTED
        assert allocate() == 0


def test_a_fault_waits_out_a_capture(gpu):
    with gpu.active():
        rotate(16)
        with gpu.capture():
            rotate()
        with pytest.raises(BadValueError, match="is 16 in token 2"):
            rotate()
