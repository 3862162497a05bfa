"""What the copy writes, and that it writes nothing else."""

from itertools import pairwise

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dsa_kernels
from dsa_kernels import reference
from helpers.copy_cases import GUARD, Arena, copy_multi, copy_single, refill


@pytest.fixture
def arena(backend):
    return Arena(backend.device)


def test_verify_step_written_out(arena):
    """Pins the reference too, which every other test here trusts."""
    values = dsa_kernels.Metadata(
        [5], [99, 5], [[1, 2], [3, 4]], [4, 5], [99, 4, 9], [6, 7], [[8], [9]], [0, 1, 2], [[3, 4]]
    )
    source = dsa_kernels.Metadata(
        *(torch.tensor(each, dtype=torch.int32, device=arena.device) for each in values)
    )
    destination = arena.metadata(2, 3, expanded=3)._replace(flashmla_metadata=arena.tensor(3))
    arena.require_like_reference(lambda: copy_single(source, destination, 1), source, [destination])
    _ = GUARD
    assert [tensor.tolist() for tensor in destination] == [
        [5, _],
        [_, 5, _],
        [[1, 2, _], [3, 4, _], [_, _, _]],
        [4, 5, _],
        [_, 4, 9, _],
        [6, 7, _],
        [[8], [9], [_]],
        [0, 1, 2, _],
        [3, 4, _],
    ]


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("flashmla", [False, True])
def test_single(arena, mode, real, flashmla):
    source = arena.source(3, 700, expanded=12 if mode else None, real=real, flashmla=flashmla)
    destination = arena.metadata(5, 1024, expanded=20)
    arena.require_like_reference(
        lambda: copy_single(source, destination, mode), source, [destination]
    )


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("flashmla", [False, True])
def test_multi_with_unequal_widths(arena, real, flashmla):
    source = arena.source(3, 700, real=real, flashmla=flashmla)
    destinations = [arena.metadata(bs, width) for bs, width in [(3, 700), (4, 1024), (9, 701)]]
    arena.require_like_reference(lambda: copy_multi(source, destinations), source, destinations)


def test_decode_takes_its_sizes_from_the_arguments(arena):
    source = arena.source(6, 300, expanded=6)
    destinations = [arena.metadata(6, 300, expanded=6) for _ in range(3)]
    part = source._replace(
        cache_seqlens=source.cache_seqlens[:2],
        page_table=source.page_table[:2, :100],
        dsa_cache_seqlens=source.dsa_cache_seqlens[:2],
        seqlens_expanded=None,
    )
    sizes = {"bs": 2, "max_len": 100}
    arena.require_like_reference(
        lambda: copy_single(source, destinations[0], **sizes), part, destinations[:1]
    )
    arena.require_like_reference(
        lambda: copy_multi(source, destinations, **sizes), part, destinations
    )


def test_verify_takes_its_rows_from_the_table(arena):
    source = arena.source(2, 300, expanded=8)
    source = source._replace(page_table=source.page_table[:5])
    destination = arena.metadata(2, 300, expanded=8)
    part = source._replace(page_table=source.page_table[:, :70])
    arena.require_like_reference(
        lambda: copy_single(source, destination, 2, max_seqlen_k=70), part, [destination]
    )


def test_flashmla_metadata_is_ignored_without_num_splits(arena):
    source = arena.source(2, 64)._replace(flashmla_num_splits=None)
    destination = arena.metadata(2, 64)
    part = source._replace(flashmla_metadata=None)
    arena.require_like_reference(lambda: copy_single(source, destination), part, [destination])


@pytest.mark.parametrize(("bs", "width"), [(0, 100), (3, 0), (0, 0)])
@pytest.mark.parametrize("flashmla", [False, True])
def test_empty_extents(arena, bs, width, flashmla):
    source = arena.source(bs, width, flashmla=flashmla)
    destinations = [arena.metadata(4, 128) for _ in range(3)]
    arena.require_like_reference(lambda: copy_multi(source, destinations), source, destinations)


def test_sources_may_alias_and_repeat(arena):
    source = arena.source(4, 512)
    source = source._replace(
        dsa_cache_seqlens=source.cache_seqlens,
        dsa_cu_seqlens_k=source.cu_seqlens_k,
        page_table=source.page_table[:1].expand(4, 512),
        real_page_table=arena.source(8, 4).page_table.t(),
    )
    destination = arena.metadata(4, 512)
    arena.require_like_reference(lambda: copy_single(source, destination), source, [destination])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("padding", [0, 1], ids=["aligned", "unaligned"])
def test_large_tables_to_any_number_of_destinations(arena, count, padding):
    # Past the size at which a thread takes several vectors, on each device.
    width = 300_004 if arena.device == "cuda" else 14_004
    source = arena.source(5, width, padding=padding)
    destinations = [arena.metadata(5, width + 4 * i) for i in range(count)]
    arena.require_like_reference(
        lambda: dsa_kernels.copy_metadata(source, destinations), source, destinations
    )


def test_no_destinations(arena):
    source = arena.source(2, 64)
    arena.require_like_reference(lambda: dsa_kernels.copy_metadata(source, []), source, [])


