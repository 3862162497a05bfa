"""How a build chooses its platform, its compilers and its GPU targets."""

from types import SimpleNamespace

import pytest
import torch

from build_scripts import driver, targets, toolchains

SETTINGS = [
    "DSA_KERNELS_PLATFORM",
    "TORCH_CUDA_ARCH_LIST",
    "AMDGPU_TARGET",
    "CUDA_HOME",
    "CUDACXX",
    "ROCM_PATH",
    "ROCM_HOME",
    "HIP_CLANG_PATH",
]


class Machine:
    """A machine with no compiler and no GPU, until a test gives it some."""

    def __init__(self, root, monkeypatch):
        self.root, self.patch = root, monkeypatch
        for name in SETTINGS:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.setattr(toolchains, "USUAL_CUDA", root / "usr/local/cuda")
        monkeypatch.setattr(toolchains, "USUAL_ROCM", root / "opt/rocm")
        monkeypatch.setattr("sys.path", [str(root / "site-packages")])
        self.torch("cuda")

    def torch(self, platform, gpus=()):
        self.patch.setattr(torch.version, "cuda", "13.0" if platform == "cuda" else None)
        self.patch.setattr(torch.version, "hip", "7.2" if platform == "rocm" else None)
        self.patch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        self.patch.setattr(torch.cuda, "get_device_properties", lambda index: gpus[index])

    def file(self, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o755)
        return path

    def rocm(self, folder, llvm="llvm"):
        self.file(f"{folder}/include/hip/hip_runtime.h")
        return toolchains.Rocm(self.root / folder, self.file(f"{folder}/{llvm}/bin/clang++"))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.mark.parametrize("platform", ["cpu", "rocm"])
def test_a_cpu_or_rocm_torch_decides_the_platform(machine, platform):
    machine.file("bin/nvcc")
    machine.torch(platform)
    assert driver.detect_platform() == platform


@pytest.mark.parametrize("nvcc", ["bin/nvcc", "usr/local/cuda/bin/nvcc"])
def test_a_cuda_torch_and_nvcc_build_for_cuda(machine, nvcc):
    compiler = machine.file(nvcc)
    assert driver.detect_platform() == "cuda"
    assert f"-DCMAKE_CUDA_COMPILER={compiler}" in driver.cmake_arguments("cuda")


def test_cuda_home_comes_before_the_path(machine, monkeypatch):
    machine.file("bin/nvcc")
    monkeypatch.setenv("CUDA_HOME", str(machine.root / "chosen"))
    compiler = machine.file("chosen/bin/nvcc")
    assert toolchains.find_nvcc() == str(compiler)


def test_under_a_cuda_torch_the_compilers_decide(machine, monkeypatch):
    with pytest.warns(UserWarning, match="CPU backend only"):
        assert driver.detect_platform() == "cpu"
    machine.rocm("opt/rocm")
    assert driver.detect_platform() == "rocm"
    machine.file("bin/nvcc")
    with pytest.raises(SystemExit, match="set DSA_KERNELS_PLATFORM"):
        driver.detect_platform()
    monkeypatch.setenv("DSA_KERNELS_PLATFORM", "cuda")
    assert driver.detect_platform() == "cuda"


def test_an_unknown_platform_is_refused(machine, monkeypatch):
    monkeypatch.setenv("DSA_KERNELS_PLATFORM", "hip")
    with pytest.raises(SystemExit, match="cuda, rocm, cpu"):
        driver.detect_platform()


@pytest.mark.parametrize(("platform", "remedy"), [("cuda", "CUDA_HOME"), ("rocm", "ROCM_PATH")])
def test_a_gpu_build_without_its_compiler_stops(machine, platform, remedy):
    with pytest.raises(SystemExit, match=remedy):
        driver.cmake_arguments(platform)


def test_rocm_is_found_in_each_of_its_places_in_order(machine, monkeypatch):
    assert machine.rocm("opt/rocm") == toolchains.find_rocm()

    on_path = machine.rocm("rocm-7.2", "lib/llvm")
    (machine.root / "bin").mkdir()
    (machine.root / "bin/hipcc").symlink_to(machine.file("rocm-7.2/bin/hipcc"))
    assert toolchains.find_rocm() == on_path

    machine.file("wheels/_rocm_sdk_core/__init__.py")
    from_wheels = machine.rocm("wheels/_rocm_sdk_core", "lib/llvm")
    monkeypatch.setattr("sys.path", [str(machine.root / "wheels")])
    assert toolchains.find_rocm() == from_wheels

    monkeypatch.setenv("ROCM_PATH", str(machine.root / "chosen"))
    with pytest.raises(SystemExit, match="ROCM_PATH is"):
        toolchains.find_rocm()
    assert machine.rocm("chosen") == toolchains.find_rocm()


