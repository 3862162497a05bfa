"""The products of FP8, alone. AMD's are tested through the indexer, in the interpreter."""

import pytest
import torch

from helpers import warp_kernels
from helpers.backends import BACKENDS

FP8 = torch.float8_e4m3fn


@pytest.fixture(scope="module", params=[each.as_param() for each in BACKENDS if each.name != "cpu"])
def run(request, tmp_path_factory):
    return warp_kernels.build("fp8_dots_kernels.cu", request.param, tmp_path_factory.mktemp("dots"))


def products(run, keys, heads):
    """In each form that the backend has. The kernel of any other is empty."""
    given = torch.cat([keys.view(torch.uint8), heads.view(torch.uint8)])
    unwritten = torch.full((16, 16), torch.inf)
    results = [run(kernel, given, unwritten) for kernel in ("dots_fp8", "dots_widened")]
    results = [each for each in results if not each.isinf().all()]
    assert results
    return results


def test_products_of_integers_are_exact(run):
    keys, heads = torch.randint(-7, 8, (2, 16, 128)).float()
    for got in products(run, keys.to(FP8), heads.to(FP8)):
        assert torch.equal(got, keys @ heads.T)


def test_every_value_is_exact_and_a_nan_spoils_only_its_own_products(run):
    every = torch.randperm(256).to(torch.uint8).view(16, 16)
    for turn, place in enumerate(torch.randperm(128)[:16]):
        keys, heads = torch.zeros(2, 16, 128, dtype=torch.uint8)
        keys[:, place], heads[:, place] = every[turn], every[:, turn]
        exact = keys.view(FP8).float() @ heads.view(FP8).float().T
        for got in products(run, keys, heads):
            torch.testing.assert_close(got, exact, rtol=0, atol=0, equal_nan=True)


def test_a_products_bits_do_not_depend_on_its_place(run):
    keys, heads = torch.randn(2, 16, 128).to(FP8).view(torch.uint8)
    moved = products(run, keys.roll(9, 0), heads.roll(3, 0))
    for first, second in zip(products(run, keys, heads), moved, strict=True):
        assert torch.equal(first.roll((9, 3), (0, 1)), second)


def test_folding_gives_each_quarter_the_sum_of_its_own_number(run):
    values = torch.randint(1000, (16, 4, 4)).float()
    assert torch.equal(run("fold", values, torch.zeros(16, 4)), values.sum(1))
