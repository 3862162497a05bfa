import os

import pytest
import torch

from dsa_kernels._runtime import faults
from helpers.backends import BACKENDS, TOPK_BACKENDS, skip_unless_supported

# The tests ask where compiled code writes, not how fast. Inductor then skips its trial builds for
# each instruction set, the vector headers, and a pool of processes that each import torch.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        if "family" in mark.kwargs:
            skip_unless_supported(mark.kwargs["family"], "cuda")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def wild_values():
    """For a test of the results that wrong values give. They are counted, and not raised."""
    with faults.mode("count"):
        yield


@pytest.fixture(params=[backend.as_param() for backend in BACKENDS])
def backend(request):
    with request.param.active() as active:
        yield active


@pytest.fixture(params=[backend.as_param() for backend in TOPK_BACKENDS])
def topk_backend(request):
    with request.param.active() as active:
        yield active


@pytest.fixture(params=[each.as_param() for each in TOPK_BACKENDS if each.device == "cuda"])
def gpu_topk_backend(request):
    with request.param.active() as active:
        yield active
