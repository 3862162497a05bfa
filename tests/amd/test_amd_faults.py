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
from dsa_kernels._families.quantize.functions import native_fp8
from dsa_kernels._families.sample import int32
from dsa_kernels._runtime import faults
from helpers import ROOT
from helpers.copy_cases import Arena

INT32_MAX = 2**31 - 1
MAPPED_COHERENT, CAPTURE_UNSUPPORTED = 0x40000002, 900  # From hip_runtime_api.h.


def rotate(position=0, slot=2):
    q, k, value = torch.ones(3, 3, 2, 8)
    store = dk.FusedSetKVBufferArg(value, *torch.ones(2, 5, 2, 8), torch.tensor([0, 1, slot]))
    positions = torch.tensor([0, 15, position])
    dk.apply_rope_with_cos_sin_cache_inplace(
        q, k, torch.ones(16, 8), positions, is_neox=True, fused_args=store
    )


def copy_live(length):
    arena = Arena("cpu")
    source, lengths = arena.source(3, 128), int32([0, 128, length])
    dk.copy_metadata(source, [arena.metadata(3, 128)], live_lengths=lengths, page_size=64)


def select(name, value, **others):
    """Three rows of 64 scores, of which the last gets `value` as its `name`."""
    given = {"lengths": int32([20] * 3), name: int32([0, 0, value]), **others}
    dk.topk(torch.arange(3.0 * 64).view(3, 64), 8, **given)


def select_in_page(page):
    select("lengths", 20, page_table=int32([[-1], [-1], [page]]), page_size=64)


def select_for_requests(bound):
    scores, lengths, table = torch.ones(4, 64), int32([20] * 4), int32([[0] * 64] * 3)
    dk.fast_topk_transform_fused(scores, lengths, table, int32([0, 2, bound, 4]), 8, int32([0] * 4))


def store_for_indexer(slot):
    cache = torch.zeros(2, 8448, dtype=torch.uint8)
    dk.store_indexer_keys(torch.ones(3, 128), cache, torch.tensor([0, 1, slot]))


def store_for_attention(slot):
    cache = torch.zeros(5, 656, dtype=torch.uint8)
    dk.store_attention_keys(torch.ones(3, 576), cache, torch.tensor([0, 1, slot]))


def index(call, page=2, length=64, scale=1.0, bound=2):
    """Three requests, each with a row and a page of its own. The values are the last one's."""
    q = torch.ones(3, 8, 128).to(native_fp8(torch.device("cpu")))
    cache = torch.zeros(3, 8448, dtype=torch.uint8)
    cache[2, 8192:].view(torch.float32)[5] = scale
    table, lengths = int32([[0], [1], [page]]), int32([64, 64, length])
    call(q, torch.ones(3, 8), cache, table, lengths, cu_seqlens_q=int32([0, 1, bound, 3]))


def indexer_cases(op, call):
    def case(kind, argument, name, wrong, valid):
        return Case(kind, op, argument, lambda value: index(call, **{name: value}), wrong, valid)

    return [
        case("kPageOutsideCache", "page_table", "page", (3, -1), (2,)),
        case("kLengthPastTable", "lengths", "length", (65, INT32_MAX), (-4, 0, 64)),
        case("kNegativeScale", "cache", "scale", (-0.5,), (-0.0, torch.nan)),
        case("kDescendingBound", "cu_seqlens_q", "bound", (0,), (1,)),
    ]


class Case(NamedTuple):
    kind: str  # In csrc/platform/faults.h.
    op: str
    argument: str
    call: Callable[[int], object]  # It puts the value in row 2.
    wrong: tuple[int, ...]
    valid: tuple[int, ...]  # Padding, and the last value that is right.


TABLE = int32([[0] * 32] * 3)
CASES = [
    Case(
        "kLengthPastScores",
        "topk",
        "lengths",
        partial(select, "lengths"),
        (65, INT32_MAX),
        (-4, 0, 64),
    ),
    Case(
        "kLengthPastTable",
        "topk",
        "lengths",
        partial(select, "lengths", page_table=TABLE),
        (33,),
        (-4, 32),
    ),
    Case("kStart", "topk", "starts", partial(select, "starts"), (-1, 65), (44,)),
    Case(
        "kTableRow",
        "topk",
        "table_rows",
        partial(select, "table_rows", page_table=TABLE),
        (3, -2),
        (-1, 2),
    ),
    Case(
        "kOffset",
        "topk",
        "offsets",
        partial(select, "offsets"),
        (-20, INT32_MAX - 18),
        (-21, INT32_MAX - 19),
    ),
    Case("kPagePastInt32", "topk", "page_table", select_in_page, (-1, 2**25), (2**25 - 1,)),
    Case(
        "kDescendingBound",
        "fast_topk_transform_fused",
        "cu_seqlens_q",
        select_for_requests,
        (1,),
        (2,),
    ),
    *indexer_cases("indexer_scores", dk.indexer_scores),
    *indexer_cases("indexer_topk", partial(dk.indexer_topk, k=8)),
    Case("kPosition", "apply_rope_inplace", "positions", rotate, (16, -1, 2**40), (15,)),
    Case("kSlot", "apply_rope_inplace", "cache_loc", partial(rotate, 0), (5, -2), (-1, 4)),
    Case("kSlot", "store_indexer_keys", "slots", store_for_indexer, (128, -2, 2**40), (-1, 127)),
    Case("kSlot", "store_attention_keys", "slots", store_for_attention, (5, -2, 2**40), (-1, 4)),
    Case("kLiveLength", "copy_metadata", "live_lengths", copy_live, (129, INT32_MAX), (-4, 0, 128)),
]


def test_the_cases_have_every_kind():
    kinds = re.findall(r"(?m)^  (k\w+), +//", (ROOT / "csrc/platform/faults.h").read_text())
    attentions_own = {"kLengthPastSlots", "kNegativeKeyScale"}  # It has no kernel on AMD.
    assert {case.kind for case in CASES} == set(kinds) - attentions_own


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


@pytest.mark.parametrize(("rows", "width"), [(3, 9000), (700, 9000), (3, 330_000)])
def test_each_kernel_of_topk_notes_a_page_and_a_length(gpu, rows, width):
    scores, lengths = torch.arange(width + 0.0).expand(rows, -1), int32([0] * (rows - 1) + [width])
    table = int32([[-5] * (width // 64 + 1)]).expand(rows, -1)
    call = partial(dk.topk, scores, 8, lengths=lengths)
    message = reported(gpu, partial(call, page_table=table, page_size=64))
    assert f"is -5 in row {rows - 1}," in message
    lengths[-1] += 1
    assert f"is {width + 1} in row {rows - 1}," in reported(gpu, call)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_reports_its_wrong_sample(gpu, family):
    with gpu.active():
        if reason := why_unsupported(family, "cpu"):
            pytest.skip(reason)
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
