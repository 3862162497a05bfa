"""A bad argument is refused by name, before anything is written."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import _runtime
from helpers.topk_checks import MAX_ROWS, MAX_WIDTH, POISON, K

# Each op's parameters in order, as name:role.
OPS = {
    "topk": "scores:scores out:out lengths:vector starts:vector page_table:table "
    "page_size:page_size table_rows:vector out_positions:out",
    "fast_topk": "score:scores indices:out lengths:vector row_starts:vector",
    "fast_topk_transform_fused": "score:scores lengths:vector dst_page_table:out "
    "src_page_table:table cu_seqlens_q:bounds row_starts:vector",
    "fast_topk_transform_ragged_fused": "score:scores lengths:vector topk_indices_ragged:out "
    "topk_indices_offset:vector row_starts:vector",
    "deepseek_v4_topk_transform_512": "scores:scores seq_lens:vector page_table:table "
    "page_indices:out page_size:page_size raw_indices:out",
}


def strided(tensor):
    return tensor.repeat_interleave(2, -1)[..., ::2]


INT32 = (lambda t: t.long(), "must have dtype int32, but has int64")
CONTIGUOUS = (strided, "must be contiguous")
INNER_STRIDE = (strided, "must have stride 1 in its last dimension")
ONE_FOR_EACH_ROW = (lambda t: t[:2], "must have size 3 in dimension 0")
ONE_DIMENSION = (lambda t: t[:, None], "must be 1-D")
TWO_DIMENSIONS = (lambda t: t[0], "must be 2-D")

# For each role, the ways to spoil a good value and what the error then says.
FAULTS = {
    "scores": [
        (lambda t: t.double(), "must have dtype float32, float16 or bfloat16, but has float64"),
        (lambda t: t.int(), "must have dtype float32, float16 or bfloat16, but has int32"),
        (lambda t: t[:1].expand(MAX_ROWS + 1, -1), f"must have at most {MAX_ROWS} rows"),
        (lambda t: t.new_empty(1, MAX_WIDTH + 1).expand(3, -1), f"must .* {MAX_WIDTH} columns"),
        TWO_DIMENSIONS,
        INNER_STRIDE,
    ],
    "vector": [INT32, CONTIGUOUS, ONE_FOR_EACH_ROW, ONE_DIMENSION],
    "out": [
        (lambda t: t[:, :0], f"must have from 1 to {K} columns"),
        (lambda t: t.new_full((3, K + 1), POISON), f"must have from 1 to {K} columns"),
        (lambda t: t[:1].expand(3, -1), "must not repeat elements"),
        (lambda t: t.as_strided((3, 4), (3, 1)), "must not repeat elements"),
        INNER_STRIDE,
        INT32,
        ONE_FOR_EACH_ROW,
        TWO_DIMENSIONS,
    ],
    "table": [INT32, INNER_STRIDE, TWO_DIMENSIONS],
    "bounds": [
        (lambda t: t[:3], "must have one entry more than the 3 rows"),
        INT32,
        CONTIGUOUS,
        ONE_DIMENSION,
    ],
    "page_size": [
        (lambda _, size=size: size, f"must be a power of two from 1 to {MAX_WIDTH}, but is {size}")
        for size in (0, -64, 48, 2 * MAX_WIDTH)
    ],
}


def roles_of(op):
    return dict(parameter.split(":") for parameter in (OPS | FUNCTIONS)[op].split())


def good_arguments(op, device):
    like = {"dtype": torch.int32, "device": device}
    makers = {
        "scores": lambda: torch.randn(3, 16, device=device),
        "vector": lambda: torch.ones(3, **like),
        "out": lambda: torch.full((3, 4), POISON, **like),
        "table": lambda: torch.zeros(3, 16, **like),
        "bounds": lambda: torch.arange(4, **like),
        "page_size": lambda: 2,
    }
    return {name: makers[role]() for name, role in roles_of(op).items()}


def assert_refused(op, arguments, message):
    with pytest.raises(RuntimeError, match=f"dsa_kernels: {message}"):
        getattr(_runtime.ops, op)(**arguments)
    for name, role in roles_of(op).items():
        assert role != "out" or arguments[name].eq(POISON).all()


@pytest.mark.parametrize("op", OPS)
def test_each_argument_is_checked(backend, op):
    good = good_arguments(op, backend.device)
    for name, role in roles_of(op).items():
        for spoil, message in FAULTS[role]:
            assert_refused(op, {**good, name: spoil(good[name])}, f"{name} {message}")
    getattr(_runtime.ops, op)(**good)
    assert all(good[name].ne(POISON).all() for name, role in roles_of(op).items() if role == "out")


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(("device", "other"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_tensors_must_share_a_device(op, device, other):
    good = good_arguments(op, device)
    for name, role in roles_of(op).items():
        if role not in ("scores", "page_size"):
            arguments = {**good, name: good[name].to(other)}
            assert_refused(op, arguments, f"{name} must be on the device of score")


@pytest.mark.parametrize("name", ["score", "lengths", "src_page_table", "cu_seqlens_q"])
def test_none_for_a_required_tensor(backend, name):
    op = "fast_topk_transform_fused"
    arguments = {**good_arguments(op, backend.device), name: None}
    assert_refused(op, arguments, f"{name} must be a tensor, but is None")


def test_arguments_that_disagree(backend):
    good = good_arguments("topk", backend.device)
    for changes, message in [
        (
            {"out_positions": good["out_positions"][:, :3].contiguous()},
            "out_positions must have the shape of out",
        ),
        (
            {"page_table": good["page_table"][:2], "table_rows": None},
            "page_table must have a row for each of the 3 rows",
        ),
        ({"page_table": None}, "table_rows must be None when page_table is None"),
        ({"cu_seqlens_q": good["lengths"]}, "cu_seqlens_q must be None when table_rows is given"),
        ({"before_conversion": True}, "before_conversion must be False when out is given"),
    ]:
        assert_refused("topk", {**good, **changes}, message)


# The functions whose names for their arguments are not their op's.
FUNCTIONS = {
    "topk_transform_paged": "scores:scores seq_lens:vector page_tables:table out_page_indices:out "
    "page_size:page_size out_raw_indices:out",
    "topk_transform_packed_v2": "scores:scores seq_lens:vector page_tables:table "
    "out_page_indices:out page_size:page_size row_starts:vector row_to_batch:vector",
    "topk_transform_ragged_v2": "scores:scores seq_lens:vector out_offsets:vector out_indices:out "
    "row_starts:vector",
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_is_refused_in_its_own_words(function):
    good, call = good_arguments(function, "cpu"), getattr(dsa_kernels, function)
    for name, role in roles_of(function).items():
        for spoil, message in FAULTS[role]:
            with pytest.raises(dsa_kernels.UnsupportedError, match=f": {name} {message}"):
                call(**{**good, name: spoil(good[name])})
        if name in ("scores", "seq_lens", "out_page_indices", "out_offsets", "out_indices"):
            with pytest.raises(dsa_kernels.UnsupportedError, match=f": {name} must be a tensor"):
                call(**{**good, name: None})


@pytest.mark.parametrize("k", [0, -1, K + 1])
def test_wrappers_refuse_k_out_of_range(k):
    scores, table = torch.randn(1, 8), torch.zeros(1, 8, dtype=torch.int32)
    one, bounds = torch.ones(1, dtype=torch.int32), torch.arange(2, dtype=torch.int32)
    for name, call in [
        ("k", lambda: dsa_kernels.topk(scores, k)),
        ("topk", lambda: dsa_kernels.fast_topk_v2(scores, one, k)),
        ("topk", lambda: dsa_kernels.fast_topk_transform_fused(scores, one, table, bounds, k)),
        ("topk", lambda: dsa_kernels.fast_topk_transform_ragged_fused(scores, one, one, k)),
    ]:
        with pytest.raises(ValueError, match=f": {name} must be from 1 to {K}, but is {k}"):
            call()


def test_out_must_have_k_columns():
    with pytest.raises(ValueError, match="out must have k = 3 columns"):
        dsa_kernels.topk(torch.randn(1, 8), 3, out=torch.empty(1, 4, dtype=torch.int32))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": [[0.0] * 8]}, "scores must be a tensor, but is list"),
        ({"k": 4.0}, "k must be an integer, but is float"),
        ({"k": None}, "k must be an integer, but is NoneType"),
        ({"lengths": [5]}, "lengths must be a tensor or None, but is list"),
        ({"starts": 2}, "starts must be a tensor or None, but is int"),
        ({"out": [0] * 4}, "out must be a tensor or None, but is list"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(changes, message):
    with pytest.raises(TypeError, match=f"dsa_kernels: {message}"):
        dsa_kernels.topk(**{"scores": torch.randn(1, 8), "k": 4, **changes})


def test_k_may_be_anything_that_stands_for_an_integer():
    assert dsa_kernels.topk(torch.randn(1, 8), torch.tensor(4)).shape == (1, 4)
