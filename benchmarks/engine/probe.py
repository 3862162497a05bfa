"""Watches an engine from inside the process that drives its GPU. It does the same in every arm."""

import json
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

import dsa_kernels
from benchmarks.engine.audit import Audit
from dsa_kernels.integrations.hook import Hook

# The variable that names an arm's folder, and the files through which its processes talk.
FOLDER, REPORT, AUDITS, PROFILES = "DSA_BENCHMARK_ARM", "report.json", "audits", "profiles"

# Scoring and selection, the servers' and ours, and their gathers of the keys.
INDEXER_KERNELS = re.compile(
    r"dsa::(indexer|topk)::|mqa_logits|_get_k_and_s|gather_indexer_k|topKPerRow"
    r"|topk_(kernel|transform|main|persistent|small|fused)|(cooperative|persistent)_topk"
)


def randomise(model: Any) -> None:
    """The servers' own dummy weights are within 0.001, norms too, so every score would vanish."""
    for name, parameter in model.named_parameters():
        tensor = parameter.data
        if not tensor.is_floating_point() or name.endswith("_scale"):
            continue
        if tensor.ndim >= 2:
            generator = torch.Generator(tensor.device).manual_seed(zlib.crc32(name.encode()))
            deviation = 1 if "embed" in name else tensor.shape[-1] ** -0.5
            tensor.normal_(0, deviation, generator=generator)
        else:
            tensor.fill_(0 if "bias" in name else 1)


def indexer_microseconds(kernels: Iterable[tuple[int, int, str]]) -> float:
    """Of (start, end, name) in nanoseconds. A kernel that starts early, to wait for the one before
    it, counts from the end of that one."""
    total = busy_until = 0
    for start, end, name in sorted(kernels):
        if INDEXER_KERNELS.search(name):
            total += max(end - max(start, busy_until), 0)
        busy_until = max(busy_until, end)
    return total / 1000


class Probe:
    """From its making on, it sees each replay of a graph."""

    def __init__(self) -> None:
        self.folder = Path(os.environ[FOLDER])
        self.steps: list[dict[str, Any]] = []
        self.replays: list[Any] = []
        self.profiles_extends = False
        self.audit = Audit()
        graph_class: Any = torch.cuda.CUDAGraph
        hook_class: Any = Hook
        self.original_replay = graph_class.replay
        graph_class.replay = lambda graph: self.replay(graph)
        if (self.folder / AUDITS).exists():
            hook_class.__call__ = lambda *args, **kwargs: self.audit.call(*args, **kwargs)

    def replay(self, graph: Any) -> None:
        new_event: Any = torch.cuda.Event
        start, end = new_event(enable_timing=True), new_event(enable_timing=True)
        start.record()
        self.original_replay(graph)
        end.record()
        self.replays.append((start, end))

    @contextmanager
    def step(self, is_decode: bool, requests: int) -> Iterator[None]:
        """Replays count for it until the next begins, as a drafter's may come after it."""
        self.replays = []
        step = {
            "is_decode": is_decode,
            "requests": requests,
            "start_us": time.perf_counter() * 1e6,
            "replays": self.replays,
        }
        self.steps.append(step)
        if is_decode or not self.profiles_extends:
            yield
            return
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            yield
            torch.cuda.synchronize()
        step["indexer_us"] = indexer_microseconds(
            (round(event.time_range.start * 1000), round(event.time_range.end * 1000), event.name)
            for event in profile.events()
            if event.device_type.name == "CUDA" and not event.is_user_annotation
        )

    def report(self) -> None:
        """Writes what has happened since the last report."""
        torch.cuda.synchronize()
        for step in self.steps:
            step["graphs_us"] = sum(a.elapsed_time(b) for a, b in step.pop("replays")) * 1000
        calls, audit = dsa_kernels.call_counts(), self.audit.report()
        if torch.distributed.get_rank() == 0:
            report = {"steps": self.steps, "calls": calls, "audit": audit}
            (self.folder / REPORT).write_text(json.dumps(report))
        self.steps, self.profiles_extends = [], (self.folder / PROFILES).exists()
