"""The workloads of soak.py and sanitize.py are right, and their checks can fail."""

import random
from itertools import chain, islice

import pytest
import sanitize
import soak

from helpers.sweeps import sweep


@pytest.mark.parametrize("topk_trials", sweep([4, None], quick=[4]))
def test_the_sanitizers_trials_pass_on_the_cpu(topk_trials):
    some = (islice(each(), topk_trials) for each in (sanitize.topk_trials, sanitize.indexer_trials))
    for trial in chain(*some, sanitize.other_trials()):
        sanitize.check(trial, "cpu")
    trial.launch = lambda *tensors: None
    with pytest.raises(AssertionError, match="wrong: rotary"):
        sanitize.check(trial, "cpu")


def test_the_soak_names_exactly_the_trial_that_went_wrong():
    random.seed(0)
    trials = soak.Pass("cpu", 12)
    for _ in range(soak.VARIANTS):
        trials.run_checked(trials.launch_all)
    assert trials.wrong_trials() == []
    del trials.launches[5]
    trials.run_checked(trials.launch_all)
    assert trials.wrong_trials() == [trials.names[0][5]]