@pytest.mark.usefixtures("wild_values")
def test_live_prefixes(arena):
    lengths = [-(2**31), -1, 0, 1, 64, 65, 1024, 1299, 1300, 1301, 2**31 - 1]
    source = arena.source(len(lengths), 1300)
    destination = arena.metadata(len(lengths), 2048)
    live = torch.tensor(lengths, dtype=torch.int32, device=arena.device)
    options = {"live_lengths": live, "page_size": 64}
    copy = dsa_kernels.bind_metadata_copy([destination])
    arena.require_like_reference(lambda: copy(source, **options), source, [destination], **options)
    columns = (destination.page_table != GUARD).sum(1).tolist()
    pages = (destination.real_page_table != GUARD).sum(1).tolist()
    assert columns == [0, 0, 0, 1, 64, 65, 1024, 1299, 1300, 1300, 1300]
    assert pages == [0, 0, 0, 1, 1, 2, 16, 21, 21, 21, 21]


def test_bound_copy_takes_new_sources(arena):
    destinations = [arena.metadata(8, 256, expanded=8) for _ in range(5)]
    copy = dsa_kernels.bind_metadata_copy(destinations)
    for source in (arena.source(8, 256), arena.source(2, 100, expanded=6, real=False)):
        arena.require_like_reference(lambda s=source: copy(s), source, destinations)


def test_rows_more_than_2_to_the_31_elements_apart(arena):
    def far_apart():  # On the CPU, only the pages that are touched exist.
        block = torch.empty(2**31 + 512, dtype=torch.int32, device=arena.device)
        return block.as_strided((3, 512), (2**30, 1))

    source = arena.metadata(3, 512)._replace(page_table=far_apart())
    refill(source)
    destination = arena.metadata(3, 512)._replace(page_table=far_apart().fill_(GUARD))
    copy_single(source, destination)
    assert torch.equal(destination.page_table, source.page_table)


layouts = st.just({}) | st.fixed_dictionaries(
    {"offset": st.integers(0, 4), "padding": st.integers(0, 5), "step": st.sampled_from([1, 1, 3])}
)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@pytest.mark.usefixtures("wild_values")
@given(data=st.data())
def test_any_shapes_strides_and_lengths(backend, data):
    arena = Arena(backend.device)
    bs, width = data.draw(st.integers(0, 5)), data.draw(st.integers(0, 1100))
    expanded = data.draw(st.none() | st.integers(0, 9))
    fields = {"real": data.draw(st.booleans()), "flashmla": data.draw(st.booleans())}
    source = arena.source(bs, width, expanded=expanded, **fields, **data.draw(layouts))
    destinations = [
        arena.metadata(bs + spare, width + spare, expanded=9, **data.draw(layouts))
        for spare in data.draw(st.lists(st.integers(0, 4), min_size=1, max_size=6))
    ]
    options = {}
    if data.draw(st.booleans()):
        lengths = st.integers(-2, width + 2) | st.integers(-(2**31), 2**31 - 1)
        rows = len(source.page_table)
        live = arena.tensor(rows, **data.draw(layouts))
        live.copy_(torch.tensor([data.draw(lengths) for _ in range(rows)], dtype=torch.int32))
        options = {"live_lengths": live, "page_size": data.draw(st.sampled_from([1, 3, 64]))}
    arena.require_like_reference(
        lambda: dsa_kernels.copy_metadata(source, destinations, **options),
        source,
        destinations,
        **options,
    )


@pytest.mark.gpu
def test_side_stream():
    arena = Arena("cuda")
    source, destination = arena.source(4, 4096), arena.metadata(4, 4096)
    fresh = torch.randint_like(source.page_table, 1000)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # A copy on another stream would read the old table.
        source.page_table.copy_(fresh)
        copy_single(source, destination)
    torch.cuda.synchronize()
    assert torch.equal(destination.page_table, fresh)


@pytest.mark.gpu
@pytest.mark.usefixtures("wild_values")
def test_graph_of_chained_copies_follows_new_lengths():
    """Each copy reads what the one before it wrote, which an early start would miss."""
    arena = Arena("cuda")
    chain = [arena.source(8, 70_000), *(arena.metadata(8, 70_000) for _ in range(6))]

    def copy_along(copy):
        for source, destination in pairwise(chain):
            copy(source, [destination], live_lengths=source.cache_seqlens, page_size=64)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy_along(dsa_kernels.copy_metadata)
    for longest in (100, 70_000, 5_000):
        refill(chain[0])
        chain[0].cache_seqlens.random_(longest)
        graph.replay()
        replayed = arena.snapshot()
        copy_along(reference.copy_metadata)
        assert torch.equal(replayed, arena.snapshot())


@pytest.mark.gpu
def test_one_launch_and_no_allocation():
    arena = Arena("cuda")
    source, destinations = arena.source(4, 4096), [arena.metadata(4, 4096) for _ in range(3)]
    torch.cuda.synchronize()
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    with torch.profiler.profile() as profile:
        copy_single(source, destinations[0])
        copy_multi(source, destinations)
        torch.cuda.synchronize()
    on_gpu = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert ["copy_regions" in name for name in on_gpu] == [True, True]
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_device_that_is_not_current():
    for device in ("cuda:0", "cuda:1"):
        arena = Arena(device)
        source, destination = arena.source(4, 4096), arena.metadata(4, 4096)
        copy_single(source, destination)
        assert torch.equal(destination.page_table, source.page_table)
