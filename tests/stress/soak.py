"""Launches the kernels a million times under contention, and checks every result on the GPU.

Two streams of eager calls and two graphs run at once, beside a stream that keeps the
multiprocessors busy. Scores and lengths change between passes. It fails on a wrong byte, a hang or
growth in memory.
"""

import argparse
import faulthandler
import functools
import itertools
import random
import resource
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import torch

import dsa_kernels
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.sample import Trial
from dsa_kernels._runtime import faults
from helpers.backends import TOPK_BACKENDS

JOBS_PER_PASS = 96
VARIANTS = 3  # Of the contents of a pass.
GRAPH_PASSES_PER_ROUND = 8  # To one eager pass, which Python makes that much slower to queue.
# Each family's share of a pass, where it is not 1. These have blocks that wait for each other.
SHARES = {"topk": 6, "indexer": 2}
PREPARING_THREADS = 8
HANG_SECONDS = 60
MEMORY_NOISE_BYTES = 32 * 2**20


def as_bytes(tensor):
    return tensor.flatten().view(torch.uint8)


def states_of(device, sample, seed):
    """A call's tensors before it and after it. Every later call must repeat this one's bits."""
    trial = Trial(sample, seed)
    return trial.on(device), trial.run(device)


class Pass:
    """Trials whose tensors share an arena, so that one copy resets them and one comparison checks
    them, with their inputs and the gaps between."""

    def __init__(self, device, count):
        names = [name for name in FAMILIES if not dsa_kernels.why_unsupported(name, device)]
        families = random.choices(names, [SHARES.get(name, 1) for name in names], k=count)
        self.samples = [FAMILIES[name].samples.draw(random) for name in families]
        self.seeds = [[random.getrandbits(32) for _ in self.samples] for _ in range(VARIANTS)]
        self.states = []
        for seeds in self.seeds:
            with ThreadPoolExecutor(PREPARING_THREADS) as pool:
                states = [*pool.map(functools.partial(states_of, device), self.samples, seeds)]
            befores, afters = zip(*states, strict=True)
            self.states.append((self.pack(befores), self.pack(afters)))
        self.arena = torch.empty_like(self.states[0][0])
        self.wrong = torch.zeros(len(self.arena), dtype=torch.bool, device=device)
        self.variants = itertools.cycle(self.states)

        self.launches, self.first_bytes, offset = [], [], 0
        for sample, tensors in zip(self.samples, befores, strict=True):
            self.first_bytes.append(offset)
            views = {}
            for name, tensor in tensors.items():
                memory = as_bytes(self.arena)[offset : offset + tensor.nbytes]
                views[name] = memory.view(tensor.dtype).view(tensor.shape)
                offset += tensor.nbytes + self.gap_after(tensor)
            self.launches.append(functools.partial(sample.call, views))

    @staticmethod
    def gap_after(tensor):
        return 256 + -tensor.nbytes % 256

    def pack(self, calls):
        tensors = [tensor for call in calls for tensor in call.values()]
        filler = tensors[0].new_full((512,), 0x7F, dtype=torch.uint8)
        parts = [(as_bytes(tensor), filler[: self.gap_after(tensor)]) for tensor in tensors]
        return torch.cat(list(itertools.chain(*parts))).view(torch.int64)

    def launch_all(self):
        for launch in self.launches:
            launch()

    def run_checked(self, launch_all):
        before, after = next(self.variants)
        self.arena.copy_(before)
        launch_all()
        self.wrong.logical_or_(self.arena != after)

    def trials_at(self, is_marked):
        """The numbers of the trials that own the marked words of the arena."""
        firsts = self.arena.new_tensor(self.first_bytes) // 8
        owners = torch.searchsorted(firsts, is_marked.nonzero().flatten(), right=True) - 1
        return owners.unique().tolist()

    def wrong_trials(self):
        if not self.wrong.any():
            return []
        return [str(self.samples[index]) for index in self.trials_at(self.wrong)]

    def follow_backend(self):
        """A lesser GPU's kernel may round otherwise. The family's comparison judges its bits."""
        for seeds, (before, after) in zip(self.seeds, self.states, strict=True):
            self.arena.copy_(before)
            self.launch_all()
            for index in self.trials_at(self.arena != after):
                words = self.pack([Trial(self.samples[index], seeds[index]).run(after.device)])
                after[self.first_bytes[index] // 8 :][: len(words)] = words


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


@faults.mode("count")  # Some samples are wild.
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="chooses the shapes and the contents")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("The soak needs a GPU.")
    random.seed(options.seed)
    torch.set_num_threads(1)  # The trials are prepared side by side.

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
        with backend.active():
            for each in passes:
                faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
                each.follow_backend()
            torch.cuda.synchronize()
            launches = soak(passes, streams, hog, -(-options.launches // len(backends)))
        total += launches
        report(f"{backend.name}: {launches:,} launches")
    faulthandler.cancel_dump_traceback_later()
    report(f"{total:,} launches: no wrong byte, no hang, no growth in memory")


if __name__ == "__main__":
    main()
