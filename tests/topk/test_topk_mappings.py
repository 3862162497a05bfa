"""What each op and wrapper writes, in every corner of the contract."""

from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels._families.sample import bits as bits_of
from dsa_kernels._families.topk.hard_rows import DTYPES, make_row
from helpers.topk_checks import INT32_MAX, Batch, K, Output, int32, shared
from helpers.topk_forms import FORMS, Call, call_for, forms_taking

WIDTH = 5000


def literal(rows):
    return int32(rows), None


@shared
def serving_call(device, name, dtype, k, lengths):
    form = FORMS[name]
    rows = [make_row("recency", length, k, device, dtype) for length in lengths]
    starts = [5 * row + 1 for row in range(len(rows))] if "starts" in form.takes else None
    batch = Batch.of(rows, k, starts=starts, padding=3)
    call = call_for(form, batch)
    return batch, call, form.expect(call)


@pytest.mark.parametrize("name", FORMS)
def test_serving_rows_and_untouched_inputs(topk_backend, name):
    cases = [(torch.float32, K, (K - 1, K + 1, 40000))]
    cases += [(dtype, 512, (1, 512, 9000, 70000)) for dtype in DTYPES[1:]]
    if topk_backend.device == "cuda":
        cases += [(torch.float32, 1023, (0, 700, 5000, 40000) * 35)]
    for case in cases:
        batch, call, expected = serving_call(topk_backend.device, name, *case)
        for shift, _ in enumerate(batch.with_each_garbage()):
            inputs = [value for value in vars(call).values() if torch.is_tensor(value)]
            before = [bits_of(tensor).clone() for tensor in inputs]
            FORMS[name].check(call, expected, shift, paddings=(3 * shift, 5 * shift))
            assert all(map(torch.equal, map(bits_of, inputs), before))


@shared
def wild_call(device, name):
    windows = [(0, length) for length in (-(2**31), -4, 0, 1, WIDTH + 1, INT32_MAX)]
    if "starts" in FORMS[name].takes:
        windows += [(-1, 3000), (-(2**31), 5), (7, INT32_MAX), (WIDTH - 9, K + 1)]
        windows += [(WIDTH, K + 1), (INT32_MAX, INT32_MAX), (INT32_MAX, K)]
    starts, lengths = (int32(values, device) for values in zip(*windows, strict=True))
    batch = Batch(torch.randn(len(windows), WIDTH, device=device), K, lengths, starts)
    call = call_for(FORMS[name], batch, covers=2 * WIDTH)
    return call, FORMS[name].expect(call)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.usefixtures("wild_values")
def test_lengths_and_starts_that_cannot_be_right(topk_backend, name):
    FORMS[name].check(*wild_call(topk_backend.device, name))


@pytest.mark.parametrize("name", FORMS)
def test_short_rows_read_no_scores(topk_backend, name):
    """SGLang passes dummy scores when no row is longer than k."""
    device = topk_backend.device
    batch = Batch(torch.empty(2, 0, device=device), K, int32([K, 5], device))
    call = call_for(FORMS[name], batch, covers=K)
    expected = FORMS[name].expect(call)
    assert expected[0].ge(0).sum(1).tolist() == [K, 5]
    FORMS[name].check(call, expected)


@pytest.mark.parametrize("name", FORMS)
def test_no_rows(topk_backend, name):
    device = topk_backend.device
    batch = Batch(torch.empty(0, WIDTH, device=device), K, int32([], device))
    FORMS[name].check(call_for(FORMS[name], batch))


@pytest.mark.parametrize("name", forms_taking("table"))
@pytest.mark.usefixtures("wild_values")
def test_lengths_are_cut_to_the_table(topk_backend, name):
    batch = Batch.of([torch.arange(WIDTH, device=topk_backend.device).float()])
    for covers in (64, K, 3008):
        FORMS[name].check(call_for(FORMS[name], batch, covers=covers))


@pytest.mark.parametrize("name", ["op_transform_fused", "transform_packed_v2"])
@pytest.mark.usefixtures("wild_values")
def test_empty_tables(topk_backend, name):
    batch = Batch.of([torch.randn(9, device=topk_backend.device)], 2)
    call = call_for(FORMS[name], batch)
    FORMS[name].check(replace(call, table=call.table[:, :0]), literal([[-1, -1]]))
    call.cu_seqlens_q = int32([0], batch.device)
    FORMS[name].check(replace(call, table=call.table[:0]), literal([[-1, -1]]))


@pytest.mark.parametrize("page_size", [1, 2, 256, 2**16, 2**24])
def test_page_sizes(topk_backend, page_size):
    form = FORMS["transform_paged"]
    batch = Batch.of([torch.randn(WIDTH, device=topk_backend.device)])
    form.check(call_for(form, batch, page_size))


def test_rows_that_share_a_table_row(topk_backend):
    form = FORMS["transform_paged"]
    call = call_for(form, Batch.of(list(torch.randn(2, WIDTH, device=topk_backend.device))))
    form.check(replace(call, table=call.table[:1].expand(2, -1)))