def test_a_rocm_build_never_looks_for_cuda(machine, monkeypatch):
    machine.torch("rocm")
    rocm = machine.rocm("opt/rocm")
    monkeypatch.setattr(toolchains, "find_nvcc", lambda: pytest.fail("looked for nvcc"))
    assert f"-DCMAKE_CXX_COMPILER={rocm.compiler}" in driver.cmake_arguments(
        driver.detect_platform()
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", "sm90"),
        ("native", "sm90"),
        ("9.0a", "sm90"),
        ("9.0;9.0a+PTX", "sm90"),
        ("8.0;10.0", "sm80 sm100"),
        ("12.0+PTX 8.6 10.0f", "sm86 sm100 sm120"),
        ('"8.9, 9.0;"', "sm89 sm90"),
        ("80 sm_90 sm100", "sm80 sm90 sm100"),
        ("Ampere;Hopper", "sm80 sm86 sm90"),
        ("12.1", "sm121"),
        ("10.7a;12.2", "sm103 sm121"),
        ("8.7 11.0a 12.1a+PTX", "sm87 sm110 sm121"),
        ("Blackwell", "sm100 sm103 sm120 sm121"),
        ("Ampere+Tegra;Blackwell+Tegra", "sm87 sm110"),
    ],
)
def test_cuda_target_lists(machine, monkeypatch, setting, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
    assert targets.cuda_targets() == expected.split()


def test_only_native_asks_for_the_visible_nvidia_gpus(machine, monkeypatch):
    machine.torch("cuda", [SimpleNamespace(major=8, minor=0)] * 2)
    assert targets.cuda_targets() == ["sm90"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "native")
    assert targets.cuda_targets() == ["sm80"]
    machine.torch("cuda", [SimpleNamespace(major=10, minor=7)])
    assert targets.cuda_targets() == ["sm103"]


@pytest.mark.parametrize(
    ("setting", "left_out", "expected"),
    [
        ("7.5 8.0 8.6 9.0 10.0 12.0+PTX", "sm75", "sm80 sm86 sm90 sm100 sm120"),  # NGC's.
        ("7.0;Turing;Hopper", "sm70, turing", "sm90"),
    ],
)
def test_gpus_too_old_are_left_out_of_a_list_and_named(
    machine, monkeypatch, setting, left_out, expected
):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
    with pytest.warns(UserWarning, match=f"Leaving out {left_out}: older than sm80"):
        assert targets.cuda_targets() == expected.split()


@pytest.mark.parametrize("setting", ["7.5", "7.0;7.5", "9.0;13.0", "9", "Volta", "gfx942"])
def test_an_unknown_cuda_target_is_refused(machine, monkeypatch, setting):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
    with pytest.raises(SystemExit, match=r"TORCH_CUDA_ARCH_LIST .* sm80, .*sm90"):
        targets.cuda_targets()


@pytest.mark.parametrize(
    ("setting", "visible", "expected"),
    [
        ("", "", "gfx942 gfx950"),
        ("", "gfx1036 gfx942:sramecc+:xnack-", "gfx942"),
        ("gfx950", "gfx942", "gfx950"),
        ("gfx950;gfx942", "", "gfx942 gfx950"),
        ("gfx942:xnack-, gfx950", "", "gfx942 gfx950"),
    ],
)
def test_rocm_target_lists(machine, monkeypatch, setting, visible, expected):
    machine.torch("rocm", [SimpleNamespace(gcnArchName=name) for name in visible.split()])
    monkeypatch.setenv("AMDGPU_TARGET", setting)
    assert targets.rocm_targets() == expected.split()


@pytest.mark.parametrize(("setting", "visible"), [("gfx90a", "gfx942"), ("", "gfx90a")])
def test_an_unknown_rocm_target_is_refused(machine, monkeypatch, setting, visible):
    machine.torch("rocm", [SimpleNamespace(gcnArchName=visible)])
    monkeypatch.setenv("AMDGPU_TARGET", setting)
    with pytest.raises(SystemExit, match=r"'gfx90a'.* gfx942, gfx950"):
        targets.rocm_targets()
