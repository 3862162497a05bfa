"""Runs every kernel and strategy under compute-sanitizer's four tools, side by side.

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

import torch

import dsa_kernels
from helpers.backends import TOPK_BACKENDS
from helpers.indexer_batches import has_sm90
from helpers.topk_checks import K
from helpers.topk_scores import DTYPES
from helpers.trials import TOPK_FORMS, as_bytes, copy_trial, indexer_trial, rotary_trial, topk_trial

TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
OUR_KERNELS = "kns=N3dsa"  # The mangled namespace.
FIRST_PORT = 49152  # The tool's default, for talking to its own child. Each run gets its own range.

# Rows and width choose the launch. Widths are odd, so rows are unaligned and end inside a vector.
TOPK_SHAPES = [(1, 300001), (3, 131071), (8, 70001), (16, 131071), (32, 70001), (64, 70001)]
TOPK_SHAPES += [(128, 40001), (250, 40001), (300, 40001), (5, 8191), (300, 8191), (1, 1600001)]
TOPK_SHAPES += [(300, 16001), (300, 270001), (1024, 20001), (520, 70001)]
# These overflow the candidates, crowd the threshold's bin, or fall outside the sampled range.
HARD_ROWS = ["ties", "sample_lowest", "equal", "outliers_on_a_cluster", "all_nan"]
HARD_ROWS += ["winners_in_one_slice", "k+1_inf", "ladder"]


def topk_trials():
    """A few rows of each call do the work, and the rest are short: racecheck is slow."""
    forms, hard = itertools.cycle(TOPK_FORMS), itertools.cycle(HARD_ROWS)
    for index, (rows, width) in enumerate(TOPK_SHAPES):
        for dtype, k in [(torch.float32, K), (DTYPES[1 + index % 2], 511)]:
            # The first and last rows are full, so they touch both ends of the allocation.
            windows = [("sample_highest", width, 0), (next(hard), width - 3, 3)]
            windows += [(next(hard), 5001, 1), ("normal", width // 2, 2), ("normal", 7, 0)]
            picks = [0, *[2, 3, *[4] * rows][: rows - 2], 1] if rows > 1 else [int(k != K)]
            yield topk_trial("cpu", next(forms), dtype, k, width, windows, picks)


def indexer_trials():
    """Every shape of tile, and then enough steps for each block to go round its ring."""
    shapes = [(rows, 200 + 64 * rows) for rows in (1, 2, 3, 4, 0, 6, 7, 21)]
    for heads, is_decode in itertools.product((32, 64), (False, True)):
        yield indexer_trial("cpu", shapes, heads, 64, is_decode, forced=3 * is_decode)
    for heads in (32, 64):  # Even tiles, which each warp schedules for itself.
        yield indexer_trial("cpu", [(5, 300)] * 40, heads, 64, is_decode=False)
        yield indexer_trial("cpu", [(19, 900)], heads, 64, is_decode=False)
    yield indexer_trial("cpu", [(70, 16_000)], 64, K, is_decode=False, forced=5)
    yield indexer_trial("cpu", [(9, 16_000)], 32, K, is_decode=True)
    for short_requests in (8, 40):  # The selection is scheduled, and then has stragglers.
        shapes = [(4, 33_000)] + [(4, 100)] * short_requests
        yield indexer_trial("cpu", shapes, 32, 64, is_decode=short_requests == 8)


def other_trials():
    for destinations, columns in itertools.product(range(1, 6), (1028, 1027)):
        yield copy_trial("cpu", 3, columns, destinations, live_only=destinations % 2 == 0)
    yield copy_trial("cpu", 16, 131072, 1, live_only=False)
    for dtype, skipped, *options in itertools.product(DTYPES, (0, 1), *[(False, True)] * 2):
        yield rotary_trial("cpu", dtype, 5, 3, 64, skipped, *options)
    yield rotary_trial("cpu", torch.bfloat16, 1024, 33, 128, 0, is_neox=True, stores=True)


def check(trial, device):
    tensors = [tensor.to(device, copy=True) for tensor in trial.before]
    trial.launch(*tensors)
    for tensor, expected in zip(tensors, trial.after, strict=True):
        assert torch.equal(as_bytes(tensor.cpu()), as_bytes(expected)), f"wrong: {trial.name}"


def run_indexer_trials():
    torch.manual_seed(0)
    for trial in indexer_trials():
        check(trial, "cuda")


def run_trials():
    torch.manual_seed(0)
    for trial in other_trials():
        check(trial, "cuda")
    trials = list(topk_trials())
    for backend in TOPK_BACKENDS:
        if backend.device == "cuda":
            with backend.active():
                for trial in trials:
                    check(trial, "cuda")


def run_control():
    """Scores one element longer than their allocation. Tools that miss this are not watching."""
    scores = torch.zeros(1, 4096).cuda()
    scores.untyped_storage().resize_(scores.nbytes - 4)
    dsa_kernels.topk(scores, K).cpu()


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
    parts = {"portable": run_trials, "indexer": run_indexer_trials, "control": run_control}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument(
        "--kernels",
        nargs="+",
        choices=["portable", "indexer"],
        help="default: all that the GPU runs",
    )
    parser.add_argument("--inside", choices=parts, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        parts[options.inside]()
        return
    if not (torch.version.cuda and torch.cuda.is_available() and shutil.which("compute-sanitizer")):
        sys.exit("This needs an NVIDIA GPU, and the CUDA toolkit's compute-sanitizer on PATH.")
    kernels = options.kernels or ["portable", *["indexer"] * has_sm90()]
    runs = [*itertools.product(options.tools, kernels), ("memcheck", "control")]
    with ThreadPoolExecutor(len(runs)) as pool:
        passed = list(pool.map(lambda index: run_tool(index, *runs[index]), range(len(runs))))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
