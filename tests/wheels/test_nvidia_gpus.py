"""Which of a build's code an NVIDIA GPU runs, within which limits, and under which drivers."""

import functools

import pytest

from build_scripts import generate, targets, toolchains
from helpers import ROOT
from helpers.wheels.installs import HERE, fake_nvidia_driver, output, run

EVERY = " ".join(targets.known("cuda"))
EARLIEST = "sm80 sm90 sm100 sm120"
LATEST = "sm87 sm89 sm103 sm110 sm121"


@pytest.fixture(scope="module")
def describe(tmp_path_factory):
    @functools.cache
    def program(built):
        folder = tmp_path_factory.mktemp("build")
        generate.generate(folder, "cuda", built.split())
        options = ["-std=c++20", "--expt-relaxed-constexpr", f"-I{folder}", f"-I{ROOT}/csrc"]
        options += ["-DDSA_PLATFORM_CUDA", "-arch=sm_80"]
        source = HERE / "fake_nvidia_gpu.cu"
        output(run(toolchains.require_nvcc(), *options, source, "-o", folder / "describe"))
        return folder / "describe"

    def describe(built, gpu, kib=99, is_integrated=False, driver=13000):
        drivers = fake_nvidia_driver(driver, tmp_path_factory.mktemp("driver"))
        arguments = [*gpu.split("."), str(kib), str(int(is_integrated))]
        return output(run(program(built), *arguments, LD_LIBRARY_PATH=drivers))

    return describe


@pytest.mark.parametrize(
    ("built", "gpu", "kib", "is_integrated", "expected"),
    [
        (EVERY, "8.0", 163, False, "sm80, 160 of 162 KiB"),
        (EVERY, "8.7", 163, True, "sm87, 160 of 162 KiB"),
        (EVERY, "8.9", 99, False, "sm89, 96 of 98 KiB"),
        (EVERY, "9.0", 227, False, "sm90, 224 of 226 KiB, clusters, dependent launch, sm90a"),
        (EVERY, "9.1", 227, False, "sm90, 224 of 226 KiB, clusters, dependent launch"),
        (EVERY, "10.7", 327, False, "sm103, 224 of 326 KiB, clusters, dependent launch"),
        (EVERY, "11.0", 227, True, "sm110, 224 of 226 KiB, dependent launch"),
        (EVERY, "12.0", 99, False, "sm120, 96 of 98 KiB, dependent launch"),
        (EVERY, "12.1", 99, True, "sm121, 96 of 98 KiB, dependent launch"),
        (EARLIEST, "8.6", 99, False, "sm80, 96 of 98 KiB"),
        (EARLIEST, "8.9", 99, False, "sm80, 96 of 98 KiB"),
        (EARLIEST, "10.7", 227, False, "sm100, 224 of 226 KiB, clusters, dependent launch"),
        (EARLIEST, "12.1", 99, True, "sm120, 96 of 98 KiB, dependent launch"),
    ],
)
def test_a_gpu_runs_the_latest_code_of_its_family(
    describe, built, gpu, kib, is_integrated, expected
):
    assert describe(built, gpu, kib, is_integrated) == expected


@pytest.mark.parametrize(
    ("built", "gpu", "is_integrated", "remedy"),
    [
        (EARLIEST, "8.7", True, "Install the +sm87 wheel"),
        (EARLIEST, "11.0", True, "Install the +sm110 wheel"),
        (LATEST, "8.6", False, "Install the +sm86 wheel"),
        (LATEST, "8.8", False, "Install the +sm86 wheel"),
        (LATEST, "9.0", False, "Install the +sm90 wheel"),
        (LATEST, "10.0", False, "TORCH_CUDA_ARCH_LIST=sm100 pip install"),
        (EVERY, "8.8", True, "No wheel supports that GPU"),
        (EVERY, "11.1", True, "No wheel supports that GPU"),
        (EVERY, "7.5", False, "No wheel supports that GPU"),
        (EVERY, "13.0", False, "No wheel supports that GPU"),
    ],
)
def test_later_code_another_familys_and_a_tegras_are_refused(
    describe, built, gpu, is_integrated, remedy
):
    refusal = describe(built, gpu, is_integrated=is_integrated)
    assert refusal.startswith(f"dsa_kernels: this wheel has code for {built}, but")
    assert f"is sm{gpu.replace('.', '')}. " in refusal
    assert remedy in refusal


@pytest.mark.parametrize("driver", [11080, 12000, 12030])
def test_a_cuda_12_build_needs_the_driver_that_reads_compressed_code(describe, driver):
    refusal = describe(EVERY, "8.9", driver=driver)
    assert refusal.endswith("needs CUDA 12.4, whose first driver is 550. Update the driver.")
    assert describe(EVERY, "8.9", driver=12040).startswith("sm89, ")
