"""Our ops under `sgl_kernel`, with and without upstream's package."""

import importlib.util

import pytest
import torch

import dsa_kernels
from dsa_kernels import _runtime
from dsa_kernels.integrations.sglang.namespace import NAMES
from helpers import ROOT
from helpers.processes import FAKES, run_python

SCRIPT = ROOT / "tests/helpers/beside_upstream.py"
HAS_UPSTREAM = importlib.util.find_spec("sgl_kernel") is not None
ORDERS = pytest.mark.parametrize(
    "order",
    [("sgl_kernel", "dsa_kernels"), ("dsa_kernels", "sgl_kernel"), ("install", "sgl_kernel")],
    ids="-".join,
)


@pytest.mark.skipif(HAS_UPSTREAM, reason="sgl_kernel is installed")
def test_without_upstream_the_import_defines_every_name():
    for name in NAMES:
        ours, alias = (getattr(ops, name).default for ops in (_runtime.ops, torch.ops.sgl_kernel))
        assert str(alias._schema) == str(ours._schema).replace("dsa_kernels::", "sgl_kernel::")
    dsa_kernels.install()  # Has nothing left to do.
    out = torch.zeros(1, 2, dtype=torch.int32)
    scores, lengths = torch.tensor([[3.0, 1.0, 2.0]]), torch.tensor([3], dtype=torch.int32)
    torch.ops.sgl_kernel.fast_topk(scores, out, lengths, None)
    assert out.tolist() == [[0, 2]]


@ORDERS
def test_beside_a_fake(order):
    log = run_python(SCRIPT, "cpu", *order, path=[FAKES]).stderr
    assert log.count("the original sgl_kernel::fast_topk gets calls like this") == 1
    assert "indices must have from 1 to 2048 columns" in log


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_UPSTREAM, reason="sglang-kernel is not installed")
@ORDERS
def test_beside_the_real_wheel(order):
    log = run_python(SCRIPT, "cuda", *order).stderr
    assert "dsa_kernels: left" not in log
    assert "gets calls like this" not in log