def small_call(device, rows, **arguments):
    """Every row's winners are positions 1 and 3 from column 0, and 0 and 2 from column 1."""
    scores = torch.tensor([[0.0, 8, 1, 9, 2]] * rows, device=device)
    tensors = {name: int32(values, device) for name, values in arguments.items()}
    return Call(scores, 2, **{"lengths": int32([4] * rows, device), **tensors})


TABLE = [[10, 11, 12, 13], [20, 21, 22, 23], [30, 31, 32, 33]]


@pytest.mark.parametrize("name", forms_taking("cu_seqlens_q"))
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param(
            {"cu_seqlens_q": [7, -7, 99, 0]},
            [[11, 13], [21, 23], [31, 33]],
            id="decode leaves cu_seqlens_q unread",
        ),
        pytest.param(
            {"cu_seqlens_q": [0, 2, 2, 3], "starts": [1, 1, 0]},
            [[10, 12], [10, 12], [31, 33]],
            id="starts mean prefill and never enter the lookup",
        ),
        pytest.param(
            {"cu_seqlens_q": [0, 0, 3, 4]},
            [[21, 23], [21, 23], [21, 23], [31, 33]],
            id="more rows than requests",
        ),
        pytest.param({"cu_seqlens_q": [0, 0, 0, 1]}, [[31, 33]], id="more requests than rows"),
        pytest.param(
            {"cu_seqlens_q": [1, 2, 2, 3]},
            [[-1, -1], [11, 13], [31, 33], [-1, -1]],
            id="uncovered rows",
        ),
    ],
)
def test_requests(topk_backend, name, arguments, expected):
    call = small_call(topk_backend.device, len(expected), table=TABLE, **arguments)
    FORMS[name].check(call, literal(expected))


def test_one_token_prefill_is_not_decode(topk_backend):
    device = topk_backend.device
    rising = torch.arange(3000, device=device).float()
    batch = Batch.of([rising, rising], starts=[0, 3000])
    table = torch.arange(6000, dtype=torch.int32, device=device).view(2, 3000)
    call = Call(batch.scores, K, batch.lengths, batch.starts, table=table)
    call.cu_seqlens_q = int32([0, 1, 2], device)
    for _ in batch.with_each_garbage():
        FORMS["op_transform_fused"].check(call, (table[:, -K:], None))


@pytest.mark.usefixtures("wild_values")
def test_row_to_batch(topk_backend):
    form = FORMS["transform_packed_v2"]
    call = small_call(topk_backend.device, 5, table=TABLE, row_to_batch=[2, 2, 3, -1, INT32_MAX])
    call.page_size = 2
    form.check(call, literal([[61, 63], [61, 63], [-1, -1], [-1, -1], [-1, -1]]))
    call = small_call(topk_backend.device, 2, table=TABLE, starts=[1, 0])
    form.check(call, literal([[10, 12], [21, 23]]))


@pytest.mark.parametrize("name", forms_taking("offsets"))
@pytest.mark.usefixtures("wild_values")
def test_offsets_skip_the_padding_and_wrap(topk_backend, name):
    call = small_call(
        topk_backend.device, 3, lengths=[4, 1, 4], starts=[1, 1, 0], offsets=[50, 60, INT32_MAX]
    )
    FORMS[name].check(call, literal([[50, 52], [60, -1], [-(2**31), 2 - 2**31]]))


def test_sort_output(topk_backend):
    call = small_call(topk_backend.device, 2, lengths=[4, 1], table=[[9, 4], [7, 2]])
    call.page_size = 2
    FORMS["deepseek_v4_sorted"].check(call, literal([[9, 19], [14, -1]]))
    by_position = int32([[19, 9], [14, -1]]), int32([[1, 3], [0, -1]])
    FORMS["deepseek_v4_sorted_with_raw"].check(call, by_position)


@pytest.mark.usefixtures("wild_values")
def test_topk_defaults_and_integer_types(topk_backend):
    device = topk_backend.device
    scores = torch.tensor([[0.0, 8, 1, 9, 2]] * 2, device=device)
    assert dsa_kernels.topk(scores, 2).tolist() == [[1, 3], [1, 3]]
    assert dsa_kernels.topk(scores, 6).tolist() == [[0, 1, 2, 3, 4, -1]] * 2
    assert dsa_kernels.topk(scores, 2, starts=int32([2, 4], device)).tolist() == [[1, 2], [0, -1]]
    strided_int64 = torch.tensor([[3, 0], [2**32 + 1, 0]], device=device)[:, 0]
    out = Output(2, 2, device)
    assert dsa_kernels.topk(scores, 2, lengths=strided_int64, out=out.tensor) is out.tensor
    out.assert_holds(int32([[1, 2], [1, 3]]))


def test_the_wrapper_named_fast_topk_is_torchs():
    values = torch.tensor([[1.0, 9, 4], [7, 2, 8]])
    best, where = dsa_kernels.fast_topk(values=values, topk=1, dim=1)
    assert (best.tolist(), where.tolist()) == ([[9], [8]], [[1], [2]])
    best, where = dsa_kernels.fast_topk(values, 2, -1)
    assert (best.tolist(), where.tolist()) == ([[9, 4], [8, 7]], [[1, 2], [2, 0]])
