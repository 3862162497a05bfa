"""What we do not support raises `UnsupportedError` at once, and nothing else does."""

import pickle
import threading
from importlib import metadata
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dsa_kernels
from dsa_kernels import UnsupportedError, _runtime, reference
from dsa_kernels._runtime import switches
from helpers.indexer_batches import make_batch
from helpers.op_samples import HEAD_SIZE, sample
from helpers.topk_checks import MAX_ROWS, MAX_WIDTH, K


def test_the_version_is_the_distributions():
    assert dsa_kernels.__version__ == metadata.version("dsa-kernels")


def test_a_refusal_is_both_of_the_builtin_errors_and_crosses_processes():
    with pytest.raises(UnsupportedError) as caught:
        dsa_kernels.topk(torch.zeros(2, 9, dtype=torch.float64), 4)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, RuntimeError) and isinstance(error, ValueError)
    assert type(error) is UnsupportedError


def test_scores_without_a_kernel_are_refused():
    with pytest.raises(UnsupportedError, match="SparseCPU"):
        dsa_kernels.topk_transform_paged(
            torch.eye(2).to_sparse(), torch.ones(2).int(), None, torch.ones(2, 1).int(), 1
        )


class Failing(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "dsa_kernels":
            raise RuntimeError("dsa_kernels: scores must be 2-D")
        return op(*args, **(kwargs or {}))


def test_a_failure_that_reads_like_a_refusal_stays_a_failure():
    with pytest.raises(UnsupportedError, match="scores must be 2-D"):
        dsa_kernels.topk(torch.zeros(9), 4)
    with Failing(), pytest.raises(RuntimeError) as caught:
        dsa_kernels.topk(torch.zeros(2, 9), 4)
    assert type(caught.value) is RuntimeError


def test_threads_do_not_see_each_others_refusals():
    types = []

    def refuse(dimensions):
        for _ in range(200):
            try:
                dsa_kernels.topk(torch.zeros([1] * dimensions), 1)
            except RuntimeError as error:
                types.append(type(error))

    threads = [threading.Thread(target=refuse, args=(each,)) for each in (1, 3, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert types == [UnsupportedError] * 600


@pytest.mark.parametrize("name", _runtime.library.op_names)
def test_one_meta_tensor_among_real_ones(name):
    arguments = sample(name, 5)
    formals = getattr(_runtime.ops, name).default._schema.arguments
    for index, value in enumerate(arguments):
        if isinstance(value, torch.Tensor | list):
            meta = [value[0], value[1].to("meta")] if isinstance(value, list) else value.to("meta")
            with pytest.raises(UnsupportedError, match=f"{formals[index].name} must be .* on meta"):
                _runtime.call(name, *arguments[:index], meta, *arguments[index + 1 :])
    _runtime.call(name, *sample(name, 5, "meta"))


class LargestAllocation(TorchDispatchMode):
    """Fails an op whose result would pass a megabyte, before it runs."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if (
            op.namespace == "aten"
            and not op.is_view
            and op._schema.returns[0].type.kind() == "TensorType"
        ):
            on_meta = torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.to("meta"), args)
            result = op(*on_meta, **{k: "meta" if k == "device" else v for k, v in kwargs.items()})
            assert result.nbytes <= 2**20, op
        return op(*args, **(kwargs or {}))


def repeated(*shape, dtype=torch.float32):
    return torch.zeros(shape[-1] if len(shape) > 1 else 1, dtype=dtype).expand(shape)


MANY = 2**20
BOUNDS, TABLE = torch.arange(2).int(), torch.zeros(1, 4).int()
ALLOCATING = {
    "topk": lambda scores, lengths: dsa_kernels.topk(scores, K, lengths=lengths),
    "v2": lambda scores, lengths: dsa_kernels.fast_topk_v2(scores, lengths, K),
    "fused": lambda scores, lengths: dsa_kernels.fast_topk_transform_fused(
        scores, lengths, TABLE, BOUNDS, K
    ),
    "ragged": lambda scores, lengths: dsa_kernels.fast_topk_transform_ragged_fused(
        scores, lengths, lengths, K
    ),
}


@pytest.mark.parametrize("wrapper", ALLOCATING)
def test_a_refused_call_allocates_nothing_large(wrapper):
    lengths = torch.ones(MANY, dtype=torch.int32)
    for scores, vector, message in [
        (repeated(MANY), lengths, "must be 2-D"),
        (repeated(MANY, 2, 4), lengths, "must be 2-D"),
        (repeated(MANY, 4, dtype=torch.float64), lengths, "must have dtype float32"),
        (repeated(MANY, 8)[:, ::2], lengths, "must have stride 1"),
        (repeated(MANY, MAX_WIDTH + 1, dtype=torch.half), lengths, "must have at most"),
        (repeated(MAX_ROWS + 1, 4), repeated(MAX_ROWS + 1, dtype=torch.int64), "must have at most"),
        (repeated(2**40, 4), repeated(2**40, dtype=torch.int64), "must have at most"),
        (repeated(MANY, 4), lengths[:3], "lengths must have size"),
        (repeated(2, 4), repeated(2**40, dtype=torch.int64), "lengths must have size"),
    ]:
        with LargestAllocation(), pytest.raises(UnsupportedError, match=message):
            ALLOCATING[wrapper](scores, vector)


def test_no_other_argument_is_refused_after_the_allocation():
    scores, lengths = repeated(MANY, 4), torch.full((MANY,), -1, dtype=torch.int32)
    table, fused = TABLE.expand(MANY, 4), dsa_kernels.fast_topk_transform_fused
    for name, call in [
        ("offsets", lambda: dsa_kernels.topk(scores, K, offsets=lengths, page_table=table)),
        ("page_size", lambda: dsa_kernels.topk(scores, K, page_table=table, page_size=3)),
        ("page_size", lambda: dsa_kernels.topk(scores, K, page_table=table, page_size="4")),
        ("page_size", lambda: dsa_kernels.topk(scores, K, page_size=4)),
        ("page_table", lambda: dsa_kernels.topk(scores, K, page_table=TABLE)),
        ("table_rows", lambda: dsa_kernels.topk(scores, K, table_rows=lengths)),
        ("lengths", lambda: dsa_kernels.fast_topk_v2(scores, lengths[:1].expand(MANY), K)),
        ("page_table_size_1", lambda: fused(scores, lengths, TABLE.long(), BOUNDS, K)),
        ("cu_seqlens_q", lambda: fused(scores, lengths, TABLE, BOUNDS[:1], K)),
        ("out_values", lambda: dsa_kernels.topk(scores, K, out_values=scores)),
        ("out_positions", lambda: dsa_kernels.topk(scores, K, out_positions=table)),
    ]:
        with LargestAllocation(), pytest.raises(UnsupportedError, match=f"{name}( must|')"):
            call()


def test_nothing_is_converted_or_copied_ahead_of_a_refusal():
    wide = torch.zeros(1, dtype=torch.int64).expand(4096, 131072)
    q, weights, cache, table, lengths = make_batch([(1, 10)], 32).tensors
    many = [each.expand(131072, *each.shape[1:]) for each in (q, weights, table.long(), lengths)]
    q, weights, table, lengths = many
    inputs = weights, cache, table, lengths
    for name, call in [
        ("k", lambda: dsa_kernels.topk(repeated(4096, 8), K + 1, page_table=wide)),
        (
            "scores",
            lambda: dsa_kernels.topk(repeated(4096, 8, dtype=torch.float64), 1, page_table=wide),
        ),
        ("page_size", lambda: dsa_kernels.topk(repeated(4096, 8), 1, page_table=wide, page_size=3)),
        (
            "q",
            lambda: dsa_kernels.indexer_topk(repeated(*q.shape, dtype=torch.bfloat16), *inputs, 1),
        ),
        ("sink_tokens", lambda: dsa_kernels.indexer_topk(q, *inputs, 1, sink_tokens=-1)),
    ]:
        with LargestAllocation(), pytest.raises(UnsupportedError, match=f"{name} must"):
            call()


def test_a_table_that_repeats_one_row_is_converted_once():
    table = torch.arange(65536).expand(4096, -1)
    with LargestAllocation():
        slots = dsa_kernels.topk(repeated(4096, 8), 2, page_table=table)
    assert slots.unique(dim=0).tolist() == [[0, 1]]


def test_compiled_code_takes_the_unaligned_slices_that_eager_does():
    q, weights, *rest = make_batch([(1, 100)], 32).tensors
    projected = torch.cat([torch.zeros(1, 2), weights], dim=1)
    packed = torch.cat([q.view(torch.uint8).flatten()] * 2).roll(1).view(q.dtype)

    def select(packed, projected):
        queries = packed[1 : 1 + q.numel()].view(q.shape)
        return dsa_kernels.indexer_topk(queries, projected[:, 2:], *rest, 8)

    compiled = torch.compile(select, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(packed, projected), dsa_kernels.indexer_topk(q, weights, *rest, 8))


def rotate_and_store(**changes):
    q, k, cache, positions, _, _, *store = sample("apply_rope_inplace", 5)
    fields = dict(zip(("value", "k_buffer", "v_buffer", "cache_loc"), store, strict=True))
    expected = reference.rotate(k, positions, cache, is_neox=True)
    fused = SimpleNamespace(**fields, **changes)
    try:
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            q, k, cache, positions, is_neox=True, fused_args=fused
        )
    except UnsupportedError:
        assert not fused.k_buffer.any()
        raise
    assert torch.equal(fused.k_buffer[fused.cache_loc].view(5, -1, HEAD_SIZE), expected)


@pytest.mark.parametrize("name", ["k_scale", "v_scale"])
def test_a_scale_in_the_fused_store_is_refused(name):
    for scale in (0.5, 0, torch.tensor(0.5)):
        with pytest.raises(UnsupportedError, match=f"fused_args.{name} must be None"):
            rotate_and_store(**{name: scale})
    for scale in (None, 1.0):
        rotate_and_store(**{name: scale})


def test_fused_arguments_of_another_kind_are_refused():
    q, k, cache, positions, *_ = sample("apply_rope_inplace", 5)
    with pytest.raises(UnsupportedError, match="fused_args must have the attributes"):
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            q, k, cache, positions, is_neox=True, fused_args={"v": k}
        )


@pytest.mark.parametrize("default", [False, True])
def test_a_switch_is_honoured_or_refused(default, monkeypatch):
    def is_on(value):
        monkeypatch.setenv("SWITCH", value)
        return switches.is_on("SWITCH", default)

    assert not any(map(is_on, ["0", "off", "OFF", "False", "no", " off "]))
    assert all(map(is_on, ["1", "on", "ON", "true", "Yes"]))
    assert is_on("") == default
    with pytest.raises(ValueError, match=r"SWITCH must be one of .* but is 'disabled'"):
        is_on("disabled")
