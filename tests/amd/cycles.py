"""Prints the ROCm wheels' kernels under the interpreter's cycle model. These are not times."""

import argparse
import math
from functools import partial

import torch

import dsa_kernels as dk
from benchmarks import indexer_scoring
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
    print(f"{case:>20}{cycles / 1000:7.1f} =", " + ".join(map(describe, records)), flush=True)


def model_topk(gpu):
    print(f"Paged fp32 top-{K} on {gpu.name}")
    for rows, width in SHAPES:
        shape = f"{rows} x {width}"
        compare_call(gpu, shape, partial(select, *inputs(rows, width)))
        report(shape, gpu.records)


def scoring_inputs(requests, rows_each, keys, heads):
    """Causal rows over a small tiled cache, whose pages repeat. The model has no caches."""
    torch.manual_seed(0)
    rows, pages = requests * rows_each, 256
    q, weights = dk.quantize_indexer_queries(
        torch.randn(rows, heads, 128), torch.randn(rows, heads)
    )
    cache = torch.empty(pages, PAGE, 132, dtype=torch.uint8)
    slots = torch.arange(pages * PAGE)
    dk.store_indexer_keys(torch.randn(len(slots), 128), cache, slots, layout="tiled")
    table = torch.randint(pages, (requests, keys // PAGE), dtype=torch.int32)
    lengths = torch.arange(keys - rows_each + 1, keys + 1, dtype=torch.int32).repeat(requests)
    return q, weights, cache, table, lengths


def check_sampled_scores(scores, inputs, rows_each):
    """Only the sampled blocks have written theirs."""
    q, weights, cache, table, lengths = inputs
    rows = scores.isfinite().any(1).nonzero().flatten().tolist()
    for row in rows[0], rows[-1]:
        one, pages = slice(row, row + 1), table[row // rows_each, None]
        [exact] = dk.reference.indexer_scores(
            q[one], weights[one], cache, pages, lengths[one], layout="tiled"
        )
        is_written = scores[row].isfinite()
        torch.testing.assert_close(scores[row, is_written], exact[is_written], atol=1e-3, rtol=0)


def model_indexer(gpu):
    print(f"Scoring on {gpu.name}, with one block in every few")
    for label, (requests, rows_each, keys) in indexer_scoring.SHAPES.items():
        for heads in (64, 32):
            with gpu.cpu_backend():
                inputs = scoring_inputs(requests, rows_each, keys, heads)
            bounds = torch.arange(requests + 1) * rows_each if rows_each > 1 else None
            scores = torch.full((requests * rows_each, keys), torch.nan)
            # Every block has an equal share, so few show the whole.
            gpu.sample = gpu.target.cus // (8 if requests > 1 else 1)
            with gpu.active():
                dk.indexer_scores(*inputs, cu_seqlens_q=bounds, layout="tiled", out=scores)
            check_sampled_scores(scores, inputs, rows_each)
            report(f"{label} h{heads}", gpu.records)
    gpu.sample = 1


MODELS = {"topk": model_topk, "indexer": model_indexer}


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
