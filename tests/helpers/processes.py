"""Runs Python in a process of its own, for what can happen only once in one."""

import os
import subprocess
import sys
from pathlib import Path

FAKES = Path(__file__).parent / "fakes"


def run_python(*arguments, path=(), **variables):
    """Returns the finished process, which must succeed. `path` goes ahead of PYTHONPATH."""
    folders = [*map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(folders), **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process
