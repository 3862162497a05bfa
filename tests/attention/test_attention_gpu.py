"""What needs a real GPU: large calls, graphs, streams and the allocator."""

import pytest
import torch

import dsa_kernels
from helpers.attention_cases import SLOTS, make_call, needs_gpu, same_bits

pytestmark = needs_gpu
MIB = 2**20


@pytest.mark.parametrize("rows", [1, 8, 32, 64, 128, 300])
@pytest.mark.parametrize("heads", [8, 16])
def test_serving_shapes_give_the_same_bits_beside_a_busy_stream(rows, heads):
    call = make_call(rows, heads, 2048, "cuda")
    first, square = call.check(), torch.randn(2048, 2048, device="cuda")
    for _ in range(20):
        with torch.cuda.stream(torch.cuda.Stream()):
            square @ square
        assert same_bits(call.run(), first)
    torch.cuda.synchronize()


@pytest.mark.parametrize("rows", [2, 32, 132])
def test_a_graph_follows_its_lengths_and_slots(rows):
    call = make_call(rows, 16, 2048, "cuda")
    lengths = torch.zeros(rows, dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = call.run(lengths=lengths)
    for longest in (2048, 100, 700):
        lengths.random_(-1, longest + 1), call.slots.random_(-1, SLOTS)
        graph.replay()
        assert same_bits(replayed, call.check(lengths=lengths))


def test_each_call_waits_for_the_one_that_writes_its_queries():
    call = make_call(4, 16, 2048, "cuda")
    rope, results = call.q[..., 512:], []
    for wait in (torch.cuda.synchronize, lambda: None):
        q = call.q[..., :512]
        for _ in range(30):
            q = dsa_kernels.sparse_attention(q, call.cache, call.slots, 0.5, q_rope=rope)
            wait()
        results.append(q)
    assert torch.equal(*results)


@pytest.mark.parametrize("heads", [1, 16, 128])
def test_scratch_stays_under_256_mib(heads):
    call, out = make_call(1, heads, 4096, "cuda"), torch.empty(0, device="cuda").bfloat16()
    for rows in (1, 3, 17, 50, 67, 133, 200, 265, 400, 1057, 2113, 8192):
        q, slots = call.q.expand(rows, -1, -1), call.slots.expand(rows, -1)
        out.resize_(rows, heads, 512)
        torch.cuda.reset_peak_memory_stats()
        dsa_kernels.sparse_attention(q, call.cache, slots, call.scale, out=out)
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 256 * MIB
        assert torch.equal(out[-1], out[0])


def test_offsets_past_32_bits():
    call = make_call(3, 2, 200, "cuda")
    clean, memory = call.run(), torch.empty(9 * 2**30, dtype=torch.uint8, device="cuda")
    far = memory.as_strided((SLOTS, 656), (2**24 - 2**20, 1)).copy_(call.cache)
    assert same_bits(call.but(cache=far).run(), clean)
    q, out = memory.view(torch.bfloat16).as_strided((2, 3, 2, 576), (4096, 2**31, 576, 1))
    q.copy_(call.q)
    dsa_kernels.sparse_attention(q, call.cache, call.slots, call.scale, out=out[..., :512])
    assert torch.equal(out[..., :512], clean[0])
