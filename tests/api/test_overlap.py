"""A tensor that is written shares no memory with another. Slices of one may interleave."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dsa_kernels
from dsa_kernels import UnsupportedError
from helpers.copy_cases import Arena
from helpers.indexer_batches import make_batch


def refuses(first, second, call, *args, **kwargs):
    names = f"({first} must not share memory with {second}|{second} .* with {first})"
    with pytest.raises(UnsupportedError, match=names):
        call(*args, **kwargs)


def test_topk():
    scores, table = torch.randn(2, 8), torch.zeros(2, 8, dtype=torch.int32)
    topk, out = dsa_kernels.topk, torch.zeros(2, 4, dtype=torch.int32)
    refuses("out", "out_positions", topk, scores, 4, out=out, out_positions=out)
    refuses("out", "page_table", topk, scores, 4, out=table[:, 3:7], page_table=table)
    refuses("out", "page_table", topk, scores, 4, out=table[:, 3:7], page_table=table[:, :4])
    refuses("out", "lengths", topk, scores, 4, out=out, lengths=out[1, :2])
    refuses("out", "scores", topk, scores, 4, out=scores.view(torch.int32)[:, :4])
    refuses("out_values", "scores", topk, scores, 8, out_values=scores)
    topk(scores, 4, out=table[:, 4:], page_table=table[:, :4], page_size=2)
    topk(scores, 4, out=table[:, 4:], out_positions=table[:, :4])


def test_an_output_may_be_a_lazy_copy_of_an_input():
    table = torch.arange(4, dtype=torch.int32)[None]
    out = dsa_kernels.topk(torch.ones(1, 2), 4, page_table=table, out=table._lazy_clone())
    assert out.tolist() == [[0, 1, -1, -1]] and table.tolist() == [[0, 1, 2, 3]]


def test_the_indexer():
    batch = make_batch([(3, 100), (1, 70)], 32)
    refuses("out", "cache", batch.topk, 8, out=batch.cache.view(torch.int32)[:4, :8])
    refuses("out", "lengths", batch.topk, 1, out=batch.lengths[:, None])


def test_rotary():
    positions, cache, projected = torch.arange(3), torch.ones(3, 8), torch.ones(3, 6, 8)
    q, k, value = projected.chunk(3, dim=1)
    rotate, keys, values = dsa_kernels.rotary_embedding, *torch.ones(2, 3, 2, 8)
    refuses("query", "key", rotate, positions, q, q, 8, cache)
    refuses("query", "key", rotate, positions, q, projected[:, 1:3], 8, cache)
    refuses("query", "cos_sin_cache", rotate, positions, cache, None, 8, cache)

    def store(*tensors):
        fused = dsa_kernels.FusedSetKVBufferArg(*tensors, positions)
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            q, k, cache, positions, is_neox=True, fused_args=fused
        )

    refuses("k_buffer", "v_buffer", store, value, keys, keys)
    refuses("value", "k", store, k, keys, values)
    store(value, keys, values)
    op = torch.ops.dsa_kernels.apply_rope_pos_ids_cos_sin_cache
    with pytest.raises(RuntimeError, match="must not share memory"):
        op(q, k, k, q, cache, positions, False, False, None, None, None, None)


def test_the_copy():
    arena, copy = Arena("cpu"), dsa_kernels.copy_metadata
    source, first, second = arena.source(2, 64), arena.metadata(2, 64), arena.metadata(2, 64)
    zero, one = r"destinations\[0\].\w+", r"destinations\[1\].\w+"
    refuses(zero, one, copy, source, [first, second._replace(page_table=first.page_table)])
    crossed = first._replace(cache_seqlens=source.dsa_cache_seqlens)
    refuses(zero, "source.dsa_cache_seqlens", copy, source, [crossed])
    refuses(zero, "live_lengths", copy, source, [first], live_lengths=first.cache_seqlens)
    copy(source._replace(dsa_cache_seqlens=source.cache_seqlens), [first])
    copy(source, [source, first])


@st.composite
def views(draw):
    """The strides and offset of [3, 2, 2] elements that are all different."""
    head = draw(st.integers(2, 7))
    token = draw(st.integers(head + 2, 14))
    return (token, head, 1), draw(st.integers(0, 30))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(views(), views())
def test_only_a_true_overlap_is_refused_and_any_of_whole_rows_with_one_stride(first, second):
    memory = torch.arange(80.0)
    q, k = (memory.as_strided((3, 2, 2), *view) for view in (first, second))
    overlap = bool(set(q.flatten().tolist()) & set(k.flatten().tolist()))
    try:
        dsa_kernels.rotary_embedding(torch.arange(3), q, k, 2, torch.ones(3, 2))
    except UnsupportedError:
        assert overlap
    else:
        assert not (overlap and first[0] == second[0] and q.stride(1) == 2)
