"""The workloads of soak.py and sanitize.py are right, and their checks can fail."""

import random
from itertools import islice

import pytest

import sanitize
import soak
from sweeps import sweep


@pytest.mark.parametrize("topk_jobs", sweep([4, None], quick=[4]))
def test_the_sanitizers_jobs_pass_on_the_cpu(topk_jobs):
    for job in [*islice(sanitize.topk_jobs(), topk_jobs), *sanitize.other_jobs()]:
        sanitize.check(job, "cpu")
    job.launch = lambda *tensors: None
    with pytest.raises(AssertionError, match="wrong: rotary"):
        sanitize.check(job, "cpu")


def test_the_soak_names_exactly_the_job_that_went_wrong():
    random.seed(0)
    jobs = soak.Pass("cpu", 12)
    for _ in range(soak.VARIANTS):
        jobs.run_checked(jobs.launch_all)
    assert jobs.wrong_jobs() == []
    del jobs.launches[5]
    jobs.run_checked(jobs.launch_all)
    assert jobs.wrong_jobs() == [jobs.names[0][5]]
