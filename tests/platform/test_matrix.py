"""The layer of matrix instructions, alone. The emulator and a GPU must pass the same tests."""

import pytest
import torch

from helpers import warp_kernels
from helpers.backends import Backend

ROWS, DEPTH, COLUMNS = 16, 16, 8


@pytest.fixture(
    scope="module",
    params=[Backend("emulator32", lanes=32).as_param(), Backend("gpu", "cuda").as_param()],
)
def run(request, tmp_path_factory):
    return warp_kernels.build("matrix_kernels.cu", request.param, tmp_path_factory.mktemp("matrix"))


def product(run, left, right, before):
    kernel = f"product_{str(left.dtype).removeprefix('torch.')}"
    return run(kernel, torch.cat([left.flatten(), right.flatten()]), before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_of_integers_is_exact(run, dtype):
    left, right = torch.randint(-99, 99, (ROWS, DEPTH)), torch.randint(-99, 99, (DEPTH, COLUMNS))
    before = torch.randint(-999, 999, (ROWS, COLUMNS))
    got = product(run, left.to(dtype), right.to(dtype), before.float())
    assert torch.equal(got, (before + left @ right).float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_sum_depends_only_on_its_own_row_and_column(run, dtype):
    left, right = torch.randn(ROWS, DEPTH).to(dtype), torch.randn(DEPTH, COLUMNS).to(dtype)
    before = torch.randn(ROWS, COLUMNS)
    first = product(run, left, right, before)
    exact = before + left.double() @ right.double()
    torch.testing.assert_close(first.double(), exact, rtol=0, atol=1e-5)

    left[3], right[:, 5] = torch.nan, torch.nan
    first[3], first[:, 5] = torch.nan, torch.nan
    moved = product(run, left.roll(9, 0), right.roll(3, 1), before.roll((9, 3), (0, 1)))
    torch.testing.assert_close(moved, first.roll((9, 3), (0, 1)), rtol=0, atol=0, equal_nan=True)


def test_denormal_float16_elements_count(run):
    """Widened e4m3 numbers can be denormal."""
    left = (torch.arange(ROWS * DEPTH).view(ROWS, DEPTH) * 2.0**-24).half()
    got = product(run, left, torch.eye(DEPTH, COLUMNS).half(), torch.zeros(ROWS, COLUMNS))
    assert torch.equal(got, left[:, :COLUMNS].float())


@pytest.mark.parametrize("kernel", ["tiles_plain", "tiles_transposed"])
def test_each_lane_gets_its_word_of_each_tile(run, kernel):
    tiles = torch.arange(4 * 8 * 8, dtype=torch.int16).view(4, 8, 8)
    seen = tiles.mT if kernel == "tiles_transposed" else tiles
    of_lanes = seen.reshape(4, 32, 2).transpose(0, 1)
    assert torch.equal(run(kernel, tiles, torch.zeros(32, 4, 2, dtype=torch.int16)), of_lanes)


def every_byte_in_every_place():
    """Two calls of 128 words each."""
    words = torch.stack([torch.randperm(256) for _ in range(4)], dim=1).to(torch.uint8)
    return words.view(torch.float8_e4m3fn).chunk(2)


@pytest.mark.parametrize("form", ["sm80", "sm90"])
@pytest.mark.parametrize(
    ("pairing", "order"), [("adjacent", [0, 1, 2, 3]), ("alternate", [0, 2, 1, 3])]
)
def test_widening_is_exact(run, form, pairing, order):
    for words in every_byte_in_every_place():
        got = run(f"widen_{form}_{pairing}", words, torch.zeros(words.shape))
        torch.testing.assert_close(got, words.float()[:, order], rtol=0, atol=0, equal_nan=True)


def test_a_nan_that_is_not_kept_spoils_no_neighbour(run):
    for words in every_byte_in_every_place():
        got, exact = run("widen_without_nan", words, torch.zeros(words.shape)), words.float()
        assert torch.equal(got[~exact.isnan()], exact[~exact.isnan()])
