"""Every released function, argument and op is still there."""

import importlib.util
import inspect
import pkgutil
from pathlib import Path

import pytest
import torch

import dsa_kernels
from helpers.processes import run_python

LINES = Path(__file__).with_name("released_interface.txt").read_text().splitlines()
FUNCTIONS = dict(line.split("(", 1) for line in LINES if line.startswith("dsa_kernels."))
OPS = {line.split("(")[0].split("::")[1]: line for line in LINES if "::" in line}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_parameters_and_any_new_one_is_optional(name):
    released = inspect.signature(eval(f"lambda {FUNCTIONS[name][:-1]}: None")).parameters
    current = inspect.signature(pkgutil.resolve_name(name)).parameters
    unannotated = [each.replace(annotation=each.empty) for each in current.values()]
    assert unannotated[: len(released)] == list(released.values())
    assert all(each.default is not each.empty for each in unannotated[len(released) :])
    assert name.count(".") > 1 or name.split(".")[1] in dsa_kernels.__all__


@pytest.mark.parametrize("name", OPS)
def test_an_op_has_its_schema(name):
    assert str(getattr(torch.ops.dsa_kernels, name).default._schema) == OPS[name]


@pytest.mark.skipif(bool(importlib.util.find_spec("sgl_kernel")), reason="upstream has more")
def test_upstreams_namespace_gets_exactly_the_released_ops():
    program = "import torch, dsa_kernels; print(*torch._C._dispatch_get_all_op_names())"
    defined = run_python("-c", program).stdout.split()
    assert {name for name in defined if "sgl_kernel" in name} == {f"sgl_kernel::{n}" for n in OPS}
    assert "dsa_kernels::general_topk" in defined
