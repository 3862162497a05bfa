"""Each of the audit's checks can fail. `make wheels` has already seen them pass."""

import dataclasses
import sys

import pytest

from build_scripts import audit, build_wheel, code_objects, targets, toolchains
from helpers.wheels.installs import output, release_wheel, run

FAULTY_KERNELS = """
#include <hip/hip_runtime.h>
namespace dsa {
namespace topk {
__global__ __launch_bounds__(1024) void topk_spilling(volatile float* data) {
  float held[200];
#pragma unroll
  for (int i = 0; i < 200; ++i) held[i] = data[i * 1024 + threadIdx.x];
#pragma unroll
  for (int i = 0; i < 200; ++i) data[threadIdx.x] = held[i];
}
__global__ void topk_indexing(float* data, const int* at) {
  volatile float held[64];
  for (int i = 0; i < 64; ++i) held[i] = data[i];
  data[threadIdx.x] = held[at[threadIdx.x]];
}
__global__ void topk_allocating(float* data, int count) {
  auto* held = static_cast<volatile float*>(__builtin_alloca(count * sizeof(float)));
  for (int i = 0; i < count; ++i) held[i] = data[i];
}
}
namespace metadata_copy {
__global__ void copy_oversized(float* data) {
  __shared__ float tile[5000];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[4999 - threadIdx.x];
}
}
__global__ void nameless() {}
}
"""


def test_faults_planted_in_real_code_objects_are_found(tmp_path):
    source, library = tmp_path / "faulty.hip", tmp_path / "faulty.so"
    source.write_text(FAULTY_KERNELS)
    rocm = build_wheel.rocm_or_fallback()
    options = ["-O3", "-fPIC", "--offload-arch=gfx942", f"--rocm-path={rocm.root}"]
    output(run(rocm.compiler, *options, "-c", source, "-o", tmp_path / "faulty.o"))
    output(run("g++", "-shared", "-Wl,-rpath,/opt/rocm/lib", tmp_path / "faulty.o", "-o", library))

    found = list(audit.faults(code_objects.read(library), ["gfx942"]))
    planted = [("metadata_copy", "portable"), ("topk", "portable")]
    owners = [(family.name, each.name) for family, each in audit.owners_for("gfx942")]
    expected = [
        ("searches /opt/rocm/lib",),
        *((f"has no {owner[0]} kernel", owner[1]) for owner in owners if owner not in planted),
        ("topk_spilling", "vector registers"),
        ("topk_spilling", "bytes of stack"),
        ("topk_indexing", "bytes of stack"),
        ("topk_allocating", "bytes of stack"),
        ("topk_allocating", "a stack of unknown size"),
        ("copy_oversized", "may use 69152 bytes of shared memory"),
        ("nameless", "namespace of no family"),
    ]
    assert len(found) == len(expected), found
    for fault, words in zip(found, expected, strict=True):
        assert all(word in fault for word in words), found


@pytest.mark.parametrize("target", ["sm90", "gfx950"])
def test_a_missing_kernel_or_target_and_a_wrong_width_are_found(target):
    library = audit.read_wheel(release_wheel(target))
    first, *others = library.kernels

    def faults_with(kernels, targets=(target,)):
        return "\n".join(audit.faults(dataclasses.replace(library, kernels=kernels), targets))

    assert faults_with(library.kernels) == ""
    assert f"has no code for {first.name}" in faults_with(others)
    assert "has 16 lanes" in faults_with([dataclasses.replace(first, warp_size=16), *others])
    assert "gfx942: has no topk kernel" in faults_with(library.kernels, [target, "gfx942"])
    assert f"has code for {target}, which was not asked for" in faults_with(library.kernels, [])


def test_a_kernel_that_outgrows_its_code_budget_is_found():
    library = audit.read_wheel(release_wheel("sm90"))
    grouped = next(kernel for kernel in library.kernels if "topk_grouped" in kernel.name)
    assert 2**15 < grouped.inline_code_bytes < grouped.code_bytes
    assert len(list(audit.code_sizes(library, ["sm90"]))) == len(library.kernels)
    all_inline = dataclasses.replace(grouped, inline_code_bytes=grouped.code_bytes)
    [fault] = audit.kernel_faults(all_inline, audit.TARGETS["sm90"])
    assert "its budget is 65536" in fault


def test_scalar_spills_are_printed_and_pass():
    library = audit.read_wheel(release_wheel("gfx950"))
    kernels = [dataclasses.replace(kernel, scalar_spills=45) for kernel in library.kernels]
    library = dataclasses.replace(library, kernels=kernels)
    assert list(audit.faults(library, ["gfx950"])) == []
    assert {line.split(", ")[-1] for line in audit.usage(library, ["gfx950"])} == {
        "45 scalar spills"
    }


def test_a_library_that_needs_more_than_glibc_2_34_is_not_released(tmp_path, capsys):
    output(run(sys.executable, "-m", "zipfile", "-e", release_wheel("sm90"), tmp_path / "files"))
    [library] = (tmp_path / "files").rglob("*.so")
    # Without F16C, this calls a helper that came with the libgcc of GCC 12.
    source = tmp_path / "widen.c"
    source.write_text("float widen(_Float16 value) { return value; }")
    output(run("gcc", "-shared", "-fPIC", "-shared-libgcc", source, "-o", library))
    wheel = tmp_path / release_wheel("sm90").name
    [record] = (tmp_path / "files").rglob("RECORD")
    output(run(sys.executable, "-m", "zipfile", "-c", wheel, library.parent, record.parent))

    with pytest.raises(SystemExit, match="too-recent versioned symbols"):
        build_wheel.tagged(wheel, tmp_path / "tagged", is_release=True)
    assert build_wheel.tagged(wheel, tmp_path / "tagged", is_release=False) == wheel
    assert "too-recent versioned symbols" in capsys.readouterr().out


def test_the_cuda_wheel_leaves_out_what_an_older_nvcc_lacks_unless_it_is_released(monkeypatch):
    every = targets.known("cuda")
    assert build_wheel.every_nvidia_target(is_release=True) == every
    monkeypatch.setattr(toolchains, "nvcc_targets", lambda: ["sm75", *every[:-1]])
    assert build_wheel.every_nvidia_target(is_release=False) == every[:-1]
    with pytest.raises(SystemExit, match=f"an nvcc that knows {every[-1]}"):
        build_wheel.every_nvidia_target(is_release=True)
