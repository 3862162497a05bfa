"""The hooked rotary and copy functions, with the arguments of SGLang's call sites.

SGLang takes these paths only on a GPU, so the tests choose them by hand.
"""

import importlib
from types import SimpleNamespace

import pytest
import sgl_kernel
import torch

from dsa_kernels import reference
from helpers.op_samples import POISON, integers, poisoned
from helpers.ops_run import OpsRun
from helpers.real_sglang import COPY, ROPE

TOKENS = 7
rope = importlib.import_module(ROPE)
copies = importlib.import_module(COPY)
layers = importlib.import_module("sglang.srt.layers.rotary_embedding.base")


def layer_on_a_gpu(head_size, is_neox, fallback=None):
    """The state that RotaryEmbedding.forward_cuda reads."""
    return SimpleNamespace(
        head_size=head_size,
        rotary_dim=64,
        is_neox_style=is_neox,
        cos_sin_cache=torch.randn(99, 64),
        use_fallback_kernel=fallback is not None,
        fallback_rotary_embedding=fallback,
    )


@pytest.fixture(autouse=True)
def import_as_on_cuda(monkeypatch):
    name = "apply_rope_with_cos_sin_cache_inplace"
    monkeypatch.setattr(layers, name, getattr(rope, name), raising=False)


def check_forward(layer, query, key, op, **arguments):
    positions = torch.randint(99, (TOKENS,))
    before = [each.clone().view(TOKENS, -1, layer.head_size) for each in (query, key)]
    with OpsRun() as ops:
        results = layers.RotaryEmbedding.forward_cuda(layer, positions, query, key, **arguments)
    assert ops.names == [op]
    for result, heads in zip(results, before, strict=True):
        expected = reference.rotate(heads, positions, layer.cos_sin_cache, layer.is_neox_style)
        assert torch.equal(result.view_as(expected), expected)


def test_mla_slices():
    query = torch.randn(TOKENS, 16, 192).bfloat16()[..., 128:]
    key = torch.randn(TOKENS, 1, 2112).bfloat16()[..., -64:]
    check_forward(layer_on_a_gpu(64, False), query, key, "apply_rope_inplace")


def test_the_front_of_each_head():
    query, key = torch.randn(TOKENS, 4 * 128).half(), torch.randn(TOKENS, 128).half()
    check_forward(layer_on_a_gpu(128, True), query, key, "apply_rope_inplace")


def test_fused_store_with_sglangs_own_class():
    query, key, value = torch.randn(TOKENS, 3 * 128).bfloat16().split(128, dim=1)
    buffers = torch.zeros(2, 20, 128).bfloat16()
    slots = torch.randperm(20)[:TOKENS]
    store = rope.FusedSetKVBufferArg(value, buffers[0], buffers[1], slots)
    layer = layer_on_a_gpu(64, True)
    check_forward(layer, query, key, "apply_rope_inplace", fused_set_kv_buffer_arg=store)
    assert torch.equal(buffers[:, slots], torch.stack([key, value]))


@pytest.mark.parametrize("module", [rope, sgl_kernel], ids=["cuda", "rocm"])
def test_other_head_sizes(module):
    query, key = torch.randn(TOKENS, 4 * 96).bfloat16(), torch.randn(TOKENS, 96).bfloat16()
    check_forward(layer_on_a_gpu(96, True, module.rotary_embedding), query, key, "rotary_embedding")


@pytest.mark.parametrize("fallback", [None, rope.rotary_embedding, sgl_kernel.rotary_embedding])
def test_a_key_that_is_also_passed_as_the_query_is_rotated_once(fallback):
    key = torch.randn(TOKENS, 128).bfloat16()[:, :64]
    check_forward(layer_on_a_gpu(64, True, fallback), key, key, "rotary_embedding")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_compiled_layer_keeps_sglangs_kernel_for_what_we_refuse(dtype):
    layer = torch.nn.Module()
    vars(layer).update(vars(layer_on_a_gpu(96, True, sgl_kernel.rotary_embedding)))
    positions, query = torch.randint(99, (TOKENS,)), torch.randn(TOKENS, 4 * 96).to(dtype)

    def forward():
        heads = query.clone(), query[:, :96].clone()
        return layers.RotaryEmbedding.forward_cuda(layer, positions, *heads)[0]

    rotated = torch.compile(forward, fullgraph=True, backend="aot_eager")()
    assert (rotated == sgl_kernel.MARK).all() == (dtype == torch.float64)
    assert torch.equal(rotated, forward())


def test_each_rotary_function_returns_what_its_original_does():
    query = torch.randn(TOKENS, 64)
    arguments = (torch.arange(TOKENS), query, None, 64, torch.randn(99, 64))
    assert sgl_kernel.rotary_embedding(*arguments) is None
    returned_query, returned_key = rope.rotary_embedding(*arguments)
    assert returned_query is query
    assert returned_key is None


def fields(requests, rows, make, spare=0):
    """In SGLang's order. A graph's buffers have spare columns."""
    return {
        "cache_seqlens": make(requests),
        "cu_seqlens_k": make(requests + 1),
        "page_table": make(rows, 640 + spare),
        "dsa_cache_seqlens": make(rows),
        "seqlens_expanded": make(rows),
        "dsa_cu_seqlens_k": make(rows + 1),
        "real_page_table": make(rows, 10 + spare),
        "flashmla_num_splits": make(rows + 1),
        "flashmla_metadata": make(132, 8),
    }


def random_fields(requests, rows):
    return fields(requests, rows, lambda *shape: integers(1000, *shape))


def assert_copied(source, target, has_expanded):
    for name, values in source.items():
        expected = torch.full_like(target[name], POISON)
        if name != "seqlens_expanded" or has_expanded:
            expected[..., : values.shape[-1]] = values
        if "cu_seqlens" in name:
            expected[0] = POISON
        assert torch.equal(target[name], expected), name


@pytest.mark.parametrize(("mode", "rows", "max_len"), [(0, 3, 640), (1, 12, -1)])
def test_copy_to_one_backend(mode, rows, max_len):
    source, target = random_fields(3, rows), fields(3, rows, poisoned, spare=5)
    with OpsRun() as ops:
        copies.fused_metadata_copy_cuda(
            *source.values(), *target.values(), mode, 3, max_len, 640, rows
        )
    assert ops.names == ["copy_metadata"]
    assert_copied(source, target, has_expanded=mode == 1)


def test_copy_to_three_backends():
    source = random_fields(3, 3)
    targets = [fields(3, 3, poisoned, spare=5) for _ in range(3)]
    tensors = [each[name] for each in (source, *targets) for name in each if "expanded" not in name]
    with OpsRun() as ops:
        copies.fused_metadata_copy_multi_cuda(*tensors, 3, 640, 3)
    assert ops.names == ["copy_metadata"]
    for target in targets:
        assert_copied(source, target, has_expanded=False)
