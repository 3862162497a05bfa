"""The 64-lane host run catches the commonest mistake in a port to AMD."""

import re
import shutil
import sys

from installs import ROOT, output, run

TEST = "tests/test_topk_selection.py"


def test_a_32_bit_ballot_fails_the_64_lane_host_run_alone(tmp_path):
    for folder in ("build_scripts", "csrc", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("CMakeLists.txt", "pyproject.toml"):
        shutil.copy(ROOT / file, tmp_path)
    intrinsics = tmp_path / "csrc/platform/host/intrinsics.h"
    planted, count = re.subn("return mask;", "return mask & 0xffffffff;", intrinsics.read_text())
    assert count == 1
    intrinsics.write_text(planted)

    def run_tests(backend):
        return run(sys.executable, "-m", "pytest", "-xq", "-k", backend, TEST, cwd=tmp_path)

    output(run_tests("host32"))
    # A wrong lane mask gives wrong indices, or takes the process down with a wild store.
    broken = run_tests("host64")
    assert "1 failed" in broken.stdout or broken.returncode < 0
