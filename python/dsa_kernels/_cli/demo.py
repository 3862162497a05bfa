"""Saved scores through the paged top-k, checked and timed."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dsa_kernels import reference, why_unsupported
from dsa_kernels._runtime import library
from dsa_kernels.integrations.sglang.topk import topk_transform_packed_v2, topk_transform_paged

PAGE_SIZE = 64


def best_device(family: str) -> tuple[str, str]:
    """The device to run a family on, and how to describe it."""
    if not (reason := why_unsupported(family, "cuda")):
        return "cuda", f"{library.platform}, {torch.cuda.get_device_name()}"
    unused = f"; not the GPU, since {reason}" if torch.cuda.is_available() else ""
    return "cpu", f"cpu, {torch.get_num_threads()} thread(s){unused}"


def microseconds(calls: Sequence[Callable[[], object]], device: str) -> float:
    """The median time of all the calls. A GPU gets them in batches, to spread the wait for it."""
    batch = max(1, 50 // len(calls)) if device == "cuda" else 1
    samples = []
    for _ in range(7):
        start = time.perf_counter()
        for call in [*calls] * batch:
            call()
        torch.get_device_module(device).synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6 / batch


def _batchings(windows: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """The ways to hand the windows to torch.topk, which takes rows of one length.

    Many calls cost it launches and threads, and padding costs it reads. So the windows are grouped
    by length, by power of two, and all together.
    """
    counts = set()
    for group_of in (int, int.bit_length, bool):
        groups: dict[int, list[Tensor]] = {}
        for window in windows:
            groups.setdefault(group_of(len(window)), []).append(window)
        if len(groups) not in counts:
            counts.add(len(groups))
            yield [pad_sequence(group, True, -torch.inf) for group in groups.values()]


def _compare(ours: float, windows: Sequence[Tensor], k: int, device: str) -> None:
    """Prints our time beside torch.topk's best on the windows that we read."""
    if not windows:
        print(f"time      {ours:,.1f} us")
        print("work      no row is longer than k, so no score is read and nothing is compared")
        return

    def timed(batches: list[Tensor]) -> tuple[float, int, int]:
        calls = [functools.partial(batch.topk, k, sorted=False) for batch in batches]
        return microseconds(calls, device), sum(map(Tensor.numel, batches)), len(calls)

    theirs, given, calls = min(map(timed, _batchings(windows)))
    read = sum(map(len, windows))
    padding = f", padded to {given:,} because that is faster for it" if given > read else ""
    print(f"time      {ours:,.1f} us; torch.topk {theirs:,.1f} us ({theirs / ours:.1f}x)")
    print(
        f"work      both get the {read:,} scores of the {len(windows):,} row(s) longer than k; "
        f"torch.topk in {calls:,} call(s){padding}"
    )


def run(scores: Tensor, lengths: Tensor | None, starts: Tensor | None, k: int) -> bool:
    """Prints what happened. Returns whether the result was right."""
    device, backend = best_device("topk")
    rows, width = scores.shape
    if lengths is None:
        lengths = torch.full((rows,), width, dtype=torch.int32)
    longest = int(lengths.max())
    scores, lengths = scores.to(device), lengths.to(device)
    starts = None if starts is None else starts.to(device)
    pages = -(-width // PAGE_SIZE)
    table = torch.rand(rows, pages, device=device).argsort(dim=1).int()
    slots = lengths.new_empty(rows, k)

    def select() -> None:
        if starts is None:
            topk_transform_paged(scores, lengths, table, slots, PAGE_SIZE)
        else:
            topk_transform_packed_v2(scores, lengths, table, slots, PAGE_SIZE, row_starts=starts)

    print(f"backend   {backend}")
    print(f"scores    {rows:,} x {width:,} {scores.dtype}, rows of up to {longest:,}")
    print(f"selection k = {k}, through pages of {PAGE_SIZE}")
    select()
    expected, positions = reference.paged_topk(scores, k, lengths, table, PAGE_SIZE, starts=starts)
    if wrong_rows := int((slots != expected).any(dim=1).sum()):
        print(f"check     WRONG: {wrong_rows} of {rows} rows differ from the reference")
        return False
    print("check     equal to the reference, bit for bit")
    print(f"row 0     positions {positions[0, :6].tolist()} are slots {slots[0, :6].tolist()}")

    firsts = [0] * rows if starts is None else starts.tolist()
    spans = zip(scores, firsts, lengths.tolist(), strict=True)
    windows = [row[first : first + length] for row, first, length in spans if length > k]
    _compare(microseconds([select], device), windows, k, device)
    return True
