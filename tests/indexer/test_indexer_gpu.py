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
    needs_sm90,
)

pytestmark = needs_sm90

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
