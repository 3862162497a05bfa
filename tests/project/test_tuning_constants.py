"""A tuning constant whose new value could change a result does not compile."""

import re
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT
from helpers.sweeps import sweep

CSRC = ROOT / "csrc"
HARMFUL = [
    "select/constants.h kLoadsInFlight=16",
    "select/constants.h kLoadsInFlight=4",
    "select/constants.h kWarps=16",
    "select/constants.h kBins=128",
    "select/constants.h kMaxCandidates=32768",
    "select/constants.h kMaxBoundaryCandidates=100",
    "select/tuning.h scores_per_batch=4",
    "select/tuning.h buffered_per_batch=2",
    "select/tuning.h measured_rounds=0",
    "kernels/topk/tuning.h single_block_length=2100",
    "kernels/topk/tuning.h eight_block_length=8192",
    "kernels/topk/tuning.h portable_cluster=6",
    "kernels/topk/tuning.h rows_per_schedule=384",
    "kernels/topk/tuning.h paired_shared_bytes=32768",
    "kernels/topk/tuning.h split_length=8192",
    "kernels/topk/tuning.h most_split_rows=1000",
    "kernels/topk/tuning.h full_batch_split_length=65536",
    "kernels/topk/tuning.h straggler_blocks=0",
    "kernels/topk/tuning.h straggler_length=40000",
    "kernels/rotary/tuning.h kVectorPairs=3",
    "kernels/metadata_copy/tuning.h kVectorColumns=8",
    "kernels/metadata_copy/tuning.h kPieceThreads=96",
]


def compile_with(change, folder):
    path, name, value = re.split("[ =]", change)
    shutil.copytree(CSRC, folder, dirs_exist_ok=True)
    generate = [sys.executable, "-m", "build_scripts.generate", folder, "emulator"]
    subprocess.run(generate, cwd=CSRC.parent, check=True)
    header = folder / path
    text, count = re.subn(rf"((?:int |\.){name} = )[^,;]*", rf"\g<1>{value}", header.read_text())
    assert count >= 1
    header.write_text(text)
    family = "topk" if path.startswith("select/") else header.parent.name
    flags = ["-std=c++20", "-fsyntax-only", "-DDSA_PLATFORM_EMULATOR", "-DDSA_EMULATOR_LANES=32"]
    source = folder / "kernels" / family / f"{family}.cu"
    command = ["c++", *flags, f"-I{folder}", "-xc++", source]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("change", sweep(HARMFUL, quick=HARMFUL[:1]))
def test_a_harmful_value(change, tmp_path):
    assert "static assertion failed" in compile_with(change, tmp_path).stderr


def test_a_harmless_value(tmp_path):
    finished = compile_with("kernels/topk/tuning.h single_block_length=8192", tmp_path)
    assert finished.returncode == 0, finished.stderr
