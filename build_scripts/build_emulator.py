"""Builds the emulator: the device source compiled as plain C++, once for each warp width.

python -m build_scripts.build_emulator
"""

import subprocess
from pathlib import Path

from build_scripts import driver

ROOT = Path(__file__).resolve().parent.parent


def build() -> Path:
    """Returns the folder that holds `libemulator_32.so` and `libemulator_64.so`."""
    folder = ROOT / "build" / ("emulator_sanitized" if driver.SANITIZE else "emulator")
    configure = ["cmake", "-GNinja", "-S", str(ROOT), "-B", str(folder)]
    subprocess.run([*configure, *driver.cmake_arguments("emulator")], check=True)
    subprocess.run(["cmake", "--build", str(folder)], check=True)
    return folder


if __name__ == "__main__":
    build()
