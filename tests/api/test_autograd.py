"""Autograd sees every write, so a backward pass gives an error and never a wrong gradient."""

import pytest
import torch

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


def test_compiled_code_gives_no_wrong_gradient_either(weight):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def rotated(weight):
        q = weight * 1
        ROTATIONS["function"](q)
        return q

    with pytest.raises(RuntimeError, match="is for inference"):
        rotated(weight).sum().backward()
