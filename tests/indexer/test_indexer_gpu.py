"""What only the GPU can show: batches that fill it, graphs, streams and the bound on scratch."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from dsa_kernels import reference
from helpers.indexer_batches import (
    PAGE_BYTES,
    check_exact_scores,
    check_exact_topk,
    for_each_head_count,
    make_batch,
    on_each_gpu_scorer,
)

pytestmark = [on_each_gpu_scorer, pytest.mark.usefixtures("device")]

K = 2048
LARGE_BATCHES = {
    "one long decode among short ones": [(1, 3000)] * 31 + [(1, 2**17)] + [(1, 2000)] * 32,
    "verify": [(4, 20_000 + 777 * index) for index in range(24)],
    "six drafts": [(6, 50_001)] * 7,
    "extend with rotated shares": [(300, 2**17 + 1)],
    "a prefill among decodes": [(1, 9000)] * 20 + [(500, 6000)] + [(1, 30_000)] * 20,
    "many small tiles for each block": [(1 + index % 3, 40 + index) for index in range(500)],
}


@for_each_head_count
@pytest.mark.parametrize("name", LARGE_BATCHES)
def test_a_large_batch(heads, name):
    batch = make_batch(LARGE_BATCHES[name], heads, "cuda")
    check_exact_scores(batch)
    winners = batch.topk(K, reference, slots=True, sink_tokens=4, local_tokens=100)
    for form in (batch, batch.as_decode()):
        assert torch.equal(form.topk(K, slots=True, sink_tokens=4, local_tokens=100), winners)


@pytest.mark.parametrize(
    ("requests", "rows"), [(1, 5), (5, 4), (16, 4), (127, 1), (128, 1), (64, 4), (67, 4)]
)
@pytest.mark.usefixtures("wild_values")
def test_each_launch_of_the_selection(requests, rows):
    """Few rows find their own requests and lengths, which the scoring describes for the others."""
    lengths = [2**17 if index % 50 == 0 else 700 + 150 * index for index in range(requests)]
    batch = make_batch([(rows, length) for length in lengths], 32, "cuda", spare_columns=0)
    batch.lengths[1 % rows], batch.lengths[-2] = 2**31 - 1, -5
    offsets = torch.randint_like(batch.lengths, 10**6)
    decode = batch.as_decode()
    batch.cu_seqlens_q[0] += rows > 1  # No request holds the first row, or the last.
    batch.cu_seqlens_q[-1] -= 1
    for form in (batch, decode):
        check_exact_topk(form, K, slots=True)
        check_exact_topk(form, 100, offsets=offsets)

    batch.page_table.clamp_(max=len(batch.cache) - 1)
    for _ in range(5):
        batch.cu_seqlens_q.random_(-3, len(batch.q) + 3)
        winners = batch.topk(K, slots=True)
        assert ((winners >= -1) & (winners < 64 * len(batch.cache))).all()


def test_chunks_with_stragglers_reuse_discarded_scratch():
    """A table of 512K slots leaves room for 248 rows at a time."""
    batch = make_batch(
        [(4, 50_000 if index % 20 == 0 else 5000) for index in range(100)], 32, "cuda"
    )
    expected = batch.topk(K, reference, slots=True)
    batch.page_table = torch.nn.functional.pad(batch.page_table, (0, 2**13 - 783))
    for form in (batch, batch.as_decode()):
        assert torch.equal(form.topk(K, slots=True), expected)


# It lets the next kernel start, and writes 50 microseconds later.
_COPY_LATE = """
extern "C" __global__ void copy_late(int* to, const int* from) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (const long long start = clock64(); clock64() < start + 100000;) {}
  to[threadIdx.x] = from[threadIdx.x];
}
"""


@pytest.mark.parametrize("is_decode", [False, True])
def test_a_call_waits_for_the_kernel_ahead(is_decode):
    """First that one writes the lengths. Then it is a call that discards the same scratch."""
    batch = make_batch([(4, 2**16)] * 8, 64, "cuda", spare_columns=0)
    batch = batch.as_decode() if is_decode else batch
    pair = batch, replace(batch, weights=-batch.weights)
    copy_late = torch.cuda._compile_kernel(_COPY_LATE, "copy_late")
    draws = torch.randint(2**16, (6, 32), dtype=torch.int32, device="cuda")
    results = draws.new_empty(6, 2, 32, K)

    def step(lengths, outs):
        copy_late(grid=(1, 1, 1), block=(32, 1, 1), args=[batch.lengths, lengths])
        for each, out in zip(pair, outs, strict=True):
            each.topk(K, out=out)

    step(draws[-1], results[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for lengths, outs in zip(draws, results, strict=True):
            step(lengths, outs)
    graph.replay()
    for lengths, outs in zip(draws, results, strict=True):
        batch.lengths.copy_(lengths)
        assert torch.equal(outs, torch.stack([each.topk(K, reference) for each in pair]))


@for_each_head_count
@pytest.mark.parametrize("is_decode", [False, True])
def test_a_graph_follows_the_lengths_and_the_requests(heads, is_decode):
    batch = make_batch([(6, 2**15)] * 4, heads, "cuda")
    batch = batch.as_decode() if is_decode else batch
    batch.topk(K)
    graph, choices = torch.cuda.CUDAGraph(), random.Random(0)
    with torch.cuda.graph(graph):
        winners = batch.topk(K, slots=True)
    for _ in range(6):
        batch.lengths.random_(choices.choice([3000, 2**15]))
        if not is_decode:
            batch.cu_seqlens_q.copy_(torch.tensor([0, *sorted(choices.choices(range(25), k=4))]))
        graph.replay()
        assert torch.equal(winners, batch.topk(K, reference, slots=True))


def test_two_streams_at_once():
    batches = [make_batch([(4, 60_000)] * 3, 64, "cuda"), make_batch([(1, 99_000)], 32, "cuda")]
    expected = [batch.topk(K, reference) for batch in batches]
    streams, results = [torch.cuda.Stream() for _ in batches], []
    torch.cuda.synchronize()
    for index in [0, 1] * 20:
        with torch.cuda.stream(streams[index]):
            results.append(batches[index].topk(K))
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected * 20))


def test_a_call_as_the_first_that_a_thread_makes_to_the_gpu():
    batch = make_batch([(4, 5000)], 64, "cuda")
    expected = batch.topk(K)
    out = torch.zeros_like(expected)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(batch.topk, K, out=out).result(), expected)


def test_pages_beyond_4_gib():
    batch = make_batch([(4, 500)], 64, "cuda")
    apart = batch.cache.new_empty(len(batch.cache), 2**30 + 16)[:, :PAGE_BYTES].copy_(batch.cache)
    check_exact_topk(replace(batch, cache=apart), 100)


@pytest.mark.parametrize(("rows", "keys"), [(8192, 2**20), (1000, 2**24)])
def test_scratch_stays_under_512_mib(rows, keys):
    batch = make_batch([(rows, 2**20)], 32, "cuda", spare_columns=(keys - 2**20) // 64)
    out = batch.lengths.new_empty(rows, K)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    batch.topk(K, out=out)
    assert torch.cuda.max_memory_allocated() - before < 512 * 2**20

    some = torch.tensor([0, 111, 112, rows // 2, rows - 1], device="cuda")
    q, weights, cache, table, lengths = batch.tensors
    q = q.view(torch.uint8)[some].view(q.dtype)
    inputs = q, weights[some], cache, table.expand(5, -1), lengths[some]
    assert torch.equal(out[some], reference.indexer_topk(*inputs, K))


@pytest.mark.parametrize("limit", [2**19, 10**7, 10**8])
def test_scratch_stays_under_the_callers_limit(limit):
    batch = make_batch([(512, 2**17)], 32, "cuda", spare_columns=0)
    expected = batch.topk(K)
    out = torch.empty_like(expected)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    batch.topk(K, scratch_bytes=limit, out=out)
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= limit + 8 * len(out)
    assert torch.equal(out, expected)


def test_the_growing_calls_of_a_prefill_reserve_under_1_gib():
    batch = make_batch([(2048, 2**17)], 32, "cuda")
    out = batch.lengths.new_empty(2048, K)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for end in range(2048, 2**17 + 1, 2048):
        lengths = batch.lengths - (2**17 - end)
        replace(batch, page_table=batch.page_table[:, : end // 64], lengths=lengths).topk(
            K, out=out
        )
    assert torch.cuda.memory_reserved() - before < 800 * 2**20
