"""Refusals of the copy, and what a bound copy does when its tensors change."""

import re
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import dsa_kernels
from dsa_kernels import _runtime
from helpers.copy_cases import FIELDS, MULTI_ORDER, Arena, copy_multi, copy_single, single_arguments


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def arena(request):
    return Arena(request.param)


def refuses(arena, message, call, *args, **kwargs):
    before = arena.snapshot()
    with pytest.raises(dsa_kernels.UnsupportedError, match=re.escape(f"dsa_kernels: {message}")):
        call(*args, **kwargs)
    assert torch.equal(arena.snapshot(), before)


def changed(metadata, field, change):
    return metadata._replace(**{field: change(getattr(metadata, field))})


def test_every_form_copies(arena):
    source = arena.source(3, 300, step=2)
    destinations = [arena.metadata(4, 320, padding=i) for i in range(14)]
    arena.require_like_reference(
        lambda: (
            copy_single(source, destinations[0]),
            copy_multi(source, destinations[1:4]),
            dsa_kernels.copy_metadata(source, destinations[4:9]),
            dsa_kernels.bind_metadata_copy(destinations[9:])(source),
        ),
        source,
        destinations,
    )


@pytest.mark.parametrize("field", FIELDS)
def test_dtype(arena, field):
    source, destination = arena.source(2, 64, expanded=4), arena.metadata(2, 64, expanded=4)
    name = field.replace("page_table", "page_indices") if field == "page_table" else field
    message = "must have dtype int32, but has int64"
    wrong = changed(source, field, torch.Tensor.long)
    refuses(arena, f"{name}_src {message}", copy_single, wrong, destination, 1)
    name = "page_table_1" if field == "page_table" else field
    wrong = changed(destination, field, torch.Tensor.long)
    refuses(arena, f"{name}_dst {message}", copy_single, source, wrong, 1)


@pytest.mark.parametrize("field", MULTI_ORDER)
def test_last_destination_too_short(arena, field):
    source, destinations = arena.source(4, 128), [arena.metadata(4, 128) for _ in range(3)]
    destinations[2] = changed(destinations[2], field, lambda tensor: tensor[:-1])
    name = "page_table_1" if field == "page_table" else field
    refuses(arena, f"{name}_dst2 must hold", copy_multi, source, destinations)


def test_source_one_column_wider_than_the_destination(arena):
    message = "page_table_1_dst must hold 2 rows of 101 columns, but has shape [2, 100]"
    refuses(arena, message, copy_single, arena.source(2, 101), arena.metadata(2, 100))
    message = "real_page_table_dst must hold 2 rows of 3 columns, but has shape [2, 2]"
    refuses(arena, message, copy_single, arena.source(2, 129), arena.metadata(2, 128), max_len=128)


def test_sizes_for_another_batch(arena):
    source, destination = arena.source(2, 64, expanded=8), arena.metadata(9, 99, expanded=36)
    for message, mode, sizes in [
        ("cache_seqlens_src must hold 3 elements", 0, {"bs": 3}),
        ("page_indices_src must hold 2 rows of 65 columns", 0, {"max_len": 65}),
        ("dsa_cache_seqlens_src must hold 12 elements", 1, {"seqlens_expanded_size": 12}),
        ("bs must be from 0 to", 0, {"bs": -1}),
        ("max_len must be from 0 to", 0, {"max_len": 2**40}),
        ("max_seqlen_k must be from 0 to", 2, {"max_seqlen_k": -1}),
        ("forward_mode must be 0 (decode), 1 (verify) or 2", 3, {}),
    ]:
        refuses(arena, message, copy_single, source, destination, mode, **sizes)


def test_a_later_group_is_checked_before_the_first_is_written(arena):
    destinations = [arena.metadata(2, 64) for _ in range(5)] + [arena.metadata(2, 63)]
    message = "destinations[5].page_table must hold 2 rows of 64 columns"
    refuses(arena, message, dsa_kernels.copy_metadata, arena.source(2, 64), destinations)


