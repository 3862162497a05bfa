"""Each of the audit's checks can fail. `make wheels` has already seen them pass."""

import dataclasses

import pytest
from installs import output, release_wheel, run

from build_scripts import audit, build_wheel, code_objects

FAULTY_KERNELS = """
#include <hip/hip_runtime.h>
namespace dsa {
__global__ __launch_bounds__(1024) void topk_spilling(volatile float* data) {
  float held[200];
#pragma unroll
  for (int i = 0; i < 200; ++i) held[i] = data[i * 1024 + threadIdx.x];
#pragma unroll
  for (int i = 0; i < 200; ++i) data[threadIdx.x] = held[i];
}
__global__ void copy_oversized(float* data) {
  __shared__ float tile[5000];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[4999 - threadIdx.x];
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
    expected = [
        ("searches /opt/rocm/lib",),
        ("has no rotary kernel",),
        ("topk_spilling", "spills"),
        ("copy_oversized", "may use 69152 bytes of shared memory"),
        ("nameless", "named after none"),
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
