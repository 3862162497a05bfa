"""DSA_KERNELS_CHECK=1 raises, naming the row, on what the kernels would cut or skip."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import _check
from helpers.copy_cases import Arena
from helpers.op_samples import sample
from helpers.processes import run_python
from helpers.topk_forms import FORMS, Call

K, WIDTH = 8, 64
POISON = -99
WRAPPERS = {
    "topk": lambda c: dsa_kernels.topk(c.scores, K, lengths=c.lengths, starts=c.starts, out=c.out),
    "v2": lambda c: dsa_kernels.fast_topk_v2(c.scores, c.lengths, K, c.starts),
    "fused": lambda c: dsa_kernels.fast_topk_transform_fused(
        c.scores, c.lengths, c.table, c.cu_seqlens_q, K, c.starts
    ),
    "ragged_fused": lambda c: dsa_kernels.fast_topk_transform_ragged_fused(
        c.scores, c.lengths, c.offsets, K, c.starts
    ),
    "ragged": lambda c: dsa_kernels.topk_transform_ragged_v2(
        c.scores, c.lengths, out_offsets=c.offsets, out_indices=c.out, row_starts=c.starts
    ),
    "packed": lambda c: dsa_kernels.topk_transform_packed_v2(
        c.scores, c.lengths, c.table, c.out, 1, row_starts=c.starts, row_to_batch=c.row_to_batch
    ),
    "v4": lambda c: dsa_kernels.deepseek_v4_topk_transform_512(
        c.scores, c.lengths, c.table, c.out, 1
    ),
    "paged": lambda c: dsa_kernels.topk_transform_paged(c.scores, c.lengths, c.table, c.out, 1),
    "paged_v2": lambda c: dsa_kernels.topk_transform_paged_v2(
        c.scores, c.lengths, c.table, c.out, 1, None
    ),
}
WITH_STARTS = ["topk", "v2", "fused", "ragged_fused", "ragged", "packed"]
WITH_TABLE = ["fused", "packed", "v4", "paged", "paged_v2"]


@pytest.fixture(autouse=True)
def checks_on(monkeypatch):
    monkeypatch.setattr(_check, "ENABLED", True)


def make_call(device="cpu", width=WIDTH, table_width=2 * WIDTH, pages=(), **changes):
    vectors = {
        "lengths": [WIDTH, 0, 20],
        "starts": [0, 5, WIDTH - 20],
        "offsets": [0, 0, 0],
        "row_to_batch": [2, 1, 0],
        "cu_seqlens_q": [0, 1, 1, 3],
        **changes,
    }
    table = torch.zeros(3, table_width, dtype=torch.int32, device=device)
    for row, column, page in pages:
        table[row, column] = page
    return Call(
        torch.randn(3, width, device=device),
        K,
        table=table,
        out=torch.full((3, K), POISON, dtype=torch.int32, device=device),
        **{
            name: None if values is None else torch.tensor(values, dtype=torch.int32, device=device)
            for name, values in vectors.items()
        },
    )


def cases(wrappers, message, **changes):
    return [pytest.param(name, changes, message, id=f"{name}-{changes}") for name in wrappers]


@pytest.mark.parametrize(
    ("wrapper", "changes", "message"),
    [
        *cases(
            WRAPPERS, "(lengths|seq_lens) .* is 65 in row 1", lengths=[9, 65, 99], starts=[0] * 3
        ),
        *cases(WRAPPERS, "(lengths|seq_lens) must be at least 0, .* row 2", lengths=[9, 9, -4]),
        *cases(WITH_STARTS, "from the row's start, but is 21 in row 2", lengths=[9, 9, 21]),
        *cases(WITH_STARTS, "is 2147483647 in row 1", lengths=[9, 2**31 - 1, 9]),
        *cases(WITH_STARTS, "starts must be at least 0, but is -1 in row 1", starts=[0, -1, 0]),
        *cases(WITH_TABLE, "page table's 63 slots, but is 64 in row 0", table_width=63),
        *cases(["topk"], "starts must be within .* row 2", lengths=None, starts=[0, 64, 65]),
        *cases(["packed"], "row_to_batch .* is 3 in row 1", row_to_batch=[0, 3, 0]),
        *cases(["packed"], "row_to_batch .* is -1 in row 2", row_to_batch=[0, 0, -1]),
        *cases(["fused"], r"cu_seqlens_q\[-1\] .* row 2", cu_seqlens_q=[0, 1, 1, 2]),
        *cases(["fused"], r"cu_seqlens_q\[0\] .* row 0", cu_seqlens_q=[1, 1, 1, 3]),
        *cases(["fused"], "ascending order, but is 1 in entry 2", cu_seqlens_q=[0, 2, 1, 3]),
        *cases(
            ["fused"], "0, 1, 2, ... .* is 2 in entry 1", cu_seqlens_q=[0, 2, 2, 3], starts=None
        ),
        *cases(["v4", "paged", "paged_v2"], "page_table.* is -1 in row 2", pages=[(2, 19, -1)]),
        *cases(["packed"], "page_tables .* is -1 in row 0", pages=[(2, 63, -1)]),
        *cases(["packed"], r"reads page_tables\[2, 63\]", pages=[(2, 63, -1)]),
        *cases(["fused"], "src_page_table .* is -7 in row 2", pages=[(2, 3, -7)]),
        *cases(["ragged", "ragged_fused"], "offsets? must .* -1 in row 2", offsets=[0, -1, -1]),
        *cases(["ragged", "ragged_fused"], "offsets? must .* row 0", offsets=[2**31 - 63, 0, 0]),
    ],
)
def test_bad_values_raise_before_anything_is_written(wrapper, changes, message, monkeypatch):
    call = make_call(**changes)
    with pytest.raises(dsa_kernels.BadValueError, match=message):
        WRAPPERS[wrapper](call)
    assert (call.out == POISON).all()
    monkeypatch.setattr(_check, "ENABLED", False)
    result = WRAPPERS[wrapper](call)
    assert ((call.out if result is None else result) != POISON).all()


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"width": 1, "lengths": [K, 0, 3]},
        {"table_width": WIDTH},
        {"lengths": [20, 0, 20], "pages": [(0, 20, -1), (1, 0, -1), (2, 20, -1)]},
        {"offsets": [2**31 - 64, -1, -21]},
    ],
    ids=["full-rows", "dummy-scores", "full-table", "garbage-pages", "last-offset"],
)
def test_right_values_pass(name, changes):
    FORMS[name].check(make_call(**changes))


def test_a_page_whose_slots_would_wrap():
    call = make_call(pages=[(0, 0, 2**25 - 1), (0, 1, -1)])
    dsa_kernels.topk_transform_paged(call.scores, call.lengths, call.table, call.out, 64)
    call.table[0, 0] += 1
    with pytest.raises(dsa_kernels.BadValueError, match=f"but is {2**25} in row 0"):
        dsa_kernels.topk_transform_paged(call.scores, call.lengths, call.table, call.out, 64)


@pytest.mark.parametrize(("length", "page_size"), [(-1, 64), (129, 64), (128, 32)])
def test_live_lengths_that_the_copy_would_cut(length, page_size):
    arena = Arena("cpu")
    source, copy = arena.source(2, 128), dsa_kernels.bind_metadata_copy([arena.metadata(2, 128)])
    copy(source, live_lengths=torch.tensor([0, 128]).int(), page_size=64)
    with pytest.raises(dsa_kernels.BadValueError, match=f"live_lengths .* is {length} in row 1"):
        copy(source, live_lengths=torch.tensor([0, length]).int(), page_size=page_size)


def test_two_tokens_for_one_slot():
    q, k, cache, positions, _, _, *store, _ = sample("apply_rope_inplace", 4)

    def rotate(*slots):
        fused = dsa_kernels.FusedSetKVBufferArg(*store, torch.tensor(slots))
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            q, k, cache, positions, is_neox=True, fused_args=fused
        )

    rotate(0, 3, 0, 2)
    with pytest.raises(dsa_kernels.BadValueError, match=r"cache_loc .* is 3 in token 1"):
        rotate(0, 3, 3, 2)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrong_shape_still_gets_the_ops_message(wrapper):
    with pytest.raises(RuntimeError, match="must have size 3 in dimension 0"):
        WRAPPERS[wrapper](make_call(lengths=[1, 2]))


def test_compiled_code_is_not_checked():
    call = make_call(lengths=[9, 9, -4])
    compiled = torch.compile(WRAPPERS["fused"], fullgraph=True, backend="aot_eager")
    assert compiled(call)[2].tolist() == [-1] * K


@pytest.mark.gpu
def test_gpu_values_are_checked_except_during_capture():
    call = make_call("cuda", lengths=[9, 9, -4])
    with pytest.raises(ValueError, match="row 2"):
        WRAPPERS["packed"](call)
    WRAPPERS["packed"](make_call("cuda"))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        WRAPPERS["packed"](call)
    graph.replay()
    assert call.out.tolist() == [[0] * K, [0] * K, [-1] * K]


def test_the_variable_turns_them_on():
    program = """
import dsa_kernels, torch
try:
    dsa_kernels.topk(torch.zeros(2, 9), 4, lengths=torch.tensor([9, 2**40]))
except ValueError as error:
    print(error)
"""
    assert f"is {2**40} in row 1" in run_python("-c", program, DSA_KERNELS_CHECK="1").stdout
