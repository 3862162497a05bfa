"""Times a call as a server makes it: once, between the other kernels of a model's layer.

Those kernels evict the call's machine code and its tables, and leave its input freshly written.
"""

import functools
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from dsa_kernels._bench.case import Call
from dsa_kernels._bench.timing import capture, replay_time

LAYERS = 10  # In one graph.
DIFFERENCES = 3
WEIGHT_BYTES = 128 * 2**20

# 256 KiB of straight-line code. The store never happens, but the compiler cannot know that.
_FILL_INSTRUCTION_CACHES = """
extern "C" __global__ void fill_instruction_caches(float* numbers) {
  float x = numbers[0], y = numbers[1];
#pragma unroll
  for (int step = 0; step < 8192; ++step) {
    x = fmaf(x, y, step + 0.5f);
    y = fmaf(y, x, step + 0.25f);
  }
  if (x == -1.0f) numbers[2] = y;
}
"""


@functools.cache
def _other_kernels() -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Those before the call's producer, and the one after the call."""
    compile_kernel: Any = torch.cuda._compile_kernel
    fill = compile_kernel(_FILL_INSTRUCTION_CACHES, "fill_instruction_caches")
    multiprocessors = torch.cuda.get_device_properties().multi_processor_count
    numbers, small = torch.zeros(2, 1024, device="cuda")
    weights = torch.zeros(WEIGHT_BYTES // 4, device="cuda")

    def before() -> None:
        fill(grid=(multiprocessors, 1, 1), block=(32, 1, 1), args=[numbers])
        weights.sum()

    return before, small.neg_


def layer_time(call: Call, produce: Call) -> float:
    """What `call` adds to a layer in which `produce` writes its input."""
    before, after = _other_kernels()
    for step in (before, produce, after):
        step()  # Loads each kernel, which cannot happen during a capture.
    with_call = capture([before, produce, call, after] * LAYERS)
    without = capture([before, produce, after] * LAYERS)
    differences = (replay_time(with_call) - replay_time(without) for _ in range(DIFFERENCES))
    return median(differences) / LAYERS
