"""Plain torch in place of the GPU kernels that vLLM's sparse layer calls. It uses none of ours."""

import contextlib
import functools
from itertools import pairwise
from unittest import mock

import torch
from torch.nn.utils.rnn import pad_sequence
from vllm.v1.attention.ops import rocm_aiter_mla_sparse as rocm

FP8 = torch.float8_e4m3fn


def _request_keys(cache, pages, length, is_tiled=False):
    """The bytes of a request's first keys, and of their scales."""
    size = cache.shape[1]
    pages = cache[pages[: -(-length // size)].long()].flatten(1)
    keys, scales = pages[:, : 128 * size], pages[:, 128 * size :]
    keys = rocm._unshuffle_indexer_k_values(keys, size, 128) if is_tiled else keys
    return keys.reshape(-1, 128)[:length], scales.reshape(-1, 4)[:length]


def _gather(cache, keys, scales, table, bounds, is_tiled=False):
    for pages, (start, end) in zip(table, pairwise(bounds.tolist()), strict=True):
        found = _request_keys(cache, pages, end - start, is_tiled)
        keys.view(torch.uint8)[start:end], scales[start:end] = found


def _rocm_gather(*arguments, token_to_seq, cache_layout):
    _gather(*arguments, is_tiled=cache_layout != "NORMAL" and arguments[0].shape[1] > 1)


def _scores(q, weights, keys, scales):
    return weights @ (q.float() @ keys.float().T).relu() * scales


def _prefill_scores(q, kv, weights, starts, ends, width, logits_dtype):
    scores = torch.full((len(weights), width), torch.nan)
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        keys = (each[start:end] for each in kv)
        scores[row, : end - start] = _scores(q[0][row], weights[row], *keys)
    return scores


def _decode_scores(q, cache, weights, lengths, table, schedule, max_model_len, **options):
    q, is_tiled = q[0] if isinstance(q, tuple) else q, options.get("compress_ratio", 4) != 4
    scores = torch.full((q.shape[0] * q.shape[1], max_model_len), torch.nan)
    for row, length in enumerate(lengths.flatten().tolist()):
        if length:
            request, draft = divmod(row, q.shape[1])
            keys, scales = _request_keys(cache, table[request], length, is_tiled)
            found = keys.view(q.dtype), scales.view(torch.float32)[:, 0]
            scores[row, :length] = _scores(q[request, draft], weights[row], *found)
    return scores


def _pack(rows, counts):
    pieces = rows.view(torch.uint8)[: counts.sum()].split(counts.tolist())
    return pad_sequence(pieces, batch_first=True).view(rows.dtype)


def _unpack(packed, counts):
    return torch.cat([each[:count] for each, count in zip(packed, counts, strict=True)])


def _chunk_rows(bounds, lengths, _, bases, __, starts, ends, first, last, *___, **options):
    request = torch.repeat_interleave(bounds.diff())
    seen = lengths[request] - bounds[request + 1] + torch.arange(1, len(request) + 1)
    seen = seen if options["positions"] is None else options["positions"] + 1
    starts[:] = bases[request][first:last]
    ends[:] = starts + seen[first:last] // options["COMPRESS_RATIO"]


def _flatten_decode(lengths, row_lengths, table, row_table, counts, rows, each):
    row_lengths[:rows] = (lengths[:, None] + torch.arange(1 - each, 1)).clamp(min=0).flatten()
    row_table[:rows], counts[:rows] = table.repeat_interleave(each, 0), 1


def _requests_of_rows(bounds, out, mapped, rows):
    out[:mapped], out[mapped:rows] = torch.repeat_interleave(bounds.diff()), 0
    return out[:rows]


def _slots(requests, table, winners, out, counts, workspace_requests, starts, _, **options):
    size, places = options["BLOCK_SIZE"], winners.clamp(min=0).long()
    slots = table[requests].gather(1, places // size) * options["BLOCK_STRIDE_ROWS"] + places % size
    if options["HAS_PREFILL_WORKSPACE"]:
        gathered = starts[workspace_requests][:, None] + places
        slots = gathered.where(workspace_requests[:, None] >= 0, slots)
    out[:] = slots.where(winners >= 0, -1)
    if counts is not None:
        counts[:] = (winners >= 0).sum(1)


def _widen(tokens):
    scales = tokens[..., 512:528].contiguous().view(torch.float32).repeat_interleave(128, -1)
    rotated = tokens[..., 528:].contiguous().view(torch.bfloat16)
    return torch.cat([tokens[..., :512].view(FP8).float() * scales, rotated], -1)


def _attend(q, keys, slots, scale):
    scores = (q.float() @ keys.mT * scale).masked_fill(slots[..., None, :] < 0, -torch.inf)
    return (scores.softmax(-1).nan_to_num() @ keys[..., :512]).bfloat16(), scores.logsumexp(-1)


def _flash_mla(q, k_cache, indices, softmax_scale, **_):
    assert q.shape[2] in (64, 128)
    places = indices.clamp(min=0).long()
    out, lse = _attend(q, _widen(k_cache[places // 64, places % 64, 0]), indices, softmax_scale)
    return out, lse.mT


def _join(q, q_rope, out):
    out[:] = torch.cat([q, q_rope], -1)


def _unpinned(make, *shape, pin_memory=False, **options):
    return make(*shape, **options)


_INDEXER = "vllm.model_executor.layers.sparse_attn_indexer"
_BACKENDS = "vllm.v1.attention.backends.mla"
_STAND_INS = {
    "vllm._custom_ops.concat_mla_q": _join,
    "vllm._custom_ops.cp_gather_indexer_k_quant_cache": _gather,
    f"{_INDEXER}.fp8_fp4_mqa_logits": _prefill_scores,
    f"{_INDEXER}.fp8_fp4_paged_mqa_logits": _decode_scores,
    f"{_INDEXER}.pack_seq_triton": _pack,
    f"{_INDEXER}.unpack_seq_triton": _unpack,
    f"{rocm.__name__}.cp_gather_indexer_k_quant_cache_triton": _rocm_gather,
    f"{rocm.__name__}.rocm_fp8_paged_mqa_logits": _decode_scores,
    f"{_BACKENDS}.compressor_utils._COMPRESSED_SLOT_MAPPING_KERNEL": lambda *_: None,
    f"{_BACKENDS}.flashmla_sparse.flash_mla_with_kvcache": _flash_mla,
    f"{_BACKENDS}.flashmla_sparse.get_mla_metadata": lambda: (None, None),
    f"{_BACKENDS}.indexer._BUILD_PREFILL_CHUNK_METADATA_KERNEL": _chunk_rows,
    f"{_BACKENDS}.indexer._PREPARE_UNIFORM_DECODE_KERNEL": _flatten_decode,
    f"{_BACKENDS}.indexer._supports_native_decode": lambda rows: rows in (1, 2, 4),  # As on sm90.
    f"{_BACKENDS}.sparse_utils._CONVERT_REQ_INDEX_TO_GLOBAL_INDEX_KERNEL": _slots,
    f"{_BACKENDS}.sparse_utils._remap_tiling": lambda *_: (True, 0, 0, 0),
    "vllm.v1.attention.ops.metadata.compute_token_to_req_indices": _requests_of_rows,
    # The rest of a GPU.
    f"{_BACKENDS}.index_group.current_stream": mock.Mock(),
    "torch.Event": mock.Mock,
    "torch.Stream": lambda device: mock.MagicMock(),
    "torch.accelerator.current_device_index": lambda: 0,
    "torch.accelerator.empty_cache": lambda: None,
    "torch.cuda.is_current_stream_capturing": lambda: False,
    "torch.zeros": functools.partial(_unpinned, torch.zeros),
}


@contextlib.contextmanager
def standing_in():
    with contextlib.ExitStack() as stack:
        for name, stand_in in _STAND_INS.items():
            stack.enter_context(mock.patch(name, stand_in))
        yield
