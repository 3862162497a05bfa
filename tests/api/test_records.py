"""Every family has a record, whose samples reach all its ops and pass their own comparison."""

import random

import pytest
import torch

from build_scripts import manifest
from dsa_kernels import _runtime
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.indexer.samples import TOLERANCE, IndexerSample
from dsa_kernels._families.sample import Trial, WrongResult, bits
from helpers import op_samples
from helpers.backends import skip_unless_supported
from helpers.processes import run_python

for_every_family = pytest.mark.parametrize("family", FAMILIES)


def test_every_family_of_the_manifest_has_a_record():
    assert set(FAMILIES) == {family.name for family in manifest.FAMILIES}


def test_every_op_is_reached_by_a_sample():
    assert [name for name in _runtime.library.op_names if not op_samples.samples(name, 5)] == []


@for_every_family
def test_the_small_samples_pass(family, backend):
    skip_unless_supported(family, backend.device)
    for sample in FAMILIES[family].samples.forms(5):
        Trial(sample).run(backend.device)


@for_every_family
def test_a_sample_fails_if_nothing_is_called(family):
    samples = FAMILIES[family].samples
    for sample in [*samples.forms(5), *samples.quick]:
        trial = Trial(sample)
        with pytest.raises(WrongResult, match=f"wrong .* after {type(sample).__name__}"):
            trial.require_right(trial.on("cpu"))


@for_every_family
def test_contents_follow_the_samples_own_generator(family):
    state = torch.get_rng_state()
    sample = FAMILIES[family].samples.draw(random.Random(1))
    first, again, other = (sample.tensors(torch.Generator().manual_seed(s)) for s in (0, 0, 1))
    assert all(torch.equal(bits(first[name]), bits(again[name])) for name in first)
    assert not all(torch.equal(bits(first[name]), bits(other[name])) for name in first)
    assert [t.shape for t in first.values()] == [t.shape for t in other.values()]
    assert all(tensor.is_contiguous() for tensor in first.values())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("error", "is_right"), [(0.5, True), (2, False), (torch.nan, False)])
def test_inexact_scores_have_a_tolerance(error, is_right):
    trial = Trial(IndexerSample(((1, 1, 300),), 32, writes="scores", is_exact=False))
    scores = trial.expected["out"].clone()
    scores[0, :300] += error * TOLERANCE * scores[0, :300].std()
    assert trial.sample.agrees("out", {"out": scores}, trial.expected) == is_right


def test_importing_the_package_loads_no_sample():
    code = (
        "import sys, dsa_kernels; print([n for n in sys.modules if 'dsa_k' in n and 'sample' in n])"
    )
    assert run_python("-c", code).stdout.strip() == "[]"
