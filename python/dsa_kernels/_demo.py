"""One decode step through the paged top-k, checked and timed."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from dsa_kernels import reference
from dsa_kernels._native import library
from dsa_kernels._topk import topk_transform_paged

PAGE_SIZE = 64


def indexer_like_scores(rows: int = 64, length: int = 131_072, recent: int = 8192) -> Tensor:
    """Noise around a negative mean, with the first tokens and the most recent ones favoured."""
    scores = torch.randn(rows, length, generator=torch.Generator().manual_seed(0)) - 3
    scores[:, -recent:] += torch.linspace(0, 3.5, recent)
    scores[:, :4] += 6
    return scores


def _best_device() -> tuple[str, str]:
    """The device, and how to describe it."""
    has_gpu = torch.cuda.is_available()
    if has_gpu and library.platform != "cpu":
        return "cuda", f"{library.platform}, {torch.cuda.get_device_name()}"
    unused = "; this build has no code for the GPU" if has_gpu else ""
    return "cpu", f"cpu, {torch.get_num_threads()} thread(s){unused}"


def _microseconds(call: Callable[[], object], device: str) -> float:
    """The median of eager calls. A GPU gets them in batches, to spread the wait for it."""
    batch = 50 if device == "cuda" else 1
    samples = []
    for _ in range(7):
        start = time.perf_counter()
        for _ in range(batch):
            call()
        torch.get_device_module(device).synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6 / batch


def run(scores: Tensor, lengths: Tensor | None, k: int) -> bool:
    """Prints what happened. Returns whether the result was right."""
    device, backend = _best_device()
    rows, width = scores.shape
    if lengths is None:
        lengths = torch.full((rows,), width, dtype=torch.int32)
    longest = int(lengths.max())
    scores, lengths = scores.to(device), lengths.to(device)
    pages = -(-width // PAGE_SIZE)
    table = torch.rand(rows, pages, device=device).argsort(dim=1).int()
    slots = lengths.new_empty(rows, k)

    def select() -> None:
        topk_transform_paged(scores, lengths, table, slots, PAGE_SIZE)

    print(f"backend   {backend}")
    print(f"scores    {rows:,} x {width:,} {scores.dtype}, rows of up to {longest:,}")
    print(f"selection k = {k}, through pages of {PAGE_SIZE}")
    select()
    expected, positions = reference.paged_topk(scores, k, lengths, table, PAGE_SIZE)
    if wrong_rows := int((slots != expected).any(dim=1).sum()):
        print(f"check     WRONG: {wrong_rows} of {rows} rows differ from the reference")
        return False
    print("check     equal to the reference, bit for bit")
    print(f"row 0     positions {positions[0, :6].tolist()} are slots {slots[0, :6].tolist()}")

    live = scores[:, :longest]
    ours = _microseconds(select, device)
    theirs = _microseconds(lambda: live.topk(min(k, longest), sorted=False), device)
    print(f"time      {ours:,.1f} us; torch.topk {theirs:,.1f} us ({theirs / ours:.1f}x)")
    return True
