"""The 64-lane emulator catches the commonest mistake in a port to AMD."""

import sys

from helpers.wheels.installs import IN_A_COPY, copy_sources, output, run

TEST = "tests/topk/test_topk_selection.py"


def test_a_32_bit_lane_mask_fails_the_64_lane_emulator_alone(tmp_path):
    copy_sources(tmp_path)
    # What hipify leaves of CUDA's "all lanes": only the low 32 take part in a collective.
    fibres = tmp_path / "csrc/platform/emulator/fibres.cc"
    offer = "offers[current->lane] = value;"
    masked = "offers[current->lane] = (0xffffffffull >> current->lane & 1) ? value : 0;"
    assert fibres.read_text().count(offer) == 1
    fibres.write_text(fibres.read_text().replace(offer, masked))

    def run_tests(backend):
        command = [sys.executable, "-m", "pytest", "-xq", "-k", backend, TEST]
        return run(*command, cwd=tmp_path, **IN_A_COPY)

    output(run_tests("emulator32"))
    # A wrong lane mask gives wrong indices, or takes the process down with a wild store.
    broken = run_tests("emulator64")
    assert "1 failed" in broken.stdout or broken.returncode < 0