def test_missing_fields(arena):
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    bare = arena.metadata(2, 64, real=False)
    refuses(arena, "real_page_table_dst must be given when", copy_single, source, bare)
    refuses(arena, "seqlens_expanded_src must be given when", copy_single, source, destination, 1)
    half = source._replace(flashmla_metadata=None)
    refuses(arena, "flashmla_metadata_src must be given when", copy_single, half, destination)
    message = "destinations[1].real_page_table must be given when source.real_page_table is"
    refuses(arena, message, dsa_kernels.copy_metadata, source, [destination, bare])


def test_a_list_that_is_no_whole_number_of_destinations(arena):
    source, destination = arena.source(2, 64, flashmla=False), arena.metadata(2, 64)
    message = "destinations must have a multiple of 6 tensors, as the source has so many, but has 5"
    refuses(arena, message, _runtime.call, "copy_metadata", *source, [*destination[:5]])


def test_what_is_no_list_of_metadata():
    arena = Arena("cpu")
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    for destinations, message in [
        (destination, "destinations must be a list of Metadata, but is Metadata"),
        (None, "destinations must be a list of Metadata, but is NoneType"),
        (0, "destinations must be a list of Metadata, but is int"),
        ([destination, None], r"destinations\[1\] must be a Metadata, but is NoneType"),
        ([destination[:5]], r"destinations\[0\] must be a Metadata, but is tuple"),
    ]:
        with pytest.raises(TypeError, match=message):
            dsa_kernels.copy_metadata(source, destinations)
        with pytest.raises(TypeError, match=message):
            dsa_kernels.bind_metadata_copy(destinations)
    with pytest.raises(TypeError, match="source must be a Metadata, but is NoneType"):
        dsa_kernels.copy_metadata(None, [destination])


def test_layouts(arena):
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    for message, field, tensor in [
        ("page_table_1_dst must be 2-D", "page_table", arena.tensor(128)),
        ("cache_seqlens_dst must be 1-D", "cache_seqlens", arena.tensor(2, 1)),
        ("page_table_1_dst must not repeat", "page_table", arena.tensor(1, 64).expand(2, 64)),
        ("flashmla_metadata_dst must be cont", "flashmla_metadata", arena.tensor(99, 7, padding=1)),
    ]:
        refuses(arena, message, copy_single, source, destination._replace(**{field: tensor}))


def test_live_length_arguments(arena):
    source = arena.source(2, 64, expanded=8)
    copy = dsa_kernels.bind_metadata_copy([arena.metadata(2, 64, expanded=8)])
    message = "live_lengths must have one entry for each of the 8 rows"
    refuses(arena, message, copy, source, live_lengths=source.cache_seqlens)
    message = "live_lengths must have dtype int32"
    refuses(arena, message, copy, source, live_lengths=source.seqlens_expanded.long())
    refuses(arena, "page_size must be from 1 to", copy, source, page_size=0)


def test_bound_destinations_are_checked(arena):
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    copy = dsa_kernels.bind_metadata_copy([destination])
    refuses(arena, "destinations[0].page_table must hold 2 rows of 65", copy, arena.source(2, 65))
    wrong = changed(destination, "cu_seqlens_k", torch.Tensor.long)
    copy = dsa_kernels.bind_metadata_copy([destination, wrong])
    refuses(arena, "destinations[1].cu_seqlens_k must have dtype int32", copy, source)


def test_bound_copy_outlives_changes_to_the_callers_tensors(arena):
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    table = destination.page_table[:]
    copy = dsa_kernels.bind_metadata_copy([destination])
    destination.page_table.t_().set_()
    del destination
    copy(source)
    assert torch.equal(table, source.page_table)


