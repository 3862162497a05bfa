"""Launches the kernels a million times under contention, and checks every result on the GPU.

Two streams of eager calls and two graphs run at once, beside a stream that keeps the
multiprocessors busy. Scores and lengths change between passes. It fails on a wrong byte, a hang or
growth in memory.
"""

import argparse
import bisect
import faulthandler
import functools
import itertools
import random
import resource
import sys
import time
from collections import deque

import torch

from helpers.backends import TOPK_BACKENDS
from helpers.indexer_batches import has_sm90
from helpers.topk_checks import K
from helpers.topk_scores import DISTRIBUTIONS, DTYPES
from helpers.trials import TOPK_FORMS, as_bytes, copy_trial, indexer_trial, rotary_trial, topk_trial

JOBS_PER_PASS = 96
VARIANTS = 3  # Of the contents of a pass.
GRAPH_PASSES_PER_ROUND = 8  # To one eager pass, which Python makes that much slower to queue.
HANG_SECONDS = 60
MEMORY_NOISE_BYTES = 32 * 2**20


def log_uniform(low, high):
    return round(low * (high / low) ** random.random())


def random_topk(device):
    form, dtype = random.choice(TOPK_FORMS), random.choice([torch.float32, *DTYPES])
    k = random.choice([K, K, 1024, 512, random.randint(1, K)])
    rows = log_uniform(1, 300)
    most_scores = 2**24 if random.random() < 0.1 else 2**21
    width = log_uniform(4096, min(most_scores // rows, 2**20))
    if random.random() < 0.05:  # A batch whose launches run side by side.
        rows, width = random.randint(133, 300), random.randint(33_000, 50_000)

    def window():
        start = random.choice([0, random.randrange(64)])
        longest = width - start
        length = random.choice([longest, random.randint(1, longest), log_uniform(512, longest)])
        return random.choice(list(DISTRIBUTIONS)), length, start

    def variant():
        windows = [window() for _ in range(min(rows, 4))]
        picks = random.choices(range(len(windows)), k=rows)
        return topk_trial(device, form, dtype, k, width, windows, picks)

    return variant


def random_indexer(device):
    counts = random.choices([1, 1, 2, 3, 4, 6, 8, 19], k=log_uniform(1, 4))
    requests = [(rows, log_uniform(64, 2**15)) for rows in counts]
    k = random.choice([K, 512, random.randint(1, K)])
    options = random.random() < 0.3, random.choice([0, 0, 16])
    return functools.partial(indexer_trial, device, requests, random.choice([32, 64]), k, *options)


def random_copy(device):
    shape = log_uniform(1, 32), log_uniform(16, 4096) * random.choice([1, 4])
    return functools.partial(
        copy_trial, device, *shape, random.randint(1, 4), random.random() < 0.5
    )


def random_rotary(device):
    shape = log_uniform(1, 128), log_uniform(1, 32), random.choice([64, 128])
    options = random.choice([0, 1, 128]), random.random() < 0.5, random.random() < 0.5
    return functools.partial(rotary_trial, device, random.choice(DTYPES), *shape, *options)


class Pass:
    """Trials whose tensors share an arena, so that one copy resets them and one comparison checks
    them, with their inputs and the gaps between."""

    def __init__(self, device, count):
        shares = {random_topk: 6, random_copy: 1, random_rotary: 1}
        shares[random_indexer] = 2 if device == "cpu" or has_sm90() else 0
        families = random.choices([*shares], shares.values(), k=count)
        makers = [family(device) for family in families]
        variants = [[make() for make in makers] for _ in range(VARIANTS)]
        self.names = [[trial.name for trial in trials] for trials in variants]
        self.states = [
            (
                self.pack(tensor for trial in trials for tensor in trial.before),
                self.pack(tensor for trial in trials for tensor in trial.after),
            )
            for trials in variants
        ]
        self.arena = torch.empty_like(self.states[0][0])
        self.wrong = torch.zeros(VARIANTS, len(self.arena), dtype=torch.bool, device=device)
        self.variants = itertools.cycle(range(VARIANTS))

        self.launches, self.first_bytes, offset = [], [], 0
        for trial in variants[0]:
            self.first_bytes.append(offset)
            views = []
            for tensor in trial.before:
                memory = as_bytes(self.arena)[offset : offset + tensor.nbytes]
                views.append(memory.view(tensor.dtype).view(tensor.shape))
                offset += tensor.nbytes + self.gap_after(tensor)
            self.launches.append(functools.partial(trial.launch, *views))

    @staticmethod
    def gap_after(tensor):
        return 256 + -tensor.nbytes % 256

    def pack(self, tensors):
        tensors = list(tensors)
        filler = tensors[0].new_full((512,), 0x7F, dtype=torch.uint8)
        parts = [(as_bytes(tensor), filler[: self.gap_after(tensor)]) for tensor in tensors]
        return torch.cat(list(itertools.chain(*parts))).view(torch.int64)

    def launch_all(self):
        for launch in self.launches:
            launch()

    def run_checked(self, launch_all):
        variant = next(self.variants)
        before, after = self.states[variant]
        self.arena.copy_(before)
        launch_all()
        self.wrong[variant].logical_or_(self.arena != after)

    def wrong_trials(self):
        if not self.wrong.any():
            return []
        return sorted(
            {
                self.names[variant][bisect.bisect(self.first_bytes, 8 * word) - 1]
                for variant, word in self.wrong.nonzero().tolist()
            }
        )


def capture(work, stream):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        work()  # A first call loads code and sets attributes.
        graph.capture_begin()
        work()
        graph.capture_end()
    return graph


class Hog:
    """Keeps a stream of matrix products queued. Each fills the GPU, shared memory included."""

    def __init__(self):
        self.stream, self.queued = torch.cuda.Stream(), deque()
        self.factor = torch.randn(2048, 1024, device="cuda", dtype=torch.bfloat16)
        self.product = self.factor.new_empty(2048, 2048)
        torch.cuda.synchronize()
        self.graph = capture(self.multiply, self.stream)

    def multiply(self):
        for _ in range(200):
            torch.mm(self.factor, self.factor.T, out=self.product)

    def top_up(self):
        if len(self.queued) == 3:
            self.queued.popleft().synchronize()
        with torch.cuda.stream(self.stream):
            self.graph.replay()
        self.queued.append(self.stream.record_event())


def memory_in_use():
    free, total = torch.cuda.mem_get_info()
    return {
        "torch's tensors": torch.cuda.memory_allocated(),
        "the GPU": total - free,
        "the host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


def soak(passes, streams, hog, least_launches):
    """The first two passes replay as graphs. Returns the number of checked launches."""
    for each in passes:
        random.shuffle(each.launches)
    graphs = [capture(passes[i].launch_all, streams[i]) for i in (0, 1)]
    turns = [(i, graphs[i].replay) for i in (0, 1)] * GRAPH_PASSES_PER_ROUND
    turns += [(i, passes[i].launch_all) for i in (2, 3)]
    rounds = max(-(-least_launches // (len(turns) * JOBS_PER_PASS)), 2 * VARIANTS)

    for round_index in range(rounds):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        hog.top_up()
        for i, launch_all in turns:
            with torch.cuda.stream(streams[i]):
                passes[i].run_checked(launch_all)
        while not all(stream.query() for stream in streams):
            hog.top_up()
        if wrong := [name for each in passes for name in each.wrong_trials()]:
            sys.exit("\n  ".join([f"Wrong results in round {round_index}:", *wrong]))
        if round_index == VARIANTS - 1:
            settled = memory_in_use()

    for place, size in memory_in_use().items():
        if size - settled[place] > (0 if place == "torch's tensors" else MEMORY_NOISE_BYTES):
            sys.exit(f"Memory grew by {size - settled[place]:,} bytes in {place}")
    torch.cuda.synchronize()
    return rounds * len(turns) * JOBS_PER_PASS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="chooses the shapes and the contents")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("The soak needs a GPU.")
    random.seed(options.seed)
    torch.manual_seed(options.seed)

    started, total = time.monotonic(), 0

    def report(message):
        print(f"{time.monotonic() - started:5.1f} s  {message}", flush=True)

    passes = [Pass("cuda", JOBS_PER_PASS) for _ in range(4)]
    for each in passes:
        each.arena.copy_(each.states[0][0])
    streams, hog = [torch.cuda.Stream() for _ in passes], Hog()
    report(f"{len(passes) * JOBS_PER_PASS} shapes ready on {torch.cuda.get_device_name()}")
    backends = [backend for backend in TOPK_BACKENDS if backend.device == "cuda"]
    for backend in backends:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        with backend.active():
            launches = soak(passes, streams, hog, -(-options.launches // len(backends)))
        total += launches
        report(f"{backend.name}: {launches:,} launches")
    faulthandler.cancel_dump_traceback_later()
    report(f"{total:,} launches: no wrong byte, no hang, no growth in memory")


if __name__ == "__main__":
    main()
