"""A tuning constant whose new value could change a result does not compile."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from build_scripts import manifest
from sweeps import sweep

CSRC = Path(__file__).resolve().parent.parent / "csrc"
HARMFUL = [
    "topk kLoadsInFlight=16",
    "topk kLoadsInFlight=4",
    "topk kThreads=512",
    "topk kBins=128",
    "topk kMaxItems=32768",
    "topk kMaxFinalists=100",
    "topk kScoresPerBatch=4",
    "topk kSurvivorsPerBatch=2",
    "topk kMeasuredRounds=0",
    "topk kSoloLength=2100",
    "topk kSmallTeamLength=8192",
    "topk kPortableTeam=6",
    "topk kMostDealtRows=384",
    "topk kPairedSharedBytes=32768",
    "topk kSplitLength=8192",
    "topk kClusterSplitLength=16384",
    "topk kSpareBlocks=-8",
    "rotary kVectorPairs=3",
    "metadata_copy kVectorColumns=8",
    "metadata_copy kTeamThreads=96",
]


def compile_with(change, folder):
    family, name, value = re.split("[ =]", change)
    shutil.copytree(CSRC, folder, dirs_exist_ok=True)
    (folder / "targets.h").write_text(manifest.targets_header([]))
    tuning = folder / "kernels" / family / "tuning.h"
    text, count = re.subn(rf"(int {name} = ).*?;", rf"\g<1>{value};", tuning.read_text())
    assert count == 1
    tuning.write_text(text)
    flags = ["-std=c++20", "-fsyntax-only", "-DDSA_PLATFORM_HOST_RUN", "-DDSA_HOST_RUN_LANES=32"]
    source = folder / "kernels" / family / f"{family}.cu"
    command = ["c++", *flags, f"-I{folder}", "-xc++", source]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("change", sweep(HARMFUL, quick=HARMFUL[:1]))
def test_a_harmful_value(change, tmp_path):
    assert "static assertion failed" in compile_with(change, tmp_path).stderr


def test_a_harmless_value(tmp_path):
    finished = compile_with("topk kSoloLength=8192", tmp_path)
    assert finished.returncode == 0, finished.stderr
