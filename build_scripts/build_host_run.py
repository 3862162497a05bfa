"""Builds the host run: the device source compiled as plain C++, once for each warp width.

python -m build_scripts.build_host_run
"""

import subprocess
from pathlib import Path

from build_scripts import driver

ROOT = Path(__file__).resolve().parent.parent


def build() -> Path:
    """Returns the folder that holds `libhost_run_32.so` and `libhost_run_64.so`."""
    folder = ROOT / "build" / ("host_run_sanitized" if driver.SANITIZE else "host_run")
    configure = ["cmake", "-GNinja", "-S", str(ROOT), "-B", str(folder)]
    subprocess.run([*configure, *driver.cmake_arguments("host_run")], check=True)
    subprocess.run(["cmake", "--build", str(folder)], check=True)
    return folder


if __name__ == "__main__":
    build()
