"""The host sources cross-compile for aarch64, and its CPU kernels give the reference's bits.

There is no aarch64 torch here, so the ops are only compiled. The kernels run under qemu.
"""

import subprocess
from collections.abc import Callable

import pytest
import torch

from build_scripts import driver
from dsa_kernels import reference
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, make_row
from helpers import ROOT
from helpers.fp16_cases import every_fp16, narrowed, rounding_boundaries
from helpers.indexer_batches import make_batch
from helpers.wheels.installs import HERE, output, run

COMPILER = "aarch64-linux-gnu-g++"
FLOAT_TYPES = [torch.float32, torch.float16, torch.bfloat16]  # In the order of FloatType.
Kernel = Callable[..., torch.Tensor]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory: pytest.TempPathFactory) -> Kernel:
    """Runs cpu_kernels_main.cc, linked with the objects that the project's own rules give."""
    folder = tmp_path_factory.mktemp("aarch64")
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_CXX_COMPILER={COMPILER}"]
    output(run("cmake", "-GNinja", "-B", folder, *driver.cmake_arguments("cpu"), *cross))
    output(run("ninja", "-C", folder, "host_code"))
    objects = folder.glob("CMakeFiles/host_code.dir/csrc/kernels/**/*.o")
    options = ["-std=c++20", "-static", f"-I{ROOT}/csrc", "-o", folder / "kernels"]
    output(run(COMPILER, *options, HERE / "cpu_kernels_main.cc", *objects))

    def call(result_dtype: torch.dtype, *arguments: object) -> torch.Tensor:
        command = ["qemu-aarch64", folder / "kernels"]
        for index, argument in enumerate(arguments):
            if isinstance(argument, torch.Tensor):
                command.append(folder / f"argument{index}")
                argument.contiguous().view(torch.uint8).numpy().tofile(command[-1])
            else:
                command.append(str(argument))
        return torch.frombuffer(bytearray(subprocess.check_output(command)), dtype=result_dtype)

    return call


def rotated(
    kernel: Kernel, heads: torch.Tensor, cache: torch.Tensor, is_neox: bool = True
) -> torch.Tensor:
    float_type = FLOAT_TYPES.index(heads.dtype)
    result = kernel(heads.dtype, "rotary", float_type, int(is_neox), heads, cache, cache.shape[1])
    return result.view_as(heads)


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_topk(kernel: Kernel, dtype: torch.dtype) -> None:
    cases = [*((name, 20001) for name in DISTRIBUTIONS), ("normal", 600001), ("ties", 600001)]
    for name, length in cases:
        row = make_row(name, length, 2048, "cpu", dtype)
        chosen = kernel(torch.int32, "topk", FLOAT_TYPES.index(dtype), 2048, row)
        assert torch.equal(chosen, reference.topk(row[None], 2048)[0]), name


@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_rotary(kernel: Kernel, dtype: torch.dtype, is_neox: bool) -> None:
    heads = torch.cat([every_fp16().float(), torch.randn(2**16)]).to(dtype).view(-1, 64)
    cache = torch.randn(heads.shape)
    result = rotated(kernel, heads, cache, is_neox)
    expected = reference.rotate(heads[:, None], torch.arange(len(heads)), cache, is_neox)[:, 0]
    assert torch.equal(result.view(torch.int16), expected.view(torch.int16))


def test_rounding_to_fp16(kernel: Kernel) -> None:
    values = rounding_boundaries()
    cache = torch.stack([values, torch.zeros_like(values)], dim=1)
    heads = torch.tensor([1.0, 0.0]).half().expand_as(cache)
    assert torch.equal(rotated(kernel, heads, cache)[:, 0].view(torch.int16), narrowed(values))


def test_the_indexer_gives_the_bits_of_this_cpu(kernel: Kernel) -> None:
    batch = make_batch([(1, 2048)], exact=False)
    pages = batch.cache[batch.page_table[0, :32]]
    scores = kernel(torch.float32, "indexer", batch.q, batch.weights, pages)
    assert torch.equal(scores, batch.scores()[0, :2048])


def test_metadata_copy(kernel: Kernel) -> None:
    source = torch.randint(-(2**31), 2**31, (7, 2 * 5001), dtype=torch.int32)
    assert torch.equal(kernel(torch.int32, "copy", 5001, source), source[:, ::2].flatten())
