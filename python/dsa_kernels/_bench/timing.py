"""Microseconds per call."""

import itertools
import time
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

import torch

from dsa_kernels._bench.case import Call

REPLAYS = 9
# Twice the MI300X's last-level cache, and ten times the H100's.
EVICTING_BYTES = 512 * 2**20
# Too few to fill the launch queue, which would make the host wait for the GPU.
EAGER_CALLS = 50
# A CPU sample lasts at least the first; sampling stops early, at three samples, after the second.
CPU_SAMPLE_SECONDS = 0.002
CPU_CASE_SECONDS = 1.0


def capture(calls: Iterable[Call]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return graph


def replay_time(graph: torch.cuda.CUDAGraph, before_each: Call = lambda: None) -> float:
    new_event: Any = torch.cuda.Event
    spans = [[new_event(enable_timing=True) for _ in range(2)] for _ in range(REPLAYS)]
    graph.replay()
    for start, end in spans:
        before_each()
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    milliseconds: list[float] = [start.elapsed_time(end) for start, end in spans]
    return median(milliseconds) * 1000


def loop_time(calls: Sequence[Call], count: int, cold: bool) -> float:
    """Replays a graph of `count` calls, taken from `calls` in rotation."""
    graph = capture(itertools.islice(itertools.cycle(calls), count))
    if not cold:
        return replay_time(graph) / count
    # Reading leaves no dirty lines for the timed calls to write back.
    return replay_time(graph, torch.zeros(EVICTING_BYTES // 4, device="cuda").sum) / count


def _seconds(calls: Sequence[Call]) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - start


def host_time(call: Call) -> float:
    """What an eager GPU call costs the calling thread."""
    samples = []
    for _ in range(REPLAYS):
        samples.append(_seconds([call] * EAGER_CALLS))
        torch.cuda.synchronize()
    return median(samples) * 1e6 / EAGER_CALLS


def cpu_time(calls: Sequence[Call]) -> float:
    batch = list(calls) * (1 + int(CPU_SAMPLE_SECONDS / _seconds(calls)))
    samples: list[float] = []
    while len(samples) < 3 or (len(samples) < REPLAYS and sum(samples) < CPU_CASE_SECONDS):
        samples.append(_seconds(batch))
    return median(samples) * 1e6 / len(batch)
