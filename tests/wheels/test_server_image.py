"""The README's install works on a machine like SGLang's images.

Those are Ubuntu 24.04, with GCC 13 and glibc 2.39. Python is a virtual environment. Its torch is
pinned for pip, and some of the packages that this torch asks for have been replaced.
"""

import os
import re
import sys

from helpers import ROOT
from helpers.wheels.installs import (
    copy_sources,
    output,
    run,
    search_path,
    torch_folder,
)

TORCH = "2.11.0"
TARGET = "sm100"  # For the README's sm90, which the release wheel has already compiled.
GCC_13 = ROOT / "build/gcc-13"
TORCH_IMPORTS = ["filelock", "fsspec", "jinja2", "networkx", "numpy", "sympy", "typing-extensions"]


def make_image(folder):
    """Returns the variables of a shell in it."""
    output(run(sys.executable, "-m", "venv", folder))
    output(run(folder / "bin/pip", "install", *TORCH_IMPORTS))
    [packages] = folder.glob("lib/python*/site-packages")
    for entry in torch_folder(TORCH).iterdir():
        (packages / entry.name).symlink_to(entry)
    (folder / "constraints.txt").write_text(f"torch=={TORCH}")
    _, system_path = os.environ["PATH"].split(os.pathsep, 1)  # Without the Makefile's own tools.
    return {
        "PATH": search_path(folder / "bin", system_path),
        "PIP_CONSTRAINT": folder / "constraints.txt",
        "CXX": GCC_13 / "bin/x86_64-conda-linux-gnu-g++",
        "LD_PRELOAD": GCC_13 / "lib/libstdc++.so.6",
        "MAKEFLAGS": "",
    }


def test_the_readmes_commands_give_a_wheel_for_that_machine(tmp_path):
    checkout = tmp_path / "checkout"
    copy_sources(checkout)
    image = make_image(tmp_path / "image")
    commands = re.search(r"```sh\n(make wheels .*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert "python -m dsa_kernels check" in commands  # So every family meets its reference.
    printed = output(run("bash", "-ec", commands.replace("sm90", TARGET), cwd=checkout, **image))

    # GCC 13's headers bind symbols that manylinux_2_34 does not allow.
    [wheel] = (checkout / "dist").iterdir()
    assert re.fullmatch(rf".*\+{TARGET}\..*-py3-none-linux_x86_64\.whl", wheel.name)
    assert "is for machines like this one" in printed
    fetched = [path.name for path in checkout.glob(".venv/lib/*/site-packages/*.dist-info")]
    assert fetched and not [name for name in fetched if re.match("torch|triton|nvidia_cub", name)]
