"""Top-k reports each kind of wrong value, by the caller's name for it, and never padding."""

import pytest
import torch

import dsa_kernels as dk
from dsa_kernels import BadValueError, reference
from dsa_kernels._runtime import faults
from helpers.sweeps import sweep
from helpers.topk_checks import INT32_MAX, POISON, int32
from helpers.topk_forms import FORMS, Call

K, WIDTH = 8, 64
FUNCTIONS = {
    "topk": lambda c: dk.topk(c.scores, K, lengths=c.lengths, starts=c.starts, out=c.out),
    "v2": lambda c: dk.fast_topk_v2(c.scores, c.lengths, K, c.starts),
    "fused": lambda c: dk.fast_topk_transform_fused(
        c.scores, c.lengths, c.table, c.cu_seqlens_q, K, c.starts
    ),
    "ragged_fused": lambda c: dk.fast_topk_transform_ragged_fused(
        c.scores, c.lengths, c.offsets, K, c.starts
    ),
    "ragged": lambda c: dk.topk_transform_ragged_v2(
        c.scores, c.lengths, out_offsets=c.offsets, out_indices=c.out, row_starts=c.starts
    ),
    "packed": lambda c: dk.topk_transform_packed_v2(
        c.scores, c.lengths, c.table, c.out, 1, row_starts=c.starts, row_to_batch=c.row_to_batch
    ),
    "v4": lambda c: dk.deepseek_v4_topk_transform_512(c.scores, c.lengths, c.table, c.out, 1),
    "paged": lambda c: dk.topk_transform_paged(c.scores, c.lengths, c.table, c.out, 1),
    "paged_v2": lambda c: dk.topk_transform_paged_v2(c.scores, c.lengths, c.table, c.out, 1, None),
}
WITH_LENGTHS = ["topk", "v2", "fused", "ragged_fused"]
WITH_SEQ_LENS = ["ragged", "packed", "v4", "paged", "paged_v2"]
WITH_ROW_STARTS = ["v2", "fused", "ragged_fused", "ragged", "packed"]
WITH_TABLE = ["fused", "packed", "v4", "paged", "paged_v2"]
WITH_OFFSETS = ["ragged", "ragged_fused"]


def make_call(device, width=WIDTH, table_width=2 * WIDTH, pages=(), **changes):
    """The scores rise, so a row's last K positions win."""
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
        torch.arange(3.0 * width, device=device).view(3, width),
        K,
        table=table,
        out=torch.full((3, K), POISON, dtype=torch.int32, device=device),
        **{name: values and int32(values, device) for name, values in vectors.items()},
    )


def cases(functions, message, **changes):
    return [(name, changes, message) for name in functions]


FAULTS = [
    *cases(WITH_LENGTHS, ": lengths .* is 65 in row 1", lengths=[9, 65, 9], starts=[0] * 3),
    *cases(WITH_SEQ_LENS, ": seq_lens .* is 65 in row 1", lengths=[9, 65, 9], starts=[0] * 3),
    *cases(WITH_ROW_STARTS, "from the row's start, but is 21 in row 2", lengths=[9, 9, 21]),
    *cases(FUNCTIONS, f"is {INT32_MAX} in row 1", lengths=[9, INT32_MAX, 9]),
    *cases(WITH_ROW_STARTS, ": row_starts .* is -1 in row 2", starts=[0, 0, -1]),
    *cases(WITH_ROW_STARTS, ": row_starts .* is 65 in row 2", starts=[0, 0, 65]),
    *cases(["topk"], ": starts .* is 65 in row 2", lengths=None, starts=[0, 64, 65]),
    *cases(["topk"], f": starts .* is {-(2**31)} in row 0", lengths=None, starts=[-(2**31), 0, 0]),
    *cases(WITH_TABLE, "table's 63 slots .* is 64 in row 0", table_width=63),
    *cases(WITH_TABLE, "table's 4 slots .* is 5 in row 1", table_width=4, lengths=[4, 5, 0]),
    *cases(["packed"], ": row_to_batch .* is 3 in row 2", row_to_batch=[0, 0, 3]),
    *cases(["packed"], ": row_to_batch .* is -2 in row 0", row_to_batch=[-2, 0, 0]),
    *cases(["fused"], ": cu_seqlens_q .* is 1 in entry 2", cu_seqlens_q=[0, 2, 1, 3]),
    *cases(["fused"], ": cu_seqlens_q .* is 3 in entry 3", cu_seqlens_q=[0, 3, 9, 3]),
    *cases(["v4", "paged", "paged_v2"], ": page_table.* is -1 in row 2", pages=[(2, 19, -1)]),
    *cases(["packed"], ": page_tables .* is -1 in row 2", pages=[(2, 63, -1)]),
    *cases(["fused"], ": page_table_size_1 .* is -7 in row 2", pages=[(2, 12, -7)]),
    *cases(["paged"], "is -7 in row 1", lengths=[0, 3, 0], pages=[(1, 2, -7)]),
    *cases(WITH_OFFSETS, "offsets? must .* is -20 in row 2", offsets=[0, -1, -20]),
    *cases(WITH_OFFSETS, "offsets? must .* in row 0", offsets=[2**31 - 63, 0, 0]),
    *cases(WITH_OFFSETS, "offsets? must .* in row 0", offsets=[-(2**31), 0, 0]),
]


