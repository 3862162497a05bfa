"""The library cross-compiles for aarch64, and gives the reference's bits under torch in qemu."""

import compileall
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch

import dsa_kernels
from build_scripts import driver
from dsa_kernels import reference
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import Trial, bits
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, make_row
from helpers import ROOT
from helpers.fp16_cases import every_fp16, narrowed, rounding_boundaries
from helpers.indexer_batches import make_batch
from helpers.wheels.installs import HERE, output, run

PREFIX = ROOT / "build/aarch64"
PACKAGES = PREFIX / "lib/python3.11/site-packages"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
FLOAT_TYPES = [torch.float32, torch.float16, torch.bfloat16]


def compile_likely_imports():
    """Bytecode is the same on every processor, and qemu makes it ten times slower."""
    for name in list(sys.modules):
        path = PACKAGES / name.replace(".", "/")
        compileall.compile_file(path / "__init__.py" if path.is_dir() else f"{path}.py", quiet=2)


@pytest.fixture(scope="module")
def on_aarch64(tmp_path_factory):
    """Calls a function there. Returns its result, and its arguments as it left them."""
    folder = tmp_path_factory.mktemp("aarch64")
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"]
    settings = [*driver.cmake_arguments("cpu"), *cross, f"-DDSA_TORCH_DIR={PACKAGES / 'torch'}"]
    output(run("cmake", "-GNinja", "-B", folder / "build", *settings))
    output(run("ninja", "-C", folder / "build"))
    shutil.copytree(ROOT / "python/dsa_kernels", folder / "dsa_kernels")
    (folder / "build/libcommon_ops.so").replace(folder / "dsa_kernels/libcommon_ops.so")
    compile_likely_imports()

    with subprocess.Popen(
        [*QEMU, PREFIX / "bin/python", HERE / "call_server.py"],
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def call(function, *arguments):
            torch.save((function, arguments), folder / "call")
            print(folder / "call", file=server.stdin, flush=True)
            assert server.stdout.readline(), "the call ended the process"
            return torch.load(folder / "call", weights_only=False)

        assert call(os.uname)[0].machine == "aarch64"
        call(torch.set_num_threads, 4)  # So that top-k cuts a long row into slices.
        yield call


def rotated(on_aarch64, heads, cache, is_neox=True):
    arguments = torch.arange(len(heads)), heads, None, heads.shape[1], cache, is_neox
    return on_aarch64(dsa_kernels.rotary_embedding, *arguments)[1][1]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_passes_its_samples(on_aarch64, family):
    samples = FAMILIES[family].samples
    for sample in [*samples.forms(5), *samples.quick]:
        trial = Trial(sample)
        _, [after] = on_aarch64(sample.call, trial.on("cpu"))
        trial.require_right(after)


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_topk_of_hard_rows(on_aarch64, dtype):
    cases = [*((name, 20001) for name in DISTRIBUTIONS), ("normal", 600001), ("ties", 600001)]
    for name, length in cases:
        scores = make_row(name, length, 2048, "cpu", dtype)[None]
        chosen, _ = on_aarch64(dsa_kernels.topk, scores, 2048)
        assert torch.equal(chosen, reference.topk(scores, 2048)), name


@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_rotary_of_every_fp16(on_aarch64, dtype, is_neox):
    heads = torch.cat([every_fp16().float(), torch.randn(2**16)]).to(dtype).view(-1, 64)
    cache = torch.randn(heads.shape)
    expected = reference.rotate(heads[:, None], torch.arange(len(heads)), cache, is_neox)[:, 0]
    assert torch.equal(bits(rotated(on_aarch64, heads, cache, is_neox)), bits(expected))


def test_rounding_to_fp16(on_aarch64):
    values = rounding_boundaries()
    cache = torch.stack([values, torch.zeros_like(values)], dim=1)
    heads = torch.tensor([1.0, 0.0]).half().repeat(len(cache), 1)
    assert torch.equal(bits(rotated(on_aarch64, heads, cache)[:, 0]), narrowed(values))


def test_the_indexer_gives_the_bits_of_this_cpu(on_aarch64):
    batch = make_batch([(1, 2048)], exact=False)
    score = partial(dsa_kernels.indexer_scores, cu_seqlens_q=batch.cu_seqlens_q)
    scores, _ = on_aarch64(score, *batch.tensors)
    assert torch.equal(scores[0, :2048], batch.scores()[0, :2048])
