"""Compares a library's machine code with its own CPU backend."""

import torch

from dsa_kernels._families.sample import bits
from dsa_kernels._runtime import faults


def _on_both(gpu, call):
    with gpu.active():
        got = call()
    assert gpu.records, "no kernel was launched"
    with gpu.cpu_backend():
        return got, call()


def _kernels(gpu):
    return [record.kernel for record in gpu.records]


def compare_call(gpu, name, call):
    """`call` returns the tensors that it wrote, in which every bit must agree."""
    for got, expected in zip(*_on_both(gpu, call), strict=True):
        assert torch.equal(bits(got), bits(expected)), f"wrong {name}, from {_kernels(gpu)}"


def compare_sample(gpu, sample, seed=0):
    """Returns the kernels that ran. Inputs are compared too, since no call may change them."""
    before = sample.tensors(torch.Generator().manual_seed(seed))

    def call():
        sample.call(tensors := {name: tensor.clone() for name, tensor in before.items()})
        return tensors

    with faults.mode("count" if sample.is_wild else "raise"):
        got, expected = _on_both(gpu, call)
    wrong = [name for name in got if not sample.agrees(name, got, expected)]
    assert not wrong, f"wrong {', '.join(wrong)} after {sample}, from {_kernels(gpu)}"
    return _kernels(gpu)
