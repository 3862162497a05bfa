"""The short check that a server's worker makes."""

import contextlib

import pytest
import torch

from dsa_kernels._families import FAMILIES, why_unsupported
from dsa_kernels._runtime import self_check
from helpers.planted import crashing, one_wrong_bit, plant

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def unsupported(device):
    return {name: why for name in FAMILIES if (why := why_unsupported(name, device))}


@on_each_device
def test_right_kernels_pass_and_leave_the_generators_alone(device):
    state = torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
    before = torch.get_rng_state(), state()
    assert self_check.quick(device, FAMILIES) == unsupported(device)
    assert all(map(torch.equal, before, (torch.get_rng_state(), state())))


@pytest.mark.gpu
def test_it_gives_its_memory_back():
    expected = unsupported("cuda")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    assert self_check.quick(0, FAMILIES) == expected
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == before


@contextlib.contextmanager
def setting(change, value, default):
    change(value)
    try:
        yield
    finally:
        change(default)


@pytest.mark.parametrize(
    "context",
    [
        lambda: setting(torch.set_default_dtype, torch.bfloat16, torch.float32),
        lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: setting(torch.set_default_device, "meta", None),
        lambda: setting(torch.use_deterministic_algorithms, True, False),
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        torch.inference_mode,
        torch.no_grad,
    ],
)
def test_it_works_under_the_programs_settings_and_keeps_them(context):
    def settings():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return torch.get_default_dtype(), torch.empty(0).device, modes

    with context():
        before = settings()
        assert self_check.quick("cpu", FAMILIES) == {}
        assert settings() == before


@on_each_device
@pytest.mark.parametrize("family", FAMILIES)
def test_a_planted_wrong_kernel_fails_its_family_alone(family, device):
    with plant(family, one_wrong_bit):
        failed = self_check.quick(device, FAMILIES)
    assert failed.keys() == {family, *unsupported(device)}
    assert family in unsupported(device) or f"self-check on {device}: wrong " in failed[family]


def test_an_error_is_a_reason():
    with plant("rotary", crashing):
        [reason] = self_check.quick("cpu", ["topk", "rotary"]).values()
    assert reason.endswith("RuntimeError: an illegal memory access")


@pytest.mark.parametrize("device", ["meta", "cuda:99", "no device"])
def test_a_device_that_cannot_run_them_is_a_reason(device):
    assert self_check.quick(device, FAMILIES).keys() == FAMILIES.keys()
