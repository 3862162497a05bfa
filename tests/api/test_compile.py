"""Every op and every family's samples under `torch.library.opcheck` and `torch.compile`."""

import copy
import importlib.util
from dataclasses import replace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental import _config as shape_config
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import dsa_kernels
from dsa_kernels import _runtime, reference
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import Trial, bits
from helpers.backends import skip_unless_supported
from helpers.op_samples import (
    HEAD_SIZE,
    PAGE_SIZE,
    K,
    copied,
    family_of,
    integers,
    poisoned,
    sample,
    samples,
)
from helpers.topk_forms import FORMS, Call

EXACTLY = {"rtol": 0, "atol": 0}
for_every_op = pytest.mark.parametrize("name", _runtime.library.op_names)
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # Otherwise torch ties together dimensions that happen to be equal in the first call.
    with shape_config.patch(use_duck_shape=False):
        yield


def op_named(name, namespace="dsa_kernels"):
    return getattr(getattr(torch.ops, namespace), name).default


@on_each_device
@for_every_op
def test_opcheck(name, device, monkeypatch):
    skip_unless_supported(family_of(name), device)
    # opcheck looks for a changed input with `allclose`, which has no float8 kernel.
    # Inputs hold NaN where nothing may read them.
    allclose = torch.allclose
    monkeypatch.setattr(
        torch, "allclose", lambda a, b, **_: allclose(a.double(), b.double(), 0, 0, equal_nan=True)
    )
    results = torch.library.opcheck(op_named(name), sample(name, 5, device))
    assert set(results.values()) == {"SUCCESS"}


def same_bytes(a, b):
    pairs = zip(tree_leaves(a), tree_leaves(b), strict=True)
    return all(torch.equal(bits(x), bits(y)) for x, y in pairs if torch.is_tensor(x))


@for_every_op
def test_the_schema_marks_exactly_what_is_written(name):
    formals, written = op_named(name)._schema.arguments, set()
    for arguments in samples(name, 5):
        before = copied(arguments)
        op_named(name)(*arguments)
        pairs = zip(formals, before, arguments, strict=False)
        written |= {formal.name for formal, old, new in pairs if not same_bytes(old, new)}
    assert written == {formal.name for formal in formals if formal.is_write}


def check_compiled_once(counts):
    """Of the traces after each size. The first takes two if an op has a float argument."""
    assert counts[0] == counts[1] > 0


def check_one_graph_serves_every_size(op, name):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda *arguments: op(*arguments), fullgraph=True, dynamic=True, backend=backend
    )
    counts = []
    for size in (5, 13):
        arguments = sample(name, size)
        expected = copied(arguments)
        op(*expected)
        compiled(*arguments)
        assert same_bytes(arguments, expected)
        counts.append(backend.frame_count)
    check_compiled_once(counts)


@for_every_op
def test_compiles_once_for_every_size(name):
    check_one_graph_serves_every_size(op_named(name), name)


@pytest.mark.skipif(bool(importlib.util.find_spec("sgl_kernel")), reason="upstream's schemas rule")
def test_the_compiler_keeps_a_call_under_upstreams_name():
    check_one_graph_serves_every_size(op_named("fast_topk", "sgl_kernel"), "fast_topk")


@pytest.mark.parametrize("family", FAMILIES)
def test_every_familys_functions_compile_once_for_every_size(family):
    forms = FAMILIES[family].samples.forms
    for small, large in zip(forms(5), forms(13), strict=True):
        torch.compiler.reset()
        backend = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(small.call, fullgraph=True, dynamic=True, backend=backend)
        counts = []
        for trial in (Trial(small), Trial(large)):
            tensors = trial.on("cpu")
            compiled(tensors)
            trial.require_right(tensors)
            counts.append(backend.frame_count)
        check_compiled_once(counts)


@pytest.mark.parametrize("name", [name for name in FORMS if not name.startswith("op_")])
def test_topk_wrappers_compile(name):
    run = torch.compile(FORMS[name].run, fullgraph=True, dynamic=True, backend="aot_eager")
    scores, table = torch.randn(5, 250), integers(1000, 5, 250)
    lengths, starts, requests = integers(125, 5) + 1, integers(125, 5), integers(5, 5)
    bounds = torch.arange(6, dtype=torch.int32)
    call = Call(scores, K, lengths, starts, starts + 1, table, PAGE_SIZE, requests, bounds)
    replace(FORMS[name], run=run).check(call)


def indexer_step(source, metadata, projected, keys, cache):
    """The three families around torch's own ops. Rotary writes into slices of a temporary."""
    dsa_kernels.copy_metadata(source, [metadata])
    lengths = metadata.cache_seqlens
    heads = projected * 2
    dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
        heads[:, :2, HEAD_SIZE:], heads[:, 2:, HEAD_SIZE:], cache, lengths - 1, is_neox=False
    )
    scores = (keys * heads[:, 0, -1:])[:, 1:]
    slots = scores.new_empty(len(scores), K, dtype=torch.int32)
    dsa_kernels.topk_transform_paged(scores, lengths, metadata.page_table, slots, PAGE_SIZE)
    return heads, slots + 1, dsa_kernels.topk(scores, K, lengths=lengths.long())


@pytest.mark.exhaustive
@on_each_device
def test_a_whole_step_under_inductor(device):
    compiled = torch.compile(indexer_step, fullgraph=True, dynamic=True)
    for rows, width in [(5, 300), (9, 700)]:
        shapes = [(rows,), (rows + 1,), (rows, width // PAGE_SIZE), (rows,), (rows + 1,)]
        source = dsa_kernels.Metadata(*(integers(width, *each).to(device) + 1 for each in shapes))
        metadata = dsa_kernels.Metadata(*(poisoned(*each).to(device) for each in shapes))
        projected = torch.randn(rows, 3, 2 * HEAD_SIZE, device=device)
        keys = torch.randn(rows, width + 1, device=device)
        cache = torch.randn(width, HEAD_SIZE, device=device)

        eager_metadata = copy.deepcopy(metadata)
        expected = indexer_step(source, eager_metadata, projected, keys, cache)
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            assert_close(compiled(source, metadata, projected, keys, cache), expected, **EXACTLY)
        assert_close(metadata[:5], eager_metadata[:5], **EXACTLY)


def test_export_keeps_the_call():
    class Select(torch.nn.Module):
        def forward(self, scores):
            return dsa_kernels.topk(scores, K)

    any_shape = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)]
    program = torch.export.export(Select(), (torch.randn(3, 99),), dynamic_shapes=any_shape)
    scores = torch.randn(7, 500)
    assert torch.equal(program.run_decompositions().module()(scores), reference.topk(scores, K))
