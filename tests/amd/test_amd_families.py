"""Every family's machine code gives what the same wheel's CPU backend gives."""

import functools
from random import Random

import pytest
import torch

from dsa_kernels import UnsupportedError, why_unsupported
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import bits
from helpers.interpreter.comparison import compare_sample

REFUSED = {"attention"}  # The families that have calls with no kernel on AMD's GPUs.
DRAWS = 20


def samples_of(family, seed):
    samples, random = FAMILIES[family].samples, Random(seed)
    drawn = [samples.draw(random) for _ in range(DRAWS)]
    return [*samples.forms(5), *samples.quick, *samples.launches, samples.wrong_value, *drawn]


@functools.cache
def kernels_run_by(gpu, family, seed):
    kernels = set()
    for sample in samples_of(family, seed):
        try:
            kernels.update(compare_sample(gpu, sample, seed))
        except UnsupportedError:
            if family not in REFUSED:
                raise
    return kernels


@pytest.mark.parametrize("family", FAMILIES)
def test_the_samples_of_a_family(gpu, family, seed):
    with gpu.active():
        reason = why_unsupported(family, "cpu")
    assert (reason is not None) == (family in REFUSED), reason
    assert kernels_run_by(gpu, family, seed) or family in REFUSED


@pytest.mark.parametrize("family", sorted(REFUSED))
def test_a_refusal_names_the_gpu_and_writes_nothing(gpu, family):
    sample = FAMILIES[family].samples.quick[0]
    before = sample.tensors(torch.Generator())
    after = {name: tensor.clone() for name, tensor in before.items()}
    with pytest.raises(UnsupportedError, match=gpu.name), gpu.active():
        sample.call(after)
    assert gpu.records == []
    assert all(torch.equal(bits(after[name]), bits(before[name])) for name in before)


def test_the_samples_run_every_kernel(gpu, seed):
    ran = {kernel for family in FAMILIES for kernel in kernels_run_by(gpu, family, seed)}
    assert [kernel for kernel in gpu.kernels.values() if kernel not in ran] == []


def test_every_instruction_is_known(gpu):
    """Even on a path that no test takes."""
    assert [each for code in gpu.code for each in code.unknown()] == []