def test_each_kind_in_each_function(backend):
    for name, changes, message in FAULTS:
        call = make_call(backend.device, **changes)
        with faults.mode("wait"), pytest.raises(BadValueError, match=message):
            FUNCTIONS[name](call)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"width": 1, "lengths": [K, 0, 3]},
        {"table_width": WIDTH},
        {"lengths": [20, 0, 20], "pages": [(0, 20, -1), (1, 0, -1), (2, 20, -1)]},
        {"offsets": [2**31 - 64, -1, -21]},
        {"lengths": [0, -4, -(2**31)], "starts": [-1, 99, 0], "row_to_batch": [9, -9, 0]},
        {"row_to_batch": [-1, 0, -1], "cu_seqlens_q": [1, 1, 2, 2]},
    ],
    ids=["full rows", "dummy scores", "full table", "garbage", "last offset", "empty", "unheld"],
)
def test_right_values_and_padding_pass(backend, changes):
    for form in FORMS.values():
        form.check(make_call(backend.device, **changes))
    dk.synchronize()


def test_a_forgotten_page_size(backend):
    scores, table = torch.randn(1, 8192), torch.arange(128)[None]
    with pytest.raises(BadValueError, match=r"table's 128 slots .* is 8192 in row 0"):
        dk.topk(scores.to(backend.device), 2048, page_table=table.to(backend.device))
        dk.synchronize()


def test_a_page_whose_slots_would_wrap(backend):
    call = make_call(backend.device, pages=[(0, 0, 2**25 - 1), (0, 1, -1)])
    dk.topk_transform_paged(call.scores, call.lengths, call.table, call.out, 64)
    dk.synchronize()
    assert call.out[0, -1] == INT32_MAX
    call.table[0, 0] += 1
    with pytest.raises(BadValueError, match=f"below {2**25} .* is {2**25} in row 0"):
        dk.topk_transform_paged(call.scores, call.lengths, call.table, call.out, 64)
        dk.synchronize()


def test_a_descent_among_more_requests_than_rows(backend):
    call = make_call(backend.device, cu_seqlens_q=[0, *[3] * 3000, 2])
    call.table = call.table[:1].expand(3001, -1)
    with pytest.raises(BadValueError, match="is 2 in entry 3001"):
        FUNCTIONS["fused"](call)
        dk.synchronize()


def test_values_need_the_scores_of_a_short_row(backend):
    scores, lengths = torch.ones(1, 2, device=backend.device), int32([3], backend.device)
    with pytest.raises(BadValueError, match=r"lengths .* is 3 in row 0"):
        dk.topk(scores, K, lengths=lengths, out_values=scores.new_empty(1, K))
        dk.synchronize()


@pytest.mark.parametrize("name", ["lengths", "starts", "offsets", "table_rows", "page_table"])
def test_an_int64_that_would_wrap_to_a_right_value(name):
    table = torch.zeros(2, 9, dtype=torch.int64)
    given = {name: table if name == "page_table" else torch.zeros(2, dtype=torch.int64)}
    given[name][1] = 2**40
    if name == "table_rows":
        given["page_table"] = table
    with pytest.raises(BadValueError, match=f"{name} .* is {2**40} in row 1"):
        dk.topk(torch.zeros(2, 9), 4, **given)


@pytest.mark.parametrize("rows", sweep([2, 8, 25, 44, 60, 100, 128, 200, 300], quick=[2, 25, 100]))
def test_each_launch_notes_a_long_row_and_a_short_one(topk_backend, rows):
    width, device = 330_000 if rows == 2 else 40_000, topk_backend.device
    scores = torch.arange(width + 0.0, device=device).expand(rows, -1)
    for length in (width, 20):
        lengths = int32([1] * (rows - 1) + [length], device)
        table = torch.zeros(rows, width // 64 + 1, dtype=torch.int32, device=device)
        table[-1, (length - 1) // 64] = -5
        for message, options in [
            ("page_table .* is -5", {"page_table": table, "page_size": 64}),
            ("offsets .* is -5", {"offsets": torch.full_like(lengths, -5)}),
        ]:
            out = lengths.new_empty(rows, K)
            with pytest.raises(BadValueError, match=f"{message} in row {rows - 1},"):
                dk.topk(scores, K, lengths=lengths, out=out, **options)
                dk.synchronize()
            assert torch.equal(out, reference.topk(scores, K, lengths=lengths, **options))
