"""Compiled code calls our op directly, so a hook must know in the trace what we would refuse."""

import inspect
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import dsa_kernels
from dsa_kernels import _runtime
from dsa_kernels.integrations.function_hook import TraceableHook
from dsa_kernels.integrations.sglang import deep_select
from dsa_kernels.integrations.worker import WORKER

MARK = -7
ROPE = dsa_kernels.apply_rope_with_cos_sin_cache_inplace


@pytest.fixture(autouse=True)
def no_graphs():
    torch.compiler.reset()


def hooked(ours):
    """Its original returns MARK."""

    def original(*args, **kwargs):
        return torch.full((), MARK)

    original.__signature__ = inspect.signature(ours)
    hook = TraceableHook("upstream.function", "topk", ours, original, {})
    return lambda *args, **kwargs: hook(original, *args, **kwargs)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def is_originals(result):
    return isinstance(result, torch.Tensor) and result.dim() == 0 and result == MARK


def ints(*shape, value=1):
    return torch.full(shape, value, dtype=torch.int32)


def rotation(q=None, cache=None, **options):
    q = torch.randn(5, 2, 8) if q is None else q
    cache = torch.randn(9, 8) if cache is None else cache
    return (q, torch.randn(5, 1, 8), cache, torch.arange(5)), {"is_neox": True, **options}


def store(dtype=torch.float32, **scales):
    buffers = {name: torch.zeros(9, 8, dtype=dtype) for name in ("k_buffer", "v_buffer")}
    return SimpleNamespace(value=torch.ones(5, 8), cache_loc=torch.arange(5), **buffers, **scales)


def paged(out=None, page_size=64):
    out = ints(3, 4) if out is None else out
    return (torch.randn(3, 100), ints(3, value=50), ints(3, 2), out, page_size), {}


V2, PAGED = dsa_kernels.fast_topk_v2, dsa_kernels.topk_transform_paged
TAKEN = {
    "positions": (V2, (torch.randn(3, 100), ints(3, value=50), 4), {}),
    "one row of bf16": (V2, (torch.randn(1, 100).bfloat16(), ints(1)), {"topk": 4}),
    "a table": (PAGED, *paged()),
    "requests": (
        dsa_kernels.fast_topk_transform_fused,
        (torch.randn(3, 100), ints(3, value=50), ints(1, 64), torch.tensor([0, 3]).int(), 4),
        {},
    ),
    "a slice of each head": (ROPE, *rotation(torch.randn(5, 2, 24)[..., 16:])),
    "a store": (ROPE, *rotation(fused_args=store())),
    "a batch of sequences": (
        dsa_kernels.rotary_embedding,
        (torch.ones(3, 5).long(), torch.randn(3, 5, 16), None, 8, torch.randn(9, 8)),
        {},
    ),
    "no padding": (deep_select.topk, (torch.randn(3, 5000), 4), {}),
}
REFUSED = {
    "float64 scores": (V2, (torch.randn(3, 100).double(), ints(3), 4), {}),
    "a large k": (V2, (torch.randn(3, 5000), ints(3), 4096), {}),
    "strided scores": (V2, (torch.randn(3, 200)[:, ::2], ints(3), 4), {}),
    "spare lengths": (V2, (torch.randn(3, 100), ints(8), 4), {}),
    "too wide": (V2, (torch.zeros(1, 2**24 + 1, dtype=torch.bfloat16), ints(1), 4), {}),
    "an unfamiliar option": (V2, (torch.randn(3, 100), ints(3), 4), {"descending": False}),
    "a wide output": (PAGED, *paged(ints(3, 2049))),
    "an int64 output": (PAGED, *paged(ints(3, 4).long())),
    "pages of 48": (PAGED, *paged(page_size=48)),
    "float64 heads": (ROPE, *rotation(torch.randn(5, 2, 8).double())),
    "a wide cache": (ROPE, *rotation(cache=torch.randn(9, 16))),
    "an FP8 store": (ROPE, *rotation(fused_args=store(torch.float8_e4m3fn))),
    "a scaled store": (ROPE, *rotation(fused_args=store(k_scale=0.5))),
    "an order by score": (deep_select.topk, (torch.randn(3, 5000), 4), {"sorted": True}),
    "other padding": (deep_select.topk, (torch.randn(3, 2), 4), {}),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", [*TAKEN, *REFUSED])
def test_a_traced_call_goes_where_an_eager_one_does(case, dynamic):
    ours, args, kwargs = (TAKEN | REFUSED)[case]
    function = hooked(ours)
    expected = function(*args, **kwargs)
    result = compiled(function, dynamic=dynamic)(*args, **kwargs)
    assert is_originals(expected) == is_originals(result) == (case in REFUSED)
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("key_start", [0, 16])
def test_one_tensor_as_query_and_key_is_left_but_slices_of_a_projection_are_not(key_start, dynamic):
    function = hooked(ROPE)

    def rotate(qk):
        q, k = qk[:, :16].view(5, -1, 8), qk[:, key_start : key_start + 16].view(5, -1, 8)
        return function(q, k, torch.ones(9, 8), torch.arange(5), is_neox=True)

    for each in (rotate, compiled(rotate, dynamic=dynamic)):
        assert is_originals(each(torch.ones(5, 24))) == (key_start == 0)


def test_one_graph_serves_every_size_and_a_new_k_is_judged_anew():
    backend = CompileCounterWithBackend("aot_eager")
    function = compiled(hooked(V2), backend, dynamic=True)
    for rows, width in ((3, 100), (7, 5000), (40, 9)):
        scores, lengths = torch.randn(rows, width), ints(rows, value=width)
        assert torch.equal(function(scores, lengths, 4), dsa_kernels.reference.topk(scores, 4))
    assert backend.frame_count == 1
    assert [is_originals(function(scores, lengths, k)) for k in (8, 4096, 16)] == [0, 1, 0]


def test_each_call_in_a_graph_is_judged_and_counted_for_itself(caplog):
    function = hooked(V2)
    both = compiled(lambda x: [function(each, ints(3), 4) for each in (x, x.double(), x)])
    for _ in range(2):
        assert list(map(is_originals, both(torch.randn(3, 100)))) == [False, True, False]
    counts = dsa_kernels.call_counts()["upstream.function"]
    assert (counts["taken"], *counts["handed_back"].values()) == (2, 1)
    assert "must have dtype" in caplog.text


def test_a_family_that_is_left_is_never_traced():
    WORKER.left = {"topk": "this wheel has no code for the GPU"}
    assert is_originals(compiled(hooked(V2))(*TAKEN["positions"][1]))


def test_a_device_that_the_ops_refuse_is_left_to_the_original(monkeypatch):
    def refuse(*_, **__):
        raise dsa_kernels.UnsupportedError("dsa_kernels: this wheel has code for another GPU")

    monkeypatch.setattr(_runtime, "call", refuse)
    assert is_originals(compiled(hooked(V2))(*TAKEN["positions"][1]))
