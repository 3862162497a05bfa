"""Runs every family's samples under compute-sanitizer's four tools, side by side.

Inputs and answers are made on the CPU and only copied, so the tools see no kernel but ours. With
torch's caching allocator off, each tensor is an allocation of exactly its own size.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch

import dsa_kernels
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import Trial
from dsa_kernels._runtime import faults
from helpers.backends import TOPK_BACKENDS

TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
OUR_KERNELS = "kns=N3dsa"  # The mangled namespace.
FIRST_PORT = 49152  # The tool's default, for talking to its own child. Each run gets its own range.


def samples_of(family):
    """Every kind of launch, and the small calls again with wrong values."""
    samples = FAMILIES[family].samples
    return [*samples.launches, *(replace(each, is_wild=True) for each in samples.quick)]


def run_family(family):
    gpus = [backend for backend in TOPK_BACKENDS if backend.device == "cuda"]
    for sample in samples_of(family):
        trial = Trial(sample)
        for backend in gpus if FAMILIES[family].samples.follows_device_limits else gpus[:1]:
            with backend.active(), faults.mode("count" if sample.is_wild else "raise"):
                trial.run("cuda")


def run_control():
    """Scores one element longer than their allocation. Tools that miss this are not watching."""
    scores = torch.zeros(1, 4096).cuda()
    scores.untyped_storage().resize_(scores.nbytes - 4)
    dsa_kernels.topk(scores, 2048).cpu()


def run_tool(index, tool, part):
    """Reports one run, and returns whether it went as it should."""
    command = ["compute-sanitizer", "--tool", tool, "--kernel-name", OUR_KERNELS]
    command += ["--error-exitcode", "1", "--print-limit", "5", "--show-backtrace", "device"]
    command += ["--port", str(FIRST_PORT + 16 * index)]
    if tool == "memcheck":  # torch and our launcher handle the runtime's errors themselves.
        command += ["--padding", "256", "--report-api-errors", "no"]
    command += [sys.executable, __file__, "--inside", part]
    started = time.monotonic()
    result = subprocess.run(
        command,
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "2"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if part == "control":
        title, passed = "a planted overrun", "Invalid __global__ read" in result.stdout
        verdict = "found" if passed else "MISSED"
    else:
        title, passed = f"{tool}, {part}", result.returncode == 0
        verdict = "clean" if passed else "FAILED"
    details = "" if passed else f"\n{result.stdout}"
    print(f"{title}: {verdict} ({time.monotonic() - started:.0f} s){details}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument(
        "--families", nargs="+", choices=FAMILIES, help="default: all that the GPU runs"
    )
    parser.add_argument("--inside", choices=[*FAMILIES, "control"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        run_control() if options.inside == "control" else run_family(options.inside)
        return
    if not (torch.version.cuda and torch.cuda.is_available() and shutil.which("compute-sanitizer")):
        sys.exit("This needs an NVIDIA GPU, and the CUDA toolkit's compute-sanitizer on PATH.")
    families = options.families or [
        name for name in FAMILIES if not dsa_kernels.why_unsupported(name, "cuda")
    ]
    runs = [*itertools.product(options.tools, families), ("memcheck", "control")]
    with ThreadPoolExecutor(len(runs)) as pool:
        passed = list(pool.map(lambda index: run_tool(index, *runs[index]), range(len(runs))))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
