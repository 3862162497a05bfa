"""Autograd sees every write, so a backward pass gives an error and never a wrong gradient."""

import pytest
import torch
from torch.autograd import forward_ad

import dsa_kernels

POSITIONS, CACHE = torch.arange(3), torch.randn(3, 8)
ROTATIONS = {
    "function": lambda q: dsa_kernels.rotary_embedding(POSITIONS, q, None, 8, CACHE),
    "op": lambda q: torch.ops.dsa_kernels.rotary_embedding(POSITIONS, q, None, 8, CACHE, True),
    "upstream's": lambda q: torch.ops.sgl_kernel.rotary_embedding(
        POSITIONS, q, None, 8, CACHE, True
    ),
    "slice": lambda q: dsa_kernels.rotary_embedding(POSITIONS[1:], q[1:], None, 8, CACHE),
}
for_each_rotation = pytest.mark.parametrize("rotate", ROTATIONS.values(), ids=ROTATIONS)


@pytest.fixture
def weight():
    return torch.randn(3, 8, requires_grad=True)


@for_each_rotation
def test_a_forward_pass_runs_and_a_backward_pass_does_not(rotate, weight):
    q, expected = weight * 1, weight.detach().clone()
    rotate(q), rotate(expected)
    assert torch.equal(q, expected)
    with pytest.raises(RuntimeError, match="rotary_embedding is for inference"):
        q.sum().backward()


@for_each_rotation
def test_a_leaf_is_written_only_without_gradients(rotate, weight):
    before = weight.detach().clone()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        rotate(weight)
    assert torch.equal(weight, before)
    with torch.no_grad():
        rotate(weight)
    assert not torch.equal(weight, before)


@for_each_rotation
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_saved_tensor_that_is_then_written(rotate, mode, weight):
    saved = torch.randn(3, 8)
    loss = (weight * saved).sum()
    with mode():
        rotate(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_saved_indices_that_topk_or_the_copy_writes_again(weight):
    chosen = dsa_kernels.topk(weight, 2)
    assert not chosen.requires_grad
    vector = torch.zeros(2, dtype=torch.int32)
    source = dsa_kernels.Metadata(vector[:1], vector, chosen + 1, vector[:1], vector)
    for write in (
        lambda: dsa_kernels.topk(-weight, 2, out=chosen),
        lambda: dsa_kernels.copy_metadata(source, [source._replace(page_table=chosen)]),
    ):
        loss = weight.index_select(1, chosen[0]).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_values_from_scores_that_need_a_gradient(weight):
    values = torch.empty(3, 2)
    dsa_kernels.topk(weight, 2, out_values=values)
    with pytest.raises(RuntimeError, match="topk is for inference"):
        (values.sum() + weight.sum()).backward()


@for_each_rotation
def test_forward_mode_gives_no_wrong_tangent(rotate):
    with forward_ad.dual_level():
        rotate(torch.randn(3, 8))
        q = forward_ad.make_dual(torch.randn(3, 8), torch.ones(3, 8))
        assert dsa_kernels.topk(q, 2).shape == (3, 2)
        with pytest.raises(RuntimeError, match="rotary_embedding is for inference"):
            rotate(q)


def test_a_wrong_value_follows_a_write_and_a_refusal_does_not(weight):
    saved = torch.randn(3, 8)
    loss = (weight * saved).sum()
    with pytest.raises(dsa_kernels.UnsupportedError):
        dsa_kernels.rotary_embedding(POSITIONS[1:], saved, None, 8, CACHE)
    loss.backward(retain_graph=True)
    with pytest.raises(dsa_kernels.BadValueError):
        dsa_kernels.rotary_embedding(POSITIONS + 1, saved, None, 8, CACHE)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_compiled_code_runs_forward_and_not_backward_too(weight):
    def model(weight):
        q, values = weight * 1, torch.empty(3, 2)
        ROTATIONS["slice"](q)
        dsa_kernels.topk(q, 2, out_values=values)
        return values

    values = torch.compile(model, fullgraph=True, backend="aot_eager")(weight)
    assert torch.equal(values, model(weight))
    with pytest.raises(RuntimeError, match="topk is for inference"):
        values.sum().backward()
