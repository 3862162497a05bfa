"""The CUDA wheel under a fake NVIDIA driver of each age."""

import re

import pytest

from helpers.wheels.installs import fake_nvidia_driver, install, output, release_wheel

# SGLang's modules are absent, so the plugin raises if it goes on to hook them.
PROGRAM = """
import dsa_kernels
from dsa_kernels import _runtime
from dsa_kernels.integrations.sglang import plugin as sglang_plugin
try:
    _runtime.library.device_shared_bytes(0)
except RuntimeError as error:
    print(type(error).__name__, error)
try:
    sglang_plugin.register()
except ModuleNotFoundError:
    print("went on to hook SGLang")
"""


@pytest.fixture(scope="module")
def cuda_wheel(tmp_path_factory):
    return install(release_wheel("sm90"), tmp_path_factory.mktemp("site"))


def under_driver(cuda_wheel, version, folder):
    return cuda_wheel.run("-c", PROGRAM, LD_LIBRARY_PATH=fake_nvidia_driver(version, folder))


def cuda_major():
    return int(re.search(r"cuda(\d+)", release_wheel("sm90").name)[1])


def test_an_old_driver_is_named_and_sglang_keeps_its_kernels(cuda_wheel, tmp_path):
    finished = under_driver(cuda_wheel, (cuda_major() - 1) * 1000 + 80, tmp_path)
    printed = output(finished)
    assert printed.startswith("UnsupportedError dsa_kernels: the NVIDIA driver is too old")
    assert f"it supports CUDA {cuda_major() - 1}.8" in printed
    assert f"first driver is { {12: 550, 13: 580}[cuda_major()] }" in printed
    assert "went on" not in printed
    assert "SGLang keeps its own kernels" in finished.stderr


def test_a_recent_driver_that_does_not_work_is_a_failure(cuda_wheel, tmp_path):
    printed = output(under_driver(cuda_wheel, cuda_major() * 1000 + 40, tmp_path))
    assert printed.startswith("RuntimeError dsa_kernels: reading the GPU's properties failed")
    assert printed.endswith("went on to hook SGLang")
