"""Top-k as a server runs it: on side streams, in graphs, and beside other work."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from helpers.topk_checks import (
    INT32_MAX,
    MAX_WIDTH,
    POISON,
    Batch,
    K,
    Output,
    assert_same_rows,
    int32,
    shared,
)
from helpers.topk_forms import FORMS, call_for


def capture(work):
    work()  # A kernel's first launch loads its code.
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        graph.capture_begin()
        work()
        graph.capture_end()
    torch.cuda.synchronize()
    return graph


@shared
def tied_batch(rows, length, variant=0):
    torch.manual_seed(variant)
    return Batch.of(list(torch.randn(rows, length, device="cuda").bfloat16().float()))


@shared
def growing_requests(name, rows):
    """A call, and for each step its lengths and the answer."""
    call = call_for(FORMS[name], tied_batch(rows, 131072))
    call.lengths = call.lengths.clone()
    choices = [1, 131072, -4, 3000, 0, K, 40000, -1, K + 1, 131073, 9000, INT32_MAX, -2, 70001, -3]
    steps = []
    for step in range(len(choices) if rows < 64 else 3):
        lengths = int32([choices[(step + row) % len(choices)] for row in range(rows)], "cuda")
        call.lengths.copy_(lengths)
        steps.append((lengths, FORMS[name].expect(call)[0]))
    return call, steps


@pytest.mark.parametrize("rows", [1, 6, 150])
@pytest.mark.parametrize("name", ["transform_fused", "transform_ragged_v2", "deepseek_v4_sorted"])
@pytest.mark.usefixtures("wild_values")
def test_graph_replays_as_lengths_change(gpu_topk_backend, name, rows):
    call, steps = growing_requests(name, rows)
    out = Output(rows, K, "cuda")
    call.out = out.tensor
    call.lengths.fill_(1)
    graph = capture(lambda: FORMS[name].run(call))
    for lengths, expected in steps:
        call.lengths.copy_(lengths)
        out.tensor.fill_(POISON)
        graph.replay()
        out.assert_holds(expected)


@pytest.mark.parametrize("rows", [1, 40])
def test_runs_on_the_current_stream_without_waiting(gpu_topk_backend, rows):
    batch = tied_batch(rows, 131072)
    scores, out = torch.zeros_like(batch.scores), Output(rows, K, "cuda")
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # Loading code and growing the stream's memory pool may wait for the device.
        torch.cuda._sleep(1)
        dsa_kernels.topk(scores.copy_(batch.scores).zero_(), K, out=out.tensor)
        stream.synchronize()
        torch.cuda._sleep(100_000_000)
        dsa_kernels.topk(scores.copy_(batch.scores), K, out=out.tensor)
        assert not stream.query()
        out.assert_holds(batch.expected)


@pytest.mark.parametrize("rows", [150, 300])
@pytest.mark.parametrize("in_graph", [False, True])
def test_launches_that_run_side_by_side_act_as_one(gpu_topk_backend, rows, in_graph):
    """The short rows see fresh scores, and the next kernel waits for the straggler too."""
    k, lengths = 64, int32([2**22, *[500] * (rows - 1)], "cuda")
    row = torch.randn(2**22, device="cuda")
    scores, out = row.expand(rows, -1), Output(rows, k, "cuda")
    seen = torch.empty(20, rows, k, dtype=torch.int32, device="cuda")
    expected = [reference.topk(sign * scores[:2], k, lengths=lengths[:2]) for sign in (-1, 1)]

    def chain():
        for copy in seen:
            row.neg_()
            dsa_kernels.topk(scores, k, lengths=lengths, out=out.tensor)
            torch.add(out.tensor, 0, out=copy)

    (capture(chain).replay if in_graph else chain)()
    for step, copy in enumerate(seen):
        assert_same_rows(copy, expected[step % 2][[0, *[1] * (rows - 1)]])


@pytest.mark.parametrize("rows", [1, 8, 150, 300])
@pytest.mark.parametrize("in_graph", [False, True])
def test_waits_for_the_kernel_before_it(gpu_topk_backend, rows, in_graph):
    """Our kernels let the next launch start early, so each must wait before it reads or writes."""
    batch = tied_batch(rows, 131072)
    peak_at_30000 = torch.zeros(rows, 2**20, device="cuda")
    peak_at_30000[:, 30000] = 1
    lengths, ones = torch.zeros_like(batch.lengths), torch.ones_like(batch.lengths)
    fed, overwritten = Output(rows, K, "cuda"), Output(rows, K, "cuda")

    def chain():
        lengths.zero_()
        dsa_kernels.topk(peak_at_30000, 1, out=lengths[:, None])
        dsa_kernels.topk(batch.scores, K, lengths=lengths, out=fed.tensor)
        batch.select(overwritten.tensor)
        dsa_kernels.topk(batch.scores, K, lengths=ones, out=overwritten.tensor)

    run = capture(chain).replay if in_graph else chain
    expected = reference.topk(batch.scores[:, :30000], K)
    for _ in range(5):
        fed.tensor.fill_(POISON)
        run()
        fed.assert_holds(expected)
        overwritten.assert_holds(int32([0] + [-1] * (K - 1)).expand(rows, -1))


@pytest.mark.parametrize("rows", [1, 8, 150])
def test_one_answer_beside_a_busy_stream(gpu_topk_backend, rows):
    batch = tied_batch(rows, 131072)
    hog, busy = torch.ones(2**26, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    results = []
    for _ in range(100):
        with torch.cuda.stream(busy):
            hog.sin_()
        results.append(batch.select())
    torch.cuda.synchronize()
    assert_same_rows(torch.cat(results), batch.expected.repeat(100, 1))


@pytest.mark.parametrize("in_graph", [False, True])
def test_concurrent_calls_share_no_scratch(gpu_topk_backend, in_graph):
    batches = [tied_batch(1, 262144, variant) for variant in (1, 2)]
    outputs = [Output(50, K, "cuda") for _ in batches]

    def worker(batch, out):
        def work():
            for row in out.tensor.split(1):
                batch.select(row)

        return capture(work).replay if in_graph else work

    workers = list(map(worker, batches, outputs))
    for out in outputs:
        out.tensor.fill_(POISON)
    streams, gate = [torch.cuda.Stream() for _ in batches], torch.cuda.Event()
    torch.cuda._sleep(20_000_000)  # Holds both streams back until all their work is queued.
    gate.record()
    for stream, work in zip(streams, workers, strict=True):
        stream.wait_event(gate)
        with torch.cuda.stream(stream):
            work()
    torch.cuda.synchronize()
    for batch, out in zip(batches, outputs, strict=True):
        out.assert_holds(batch.expected.expand(50, -1))


def test_tensors_on_a_device_that_is_not_current(gpu_topk_backend):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for rows, length in [(1, 262144), (8, 8192), (300, 65536)]:
        for device in ("cuda:0", "cuda:1"):
            with torch.cuda.device(0):
                Batch.of(list(torch.randn(rows, length, device=device))).check()
                assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("rows", [1, 8, 64, 600])
def test_scratch_is_small_and_not_kept(gpu_topk_backend, rows):
    scores = torch.randn(1, MAX_WIDTH if rows < 64 else 2**21, device="cuda").expand(rows, -1)
    out = torch.empty(rows, K, dtype=torch.int32, device="cuda")

    def requested(statistic):
        return torch.cuda.memory_stats()[f"requested_bytes.all.{statistic}"]

    torch.cuda.reset_peak_memory_stats()
    before = requested("current")
    dsa_kernels.topk(scores, K, out=out)
    # A few candidates a winner, for each row or for each block of a GPU's worth.
    assert requested("peak") - before <= (rows + 512) * K * 32 < scores.numel() * 4
    assert requested("current") <= before
