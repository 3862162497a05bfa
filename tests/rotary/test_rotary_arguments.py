"""Each refusal names its argument and comes before any write."""

import re

import pytest
import torch

import dsa_kernels
from dsa_kernels import _runtime
from helpers.rotary_cases import Memory


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def memory(request):
    return Memory(request.param)


def valid(memory):
    return {
        "q": memory.tensor((3, 4, 128), torch.bfloat16),
        "k": memory.tensor((3, 2, 128), torch.bfloat16),
        "cos_sin_cache": memory.tensor((16, 128), torch.float32),
        "positions": memory.indices([1, 2, 3]),
        "is_neox": True,
        "rope_dim": 0,
        "value": memory.tensor((3, 256), torch.bfloat16),
        "k_buffer": memory.tensor((8, 256), torch.bfloat16),
        "v_buffer": memory.tensor((8, 256), torch.bfloat16),
        "cache_loc": memory.indices([4, 5, 6]),
    }


def refuses(memory, message, call, *args, **kwargs):
    before = memory.snapshot()
    with pytest.raises(RuntimeError, match=re.escape(f"dsa_kernels: {message}")):
        call(*args, **kwargs)
    assert torch.equal(memory.snapshot(), before)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("q", torch.Tensor.double, "must have dtype float32, float16 or bfloat16, but has float64"),
        ("q", lambda q: q.flatten(1), "must be 3-D"),
        ("q", lambda q: q[:2], "must begin with the shape of positions, [3]"),
        ("q", lambda q: q.mT.contiguous().mT, "must have stride 1 in its last dimension"),
        ("q", lambda q: q[:, :1].expand(3, 4, 128), "must not repeat elements"),
        ("q", lambda q: q[:, :1].expand(3, 2**17 + 1, 128), "must have at most 16777216 elements"),
        ("k", lambda k: k[..., :64], "must be [rows, heads, 128] or [rows, heads * 128]"),
        ("k", torch.Tensor.float, "must have a dtype as wide as that of q, bfloat16"),
        ("cos_sin_cache", lambda c: c.new_ones(16, 192), "must have an even width from 2 to the"),
        ("cos_sin_cache", lambda c: c[:, :63], "must have an even width"),
        ("cos_sin_cache", lambda c: c[:, :0], "must have an even width"),
        ("cos_sin_cache", lambda c: c[:, ::2], "must have stride 1"),
        ("cos_sin_cache", lambda c: c[0], "must be 2-D"),
        ("positions", torch.Tensor.float, "must have dtype int32 or int64, but has float32"),
        ("positions", lambda p: p[None], "must be 1-D"),
        ("rope_dim", lambda _: 64, "must be 0 or the width of cos_sin_cache, 128, but is 64"),
        ("value", lambda v: v[:, :128], "must have the 2 heads of k"),
        ("value", lambda _: None, "must be given with k_buffer"),
        ("k_buffer", torch.Tensor.half, "must have the dtype of k, bfloat16, but has float16"),
        ("v_buffer", lambda b: b[:, :200], "must be [rows, heads, 128]"),
        ("cache_loc", lambda c: c[:2], "must have the shape of positions, [3]"),
        ("cache_loc", torch.Tensor.short, "must have dtype int32 or int64"),
    ],
)
def test_one_wrong_argument(memory, name, change, message):
    arguments = valid(memory)
    arguments[name] = change(arguments[name])
    refuses(memory, f"{name} {message}", _runtime.ops.apply_rope_inplace, **arguments)


def test_rotary_embedding(memory):
    q, k, cache, positions, *_ = valid(memory).values()
    rotate = dsa_kernels.rotary_embedding
    refuses(memory, "head_size must be from 2 to", rotate, positions, q, k, 0, cache)
    refuses(memory, "query must be [rows, heads, 256]", rotate, positions, q, k, 256, cache)
    refuses(memory, "key must begin with the shape", rotate, positions, q, k[:1], 128, cache)
    refuses(memory, "positions must be 1-D or 2-D", rotate, positions[0], q, k, 128, cache)


def test_separate_outputs(memory):
    q, k, cache, positions, *_ = valid(memory).values()
    op, rest = _runtime.ops.apply_rope_pos_ids_cos_sin_cache, (False, False, *[None] * 4)
    refuses(memory, "k_rope must have the 2 heads of k", op, q, k, q, q, cache, positions, *rest)
    q, k = q[..., :65], k[..., :65]
    tensors = (q, k, q.clone(), k, cache[:, :64], positions)
    refuses(memory, "q must have an even head size unless", op, *tensors, *rest)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["k", "cos_sin_cache", "positions", "v_buffer", "cache_loc"])
def test_mixed_devices(name):
    memory = Memory("cuda")
    arguments = valid(memory)
    arguments[name] = arguments[name].cpu()
    message = f"{name} must be on the device of q (cuda:0), but is on cpu"
    refuses(memory, message, _runtime.ops.apply_rope_inplace, **arguments)