@pytest.mark.parametrize(
    "move",
    [lambda table: table.resize_(4, 4096), torch.Tensor.share_memory_, ForkingPickler.dumps],
    ids=["resize", "share", "pickle"],
)
def test_bound_copy_follows_storage_that_moves(move):
    source = Arena("cpu").source(2, 64)
    destination = dsa_kernels.Metadata(*(t if t is None else torch.zeros_like(t) for t in source))
    copy = dsa_kernels.bind_metadata_copy([destination])
    address = destination.page_table.data_ptr()
    move(destination.page_table)
    assert destination.page_table.data_ptr() != address
    copy(source)
    assert torch.equal(destination.page_table.flatten()[:128], source.page_table.flatten())


def test_bound_copy_compiles():
    arena = Arena("cpu")
    source, destinations = arena.source(2, 64), [arena.metadata(3, 70) for _ in range(2)]
    copy = torch.compile(
        dsa_kernels.bind_metadata_copy(destinations), fullgraph=True, backend="aot_eager"
    )
    arena.require_like_reference(lambda: copy(source), source, destinations)


def test_limit(arena):
    source = arena.source(1, 1)
    source = source._replace(page_table=source.page_table.expand(2**21 + 1, 1))
    message = "the copy of source.page_table must have at most 2097152 rows"
    refuses(arena, message, dsa_kernels.copy_metadata, source, [arena.metadata(1, 1)])


@pytest.mark.gpu
def test_mixed_devices():
    arena = Arena("cuda")
    destination = changed(arena.metadata(2, 64), "cu_seqlens_k", torch.Tensor.cpu)
    message = "cu_seqlens_k_dst must be on the device of cache_seqlens_src (cuda:0), but is on cpu"
    refuses(arena, message, copy_single, arena.source(2, 64), destination)


def test_tensors_without_memory():
    arena = Arena("cpu")
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    zeros = torch._efficientzerotensor((2, 64), dtype=torch.int32)
    copy_single(source._replace(page_table=zeros), destination)
    assert not destination.page_table.any()

    def copy_from(table):
        copy_single(source._replace(page_table=table[1:]), destination)

    with pytest.raises(RuntimeError):  # torch cannot functionalise a write to an outside tensor.
        torch.func.functionalize(copy_from)(arena.source(3, 64).page_table)


def test_a_profile_shows_every_form():
    arena = Arena("cpu")
    source, destinations = arena.source(2, 64), [arena.metadata(2, 64) for _ in range(3)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        copy_single(source, destinations[0])
        copy_multi(source, destinations)
        dsa_kernels.copy_metadata(source, destinations)
        dsa_kernels.bind_metadata_copy(destinations)(source)
    assert sum("dsa_kernels" in event.name for event in profile.events()) == 4


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (0, "cache_seqlens_src must be a tensor, but is None"),
        (2, "page_indices_src must be a tensor, but is None"),
        (10, "cu_seqlens_k_dst must be given"),
    ],
)
def test_none_for_a_required_tensor(arena, index, message):
    arguments = list(single_arguments(arena.source(2, 64), arena.metadata(2, 64)))
    arguments[index] = None
    refuses(arena, message, dsa_kernels.fused_metadata_copy_cuda, *arguments)


@pytest.mark.parametrize(("index", "value"), [(2, [1, 2]), (19, 2.5), (19, 2**70)])
def test_what_is_no_tensor_or_integer_gets_torchs_error(index, value):
    arena = Arena("cpu")
    arguments = list(single_arguments(arena.source(2, 64), arena.metadata(2, 64)))
    arguments[index] = value
    before = arena.snapshot()
    with pytest.raises(dsa_kernels.UnsupportedError):
        dsa_kernels.fused_metadata_copy_cuda(*arguments)
    assert torch.equal(arena.snapshot(), before)


def test_no_reference_outlives_a_call():
    arena = Arena("cpu")
    source, destination = arena.source(2, 64), arena.metadata(2, 64)
    type_references = sys.getrefcount(torch.Tensor)
    dsa_kernels.copy_metadata(source, [destination])
    with pytest.raises(RuntimeError):
        copy_single(source, destination, bs=3)
    gained = sys.getrefcount(torch.Tensor) - type_references
    assert gained == 0
    assert {each._use_count() for each in (*source, *destination) if each is not None} == {1}
