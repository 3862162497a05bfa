"""`make test-asan` can fail: it runs instrumented code, on memory that the sanitizer watches."""

import os
import subprocess
import sys

import pytest

from helpers import ROOT

OVERRUN = """
import sys, torch, dsa_kernels
from helpers.backends import BACKENDS

[backend] = (each for each in BACKENDS if each.name == sys.argv[1])
scores = torch.randn(1, 5000)
scores.untyped_storage().resize_(4996 * scores.element_size())
with backend.active():
    dsa_kernels.topk(scores, 8)
"""


@pytest.mark.skipif("DSA_KERNELS_SANITIZE" not in os.environ, reason="runs in make test-asan")
@pytest.mark.parametrize("name", ["cpu", "emulator64"])
def test_a_read_past_a_tensor_is_reported(name):
    search_path = os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT / "tests"), str(ROOT)])
    finished = subprocess.run(
        [sys.executable, "-c", OVERRUN, name],
        env=os.environ | {"PYTHONPATH": search_path},
        text=True,
        capture_output=True,
    )
    assert finished.returncode != 0
    assert "ERROR: AddressSanitizer" in finished.stderr
    assert ("csrc/kernels/topk/" if name == "cpu" else "csrc/select/") in finished.stderr
