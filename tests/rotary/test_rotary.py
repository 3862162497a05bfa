"""What the rotary ops write, bit for bit, and that they write nothing else."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dsa_kernels
from dsa_kernels import FusedSetKVBufferArg, _runtime
from dsa_kernels import apply_rope_with_cos_sin_cache_inplace as apply_rope
from helpers.rotary_cases import FLOATS, Memory, bits, rotate_in_place, store

each_style = pytest.mark.parametrize("is_neox", [True, False], ids=["neox", "interleaved"])
each_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)
BF16, FP16, FP32 = FLOATS


@pytest.fixture
def memory(backend):
    return Memory(backend.device)


def check_apply_rope(memory, q, k, cache, positions, is_neox, fused=None):
    def expected():
        rotate_in_place(positions, cache, is_neox, q, k)
        if fused:
            store(fused, k)

    memory.require_same_effect(
        lambda: apply_rope(q, k, cache, positions, is_neox=is_neox, fused_args=fused), expected
    )


def new_store(memory, k, slots, cache_loc):
    tokens, heads, size = k.shape
    return FusedSetKVBufferArg(
        value=memory.tensor((tokens, heads * size), k.dtype),
        k_buffer=memory.tensor((slots, heads * size), k.dtype),
        v_buffer=memory.tensor((slots, heads, size), k.dtype),
        cache_loc=cache_loc,
    )


def test_written_out(backend):
    cache = torch.tensor([[1, 1, 0, 0], [0, 2, 1, 0.5]], device=backend.device)
    positions = torch.tensor([1], device=backend.device)
    for is_neox, expected in [(True, [-3, 2, 1, 9, 5]), (False, [-2, 1, 4, 9.5, 5])]:
        query = torch.tensor([[1.0, 2, 3, 4, 5]], device=backend.device)
        assert dsa_kernels.rotary_embedding(positions, query, None, 5, cache, is_neox) is None
        assert query.tolist() == [expected]


@each_style
@each_dtype
@pytest.mark.parametrize(("head", "width"), [(80, 32), (96, 96), (128, 64), (64, 20), (7, 2)])
def test_widths(memory, is_neox, dtype, head, width):
    query, key = memory.tensor((5, 6, head), dtype), memory.tensor((5, 2, head), dtype)
    cache, positions = memory.tensor((16, width), dtype), memory.indices([3, 0, 15, 3, 9])
    memory.require_same_effect(
        lambda: dsa_kernels.rotary_embedding(
            positions, query.flatten(1), key.flatten(1), head, cache, is_neox
        ),
        lambda: rotate_in_place(positions, cache, is_neox, query, key),
    )


@each_style
@each_dtype
@pytest.mark.parametrize("is_stored", [False, True], ids=["in_place", "stored"])
@pytest.mark.parametrize("share", range(3), ids=["half_vector", "vector", "many_heads"])
@pytest.mark.usefixtures("wild_values")
def test_any_bits_at_each_share_of_a_thread(backend, is_neox, dtype, is_stored, share):
    """NaNs, infinities and denormals, at a size for each choice in kernels/rotary/tuning.h."""
    memory = Memory(backend.device, any_bits=True)
    tokens = ((9, 300, 2500) if backend.device == "cuda" else (9, 30, 220))[share]
    q, k = memory.tensor((tokens, 7, 64), dtype), memory.tensor((tokens, 3, 64), dtype)
    cache = memory.tensor((40, 64), FP32)
    cache[:20] = torch.randn(20, 64)
    positions = memory.indices(torch.randint(-1, 41, (tokens,)))
    slots = memory.indices(torch.randperm(tokens) - 1)
    fused = new_store(memory, k, tokens - 2, slots) if is_stored else None
    check_apply_rope(memory, q, k, cache, positions, is_neox, fused)


@each_dtype
@pytest.mark.parametrize("size", [2, 8], ids=["pairs", "vectors"])
def test_special_values(memory, dtype, size):
    limits = torch.finfo(dtype)
    denormal = limits.smallest_normal * limits.eps
    values = [0, -0.0, 1, 0.5, -1.5, denormal, -3 * denormal, limits.max, torch.inf, -torch.nan]
    pairs = torch.cartesian_prod(*[torch.tensor(values)] * 2).repeat_interleave(size // 2, dim=1)
    q, k = memory.tensor((100, 100, size), dtype), memory.tensor((100, 0, size), dtype)
    q.copy_(pairs)
    check_apply_rope(memory, q, k, pairs.to(memory.device), memory.indices(range(100)), True)
    assert set(bits(q)[q.isnan()].tolist()) == {torch.iinfo(bits(q).dtype).max}
    assert (q.cpu().double() == denormal).any()


@each_style
@each_dtype
def test_within_epsilon_of_fp64(memory, is_neox, dtype):
    q, cache = memory.tensor((16, 4, 64), dtype), memory.tensor((16, 64), FP32)

    def as_complex(heads):
        heads = heads.cpu().double()
        halves = heads.chunk(2, -1) if is_neox else (heads[..., 0::2], heads[..., 1::2])
        return torch.complex(*halves)

    exact = as_complex(q) * torch.complex(*cache.cpu().double().chunk(2, -1))[:, None]
    dsa_kernels.rotary_embedding(memory.indices(range(16)), q, None, 64, cache, is_neox)
    got, exact = torch.view_as_real(as_complex(q)), torch.view_as_real(exact)
    torch.testing.assert_close(got, exact, rtol=torch.finfo(dtype).eps, atol=1e-6)


def test_sum_that_fp64_would_round_twice(backend):
    """x * cos is a tie between two fp32 values, which only the tiny y * sin breaks."""
    query = torch.tensor([[1 + 2**-12, -(2**-40)]], device=backend.device)
    cache = torch.tensor([[1 + 2**-12, 2**-40]], device=backend.device)
    positions = torch.tensor([0], device=backend.device)
    expected = dsa_kernels.reference.rotate(query[None], positions, cache, True)
    dsa_kernels.rotary_embedding(positions, query, None, 2, cache)
    assert query[0, 0].item() == expected[0, 0, 0].item() == 1 + 2**-11 + 2**-23


@each_style
@pytest.mark.parametrize("key_heads", [1, 2])
def test_mla_slices(memory, is_neox, key_heads):
    q = memory.tensor((3, 64, 64), BF16, (16384, 256, 1), offset=192)
    k = memory.tensor((3, key_heads, 64), BF16, (2624, 64, 1), offset=2048)
    positions = memory.indices([5, 0, 15], torch.int32)
    check_apply_rope(memory, q, k, memory.tensor((16, 64), FP32), positions, is_neox)


@pytest.mark.parametrize("types", [(FP16, BF16, FP32), (BF16, FP16, FP16), (FP32, FP32, BF16)])
def test_mixed_dtypes(memory, types):
    q, k = memory.tensor((4, 3, 64), types[0]), memory.tensor((4, 2, 64), types[1])
    fused = new_store(memory, k, 8, memory.indices([7, 1, 2, 0], torch.int32))
    cache, positions = memory.tensor((16, 64), types[2]), memory.indices([1, 2, 3, 4])
    check_apply_rope(memory, q, k, cache, positions, True)
    check_apply_rope(memory, q, k, cache, positions, True, fused)


@pytest.mark.parametrize("rows", [0, 16])
@pytest.mark.usefixtures("wild_values")
def test_indices_out_of_range(memory, rows):
    q, k = memory.tensor((7, 2, 64), BF16), memory.tensor((7, 1, 64), BF16)
    positions = memory.indices([15, 16, 2**31, -1, 2**32 + 1, -(2**63), 0])
    fused = new_store(memory, k, rows, memory.indices([16, 3, -1, 15, 0, 2**32 + 1, -(2**63)]))
    skipped = q[1:6].clone()
    check_apply_rope(memory, q, k, memory.tensor((rows, 64), FP32), positions, True)
    check_apply_rope(memory, q, k, memory.tensor((rows, 64), FP32), positions, True, fused)
    assert torch.equal(q[1:6], skipped)


def test_padding_tokens_collide_on_slot_0(memory):
    q, k = memory.tensor((4, 2, 64), BF16), memory.tensor((4, 1, 64), BF16)
    fused = SimpleNamespace(**vars(new_store(memory, k, 3, memory.indices([2, 0, 0, 0]))))
    unused = fused.k_buffer[1].clone()
    cache, positions = memory.tensor((16, 64), FP32), memory.indices([1, 2, 3, 4])
    apply_rope(q, k, cache, positions, is_neox=True, rope_dim=64, fused_args=fused)
    assert torch.equal(fused.k_buffer[2], k[0, 0]) and torch.equal(fused.k_buffer[1], unused)
    assert (fused.k_buffer[0] == k[1:, 0]).any(0).all()


@pytest.mark.parametrize(("tokens", "heads"), [(0, 4), (3, 0)])
def test_nothing_to_rotate(memory, tokens, heads):
    q, k = memory.tensor((tokens, heads, 64), BF16), memory.tensor((tokens, heads, 64), BF16)
    positions = memory.indices(range(tokens))
    fused = new_store(memory, k, 4, positions)
    check_apply_rope(memory, q, k, memory.tensor((16, 64), FP32), positions, True, fused)


@pytest.mark.parametrize(("batch", "seq"), [(3, 4), (1, 4), (3, 1), (0, 4), (3, 0)])
@pytest.mark.parametrize("layout", ["dense", "heads_first", "shared_positions"])
def test_positions_with_a_batch_dimension(memory, batch, seq, layout):
    query, key = memory.tensor((batch, seq, 4, 16), FP16), memory.tensor((batch, seq, 2, 16), FP16)
    cache, positions = memory.tensor((16, 8), FP16), memory.indices(torch.randint(16, (batch, seq)))
    if layout == "heads_first":
        query = memory.tensor((batch, 4, seq, 16), FP16).transpose(1, 2)
    if layout == "shared_positions":
        positions = memory.indices(range(1, seq + 1)).expand(batch, seq)
    memory.require_same_effect(
        lambda: dsa_kernels.rotary_embedding(positions, query, key.flatten(2), 16, cache),
        lambda: rotate_in_place(positions, cache, True, query, key),
    )


@each_style
@pytest.mark.parametrize("width", [64, 32, 6])
@pytest.mark.parametrize("is_in_place", [True, False])
@pytest.mark.usefixtures("wild_values")
def test_pos_ids_op(memory, is_neox, width, is_in_place):
    q, k = memory.tensor((4, 5, 64), BF16), memory.tensor((4, 2, 64), BF16)
    outputs = (q, k) if is_in_place else [memory.tensor(each.shape, BF16) for each in (q, k)]
    cache, positions = memory.tensor((16, width), FP32), memory.indices([1, 16, 3, 4])
    fused = new_store(memory, k, 8, memory.indices([7, 1, 8, 0]))

    def expected():
        for output, heads in zip(outputs, (q, k), strict=True):
            output.copy_(heads)
        rotate_in_place(positions, cache, is_neox, *outputs)
        store(fused, outputs[1])

    memory.require_same_effect(
        lambda: _runtime.ops.apply_rope_pos_ids_cos_sin_cache(
            q, k, *outputs, cache, positions, not is_neox, False, *vars(fused).values()
        ),
        expected,
    )


def test_tokens_more_than_2_to_the_31_elements_apart(memory):
    def far_apart():  # On the CPU, only the pages that are touched exist.
        block = torch.empty(2**31 + 64, dtype=BF16, device=memory.device)
        return block.as_strided((3, 1, 64), (2**30, 64, 1)).copy_(torch.randn(3, 1, 64))

    q, k, cache = far_apart(), memory.tensor((3, 1, 64), BF16), far_apart()[:, 0]
    positions = memory.indices([1, 2, 0])
    fused = new_store(memory, k, 3, positions)
    fused.k_buffer = far_apart()
    expected = dsa_kernels.reference.rotate(q.cpu(), positions.cpu(), cache.cpu(), True)
    apply_rope(q, k, cache, positions, is_neox=True, fused_args=fused)
    assert torch.equal(q.cpu(), expected)
    assert torch.equal(fused.k_buffer[positions], k)


@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@pytest.mark.usefixtures("wild_values")
@given(data=st.data())
def test_any_bits_shapes_and_strides(backend, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 2**16)))
    memory = Memory(backend.device, any_bits=draw(st.booleans()))
    # Spacings of 8 elements keep the vector path open; one spacing of 1 is enough to close it.
    unit = draw(st.sampled_from([8, 8, 1]))
    spacings = st.integers(0, 3).map(lambda count: count * unit)
    width = draw(st.integers(1, 12)) * max(unit, 2)
    size, tokens = width + 2 * draw(spacings), draw(st.integers(0, 9))

    def heads(rows, count, dtype):
        head_stride = size + draw(spacings)
        strides = (max(count, 1) * head_stride + draw(spacings), head_stride, 1)
        return memory.tensor((rows, count, size), dtype, strides, draw(spacings))

    def indices(values):
        dtype, step = draw(st.sampled_from([torch.int32, torch.int64])), draw(st.integers(1, 2))
        return memory.indices(values, dtype).repeat_interleave(step)[::step]

    dtype = draw(st.sampled_from(FLOATS))
    key_dtype = dtype if dtype == FP32 else draw(st.sampled_from([BF16, FP16]))
    q = heads(tokens, draw(st.integers(0, 9)), dtype)
    k = heads(tokens, draw(st.integers(0, 5)), key_dtype)
    cache_type = draw(st.sampled_from(FLOATS))
    cache = memory.tensor((8, width), cache_type, (width + draw(spacings), 1), draw(spacings))
    anywhere = st.integers(-1, 8) | st.integers(0, 7) | st.integers(-(2**31), 2**31 - 1)
    positions = indices([draw(anywhere) for _ in range(tokens)])
    fused = None
    if draw(st.booleans()):
        slots = draw(st.lists(anywhere, min_size=tokens, max_size=tokens, unique=True))
        parts = [heads(rows, k.shape[1], key_dtype) for rows in (tokens, 8, 8)]
        fused = FusedSetKVBufferArg(*parts, indices(slots))
    check_apply_rope(memory, q, k, cache, positions, draw(st.booleans()), fused)


@pytest.mark.gpu
def test_more_threads_than_one_launch_can_number():
    tokens = 2**31 + 5
    query = torch.ones(tokens, 2, dtype=BF16, device="cuda")
    doubling = torch.tensor([[2.0, 0.0]], device="cuda")
    positions = torch.zeros(1, dtype=torch.int32, device="cuda").expand(tokens)
    dsa_kernels.rotary_embedding(positions, query, None, 2, doubling)
    assert query.min() == query.max() == 2


@pytest.mark.gpu
def test_side_stream():
    memory = Memory("cuda")
    q, cache = memory.tensor((4, 8, 64), BF16), memory.tensor((16, 64), FP32)
    positions, late = memory.indices([0] * 4), memory.indices([5, 6, 7, 8])

    def call():
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)  # A kernel on another stream would read the zeros.
            positions.copy_(late)
            dsa_kernels.rotary_embedding(positions, q, None, 64, cache)
        torch.cuda.synchronize()

    memory.require_same_effect(call, lambda: rotate_in_place(late, cache, True, q))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [2, 2000])
@pytest.mark.usefixtures("wild_values")
def test_graph_of_chained_rotations_follows_new_positions(tokens):
    """Each rotation reads what the one before it wrote, which an early start would miss."""
    memory = Memory("cuda")
    q, k = memory.tensor((tokens, 8, 64), BF16), memory.tensor((tokens, 2, 64), BF16)
    cache, positions = memory.tensor((99, 64), FP32), memory.indices(range(tokens))
    fused = new_store(memory, k, tokens, memory.indices(torch.randperm(tokens)))
    styles = [True, False, True, False]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
        for is_neox in styles:
            apply_rope(
                q, k, cache, positions, is_neox=is_neox, fused_args=None if is_neox else fused
            )
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations

    def expected():
        for is_neox in styles:
            rotate_in_place(positions, cache, is_neox, q, k)
        store(fused, k)

    for _ in range(2):
        positions.random_(100)
        memory.require_same_effect(graph.replay, expected)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_device_that_is_not_current():
    for device in ("cuda:0", "cuda:1"):
        memory = Memory(device)
        q, k = memory.tensor((2, 4, 64), BF16), memory.tensor((2, 1, 64), BF16)
        check_apply_rope(memory, q, k, memory.tensor((4, 64), FP32), memory.indices([1, 3]), True)
