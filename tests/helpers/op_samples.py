"""Valid arguments for every op, at a size that the caller picks."""

import torch

from helpers.indexer_batches import make_batch

K, PAGE_SIZE = 16, 4
HEADS, HEAD_SIZE = 2, 32
POISON = -99


def poisoned(*shape):
    return torch.full(shape, POISON, dtype=torch.int32)


def integers(high, *shape):
    return torch.randint(high, shape, dtype=torch.int32)


def topk_samples(rows):
    width = 50 * rows
    scores = torch.randn(rows, width)
    lengths, starts = integers(width // 2, rows) + 1, integers(width // 2, rows)
    offsets, table = integers(1000, rows), integers(1000, rows, width)
    requests, bounds = integers(rows, rows), torch.arange(rows + 1, dtype=torch.int32)
    out, raw = poisoned(rows, K), poisoned(rows, K)
    return {
        "topk": (scores, out, lengths, starts),
        "general_topk": (
            *(scores, out, lengths, starts, None, table, PAGE_SIZE, requests),
            *(raw, torch.zeros(rows, K)),
        ),
        "fast_topk": (scores, out, lengths, None),
        "fast_topk_transform_fused": (scores, lengths, out, table, bounds, starts),
        "fast_topk_transform_ragged_fused": (scores, lengths, out, offsets, starts),
        "deepseek_v4_topk_transform_512": (scores, lengths, table, out, PAGE_SIZE, raw),
        "paged_topk": (scores, lengths, table, out, PAGE_SIZE, raw, starts, requests),
        "ragged_topk": (scores, lengths, offsets, out, starts),
    }


def copy_samples(rows):
    width = 20 * rows
    shapes = {  # In upstream's order.
        "cache_seqlens": (rows,),
        "cu_seqlens_k": (rows + 1,),
        "page_table": (rows, width),
        "dsa_cache_seqlens": (rows,),
        "seqlens_expanded": (rows,),
        "dsa_cu_seqlens_k": (rows + 1,),
        "real_page_table": (rows, width // PAGE_SIZE),
        "flashmla_num_splits": (rows + 1,),
        "flashmla_metadata": (11, 8),
    }
    source = {name: integers(width, *shape) for name, shape in shapes.items()}
    targets = [{name: poisoned(*shape) for name, shape in shapes.items()} for _ in range(3)]
    multi = [name for name in shapes if name != "seqlens_expanded"]
    listed = [*multi[:5], "seqlens_expanded", *multi[5:]]
    live = (integers(width, rows) + 1, PAGE_SIZE)
    return {
        "fused_metadata_copy_cuda": (
            *source.values(),
            *targets[0].values(),
            *(1, rows, -1, width, rows),
        ),
        "fused_metadata_copy_multi_cuda": (
            *(each[name] for each in (source, *targets) for name in multi),
            *(rows, width, rows),
        ),
        "copy_metadata": (
            *(source[name] for name in listed),
            *([each[name] for each in targets[:2]] for name in listed),
            *live,
        ),
        "copy_metadata_flat": (
            *(source[name] for name in listed),
            [each[name] for name in listed for each in targets[:2]],
            *(2 ** len(listed) - 1, *live),
        ),
    }


def rotary_samples(tokens):
    q, q_out, k, k_out, value = (torch.randn(tokens, HEADS, HEAD_SIZE).half() for _ in range(5))
    cache, positions = torch.randn(99, HEAD_SIZE), integers(99, tokens).long()
    buffers = [torch.zeros(3 * tokens, HEADS * HEAD_SIZE).half() for _ in range(2)]
    store = (value, *buffers, torch.randperm(3 * tokens)[:tokens])
    return {
        "rotary_embedding": (positions, q, k, HEAD_SIZE, cache, True),
        "apply_rope_pos_ids_cos_sin_cache": (
            *(q, k, q_out, k_out, cache, positions, True, False),
            *store,
        ),
        "apply_rope_inplace": (q, k, cache, positions, False, 0, *store),
    }


def indexer_samples(rows):
    batch = make_batch([(rows - 3, 130 * rows), (2, 70), (1, 30 * rows)], heads=32)
    batch.cache[batch.cache & 0x7F == 0x7F] = 0  # No NaN, which would differ from itself.
    inputs = (*batch.tensors, batch.cu_seqlens_q)
    return {
        "indexer_scores": (*inputs, torch.zeros(rows, 64 * batch.page_table.shape[1])),
        "indexer_topk": (*inputs, integers(1000, rows), False, 1, 2, poisoned(rows, K)),
    }


def sample(name, size, device="cpu"):
    """Every tensor that the op may write is present, and the op changes it."""
    families = (topk_samples, copy_samples, rotary_samples, indexer_samples)
    arguments = next(samples[name] for make in families if name in (samples := make(size)))
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda each: each.to(device), arguments)
