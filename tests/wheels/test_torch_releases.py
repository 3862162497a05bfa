"""One wheel works under each release of torch that a supported server pins."""

import pytest

from dsa_kernels._families import FAMILIES
from helpers.wheels.installs import CPU_TESTS, TESTS, TORCHES, install, output, release_wheel

# What depends on torch: its stable ABI, its dispatcher and its compiler.
TORCH_TESTS = [
    "-qm",
    "not gpu and not emulator and not exhaustive",
    "-k=not opcheck",
    *(file for family in FAMILIES for file in sorted((TESTS / family).glob("*_arguments.py"))),
    *(TESTS / f"api/test_{name}.py" for name in ("compile", "compiled_views", "refusals")),
    TESTS / "integrations/test_hooks.py",
]


@pytest.mark.parametrize("release", TORCHES)
def test_the_wheel_passes_the_tests_that_depend_on_torch(tmp_path, release):
    installed = install(release_wheel("sm90"), tmp_path, torch=release)
    installed.require_working("cuda", ["sm90"])
    output(installed.run("-m", "pytest", *TORCH_TESTS))


@pytest.mark.parametrize("release", [TORCHES[0], TORCHES[-1]])
def test_upstreams_ops_are_overridden_under_the_oldest_and_the_newest(tmp_path, release):
    installed = install(release_wheel("sm90"), tmp_path, torch=release)
    output(installed.run("-m", "pytest", TESTS / "integrations/sglang/test_upstream.py"))


def test_every_family_passes_its_tests_under_the_newest(tmp_path):
    installed = install(release_wheel("sm90"), tmp_path, torch=TORCHES[-1])
    output(installed.run("-m", "pytest", *CPU_TESTS))
