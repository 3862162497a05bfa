"""Prints the ROCm wheels' kernels under the interpreter's cycle model. These are not times."""

import argparse
import math
from functools import partial

import torch

import dsa_kernels as dk
from helpers.interpreter.comparison import compare_call
from helpers.interpreter.gpu import Gpu
from helpers.interpreter.machine import TARGETS
from helpers.wheels.installs import release_wheel

K, PAGE = 2048, 64
SHAPES = [(8, 4096), (8, 8192), (8, 32768), (8, 65536), (8, 90000), (8, 131072)]
SHAPES += [(64, 131072), (256, 131072), (1, 2**20)]


def inputs(rows, width):
    """Every row is full, starts on a 256-byte boundary, and has the same scores and pages."""
    torch.manual_seed(0)
    row = torch.randn(width + 64)[:width]
    pages = torch.randperm(width // PAGE + 1, dtype=torch.int32)
    stride = -(-width // 64) * 64
    memory = torch.zeros(rows * stride + 64)
    scores = memory[-memory.data_ptr() % 256 // 4 :][: rows * stride].view(rows, stride)[:, :width]
    return scores.copy_(row), torch.full((rows,), width, dtype=torch.int32), pages.repeat(rows, 1)


def select(scores, lengths, table):
    out = torch.full((len(scores), K), -9, dtype=torch.int32)
    dk.topk_transform_paged(scores, lengths, table, out, PAGE)
    return [out]


def describe(record):
    launch = record.launch
    return (
        f"{launch.cycles / 1000:.1f} [{math.prod(launch.grid)} x {math.prod(launch.block)}, "
        f"{launch.blocks_per_cu} a CU by {record.limit}]"
    )


def report(case, records):
    cycles = sum(record.launch.cycles for record in records)
    print(f"{case:>13}{cycles / 1000:7.1f} =", " + ".join(map(describe, records)), flush=True)


def model_topk(gpu):
    print(f"Paged fp32 top-{K} on {gpu.name}")
    for rows, width in SHAPES:
        shape = f"{rows} x {width}"
        compare_call(gpu, shape, partial(select, *inputs(rows, width)))
        report(shape, gpu.records)


MODELS = {"topk": model_topk}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--rocm-library", help="or a wheel, in place of dist/'s")
    options = parser.parse_args()
    print("Thousands of modelled cycles. A launch is:")
    print("cycles [blocks x threads, the blocks that fit a CU and what limits them]")
    for target in options.target:
        gpu = Gpu(target, options.rocm_library or release_wheel(target))
        gpu.is_timed, gpu.clock = True, 1_000_000
        for family in options.family:
            MODELS[family](gpu)


if __name__ == "__main__":
    main()
