"""`make test-amd` sets up what these need."""

import functools
import random

import pytest
import torch

from helpers.interpreter.gpu import Gpu
from helpers.interpreter.machine import TARGETS, Machine
from helpers.wheels.installs import release_wheel


def pytest_addoption(parser):
    parser.addoption("--rocm-library", help="a libcommon_ops_rocm.so, in place of dist/'s wheels")
    parser.addoption("--seed", type=int, default=0, help="of the inputs and the schedules")


@pytest.fixture(autouse=True)
def seed(pytestconfig):
    chosen = pytestconfig.getoption("seed")
    random.seed(chosen)
    torch.manual_seed(chosen)
    Machine.seed(chosen)
    return chosen


@pytest.fixture(scope="session", params=TARGETS)
def load_gpu(request, pytestconfig):
    path = pytestconfig.getoption("rocm_library") or release_wheel(request.param)
    return functools.partial(Gpu, request.param, path)


@pytest.fixture(scope="session")
def gpu(load_gpu):
    return load_gpu()
