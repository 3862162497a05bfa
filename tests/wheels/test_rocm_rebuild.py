"""A ROCm build folder never compiles an outdated copy of an edited source."""

import pytest

from build_scripts import driver
from build_scripts.build_wheel import rocm_or_fallback
from helpers.wheels.installs import copy_sources, output, run

FAMILY = "csrc/kernels/metadata_copy"
OBJECT = f"CMakeFiles/device_code.dir/hipified/{FAMILY}/metadata_copy.hip.o"


@pytest.mark.parametrize("edited", ["tuning.h", "metadata_copy.cu"])
def test_an_edit_reaches_the_next_build(tmp_path, monkeypatch, edited):
    copy_sources(tmp_path)
    monkeypatch.setenv("ROCM_PATH", str(rocm_or_fallback().root))
    monkeypatch.setenv("AMDGPU_TARGET", "gfx942")
    output(run("cmake", "-GNinja", "-Bbuild", *driver.cmake_arguments("rocm"), cwd=tmp_path))
    compile_one = ["ninja", "-C", tmp_path / "build", OBJECT]
    output(run(*compile_one))

    with (tmp_path / FAMILY / edited).open("a") as source:
        source.write("#error the edit was seen\n")
    assert "error: the edit was seen" in run(*compile_one).stdout
