"""The workloads of soak.py and sanitize.py are right, and the soak's check can fail."""

import random

import pytest
import sanitize
import soak

from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import Trial

pytestmark = pytest.mark.usefixtures("wild_values")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_sanitizers_wild_samples_pass_on_the_cpu(family):
    wild = [sample for sample in sanitize.samples_of(family) if sample.is_wild]
    assert wild
    for sample in wild:
        Trial(sample).run("cpu")


def test_the_soak_names_exactly_the_trial_that_went_wrong():
    random.seed(0)
    trials = soak.Pass("cpu", 12)
    for _ in range(soak.VARIANTS):
        trials.run_checked(trials.launch_all)
    assert trials.wrong_trials() == []
    after = trials.states[1][1]
    right = after.clone()
    after[trials.first_bytes[7] // 8] ^= 1  # As if another kernel had made it.
    trials.follow_backend()
    assert after.equal(right)
    del trials.launches[5]
    trials.run_checked(trials.launch_all)
    assert trials.wrong_trials() == [str(trials.samples[5])]
