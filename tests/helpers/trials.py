"""Single calls of every kernel family as plain data, for soak.py and sanitize.py.

Whoever runs a trial chooses where its tensors live. Equal arguments give equal shapes, with
contents from torch's generator.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

import dsa_kernels
from dsa_kernels import reference
from helpers.indexer_batches import make_batch
from helpers.topk_checks import POISON, Batch
from helpers.topk_forms import FORMS, call_for
from helpers.topk_scores import make_row

# Between them these write every kind of output, and they launch no kernel of torch's.
TOPK_FORMS = [
    "topk",
    "op_transform_fused",
    "op_transform_ragged_fused",
    "deepseek_v4_sorted",
    "transform_paged",
    "transform_packed_v2",
]


@dataclass
class Trial:
    name: str
    launch: Callable  # Takes copies of `before`, and must leave them equal to `after`.
    before: list[torch.Tensor]
    after: list[torch.Tensor]


def as_bytes(tensor):
    return tensor.flatten().view(torch.uint8)


def topk_trial(device, form_name, dtype, k, width, windows, picks):
    """Row r holds `windows[picks[r]]`, a (distribution, length, start)."""
    form = FORMS[form_name]
    rows = [make_row(name, length, k, device, dtype) for name, length, _ in windows]
    starts = [start for *_, start in windows] if "starts" in form.takes else None
    distinct = call_for(form, Batch.of(rows, k, starts=starts, width=width))
    distinct.row_to_batch = None
    expected = dict(zip(["out", "raw"], form.expect(distinct), strict=True))

    picks = torch.tensor(picks, device=device)
    inputs = {
        name: getattr(distinct, name)[picks]
        for name in ("scores", "lengths", "starts", "offsets", "table")
        if getattr(distinct, name) is not None
    }
    if "row_to_batch" in form.takes:
        inputs |= {"table": distinct.table.contiguous(), "row_to_batch": picks.int()}
    if "cu_seqlens_q" in form.takes:
        inputs["cu_seqlens_q"] = torch.arange(len(picks) + 1, dtype=torch.int32, device=device)
    outputs = {name: expected[name][picks] for name in expected if name in ("out", *form.takes)}
    names = [*inputs, *outputs]

    def launch(*tensors):
        form.run(replace(distinct, **dict(zip(names, tensors, strict=True))))

    return Trial(
        f"{form_name} k={k} {dtype} {len(picks)}x{width} {windows}",
        launch,
        [*inputs.values(), *(torch.full_like(out, POISON) for out in outputs.values())],
        [*inputs.values(), *outputs.values()],
    )


def indexer_trial(device, requests, heads, k, is_decode, forced=0):
    """Each request is its causal rows and its greatest length. Some lengths and pages are wild."""
    batch = make_batch([(rows, -(-most // 64) * 64) for rows, most in requests], heads, device)
    batch.lengths.sub_(torch.randint_like(batch.lengths, 2) * (batch.lengths // 3))
    batch.lengths[0], batch.page_table[-1, 0] = 2**31 - 1, -1
    batch = batch.as_decode() if is_decode else batch
    options = {"slots": True, "sink_tokens": forced, "local_tokens": forced}
    winners = batch.topk(k, reference, **options)
    inputs = [*batch.tensors, *([] if is_decode else [batch.cu_seqlens_q])]

    def launch(out, q, weights, cache, table, lengths, cu_seqlens_q=None):
        tensors = q, weights, cache, table, lengths
        dsa_kernels.indexer_topk(*tensors, k, cu_seqlens_q=cu_seqlens_q, out=out, **options)

    name = f"indexer k={k} {heads} heads {requests}, {is_decode=}, {forced=}"
    return Trial(name, launch, [torch.full_like(winners, POISON), *inputs], [winners, *inputs])


def copy_trial(device, requests, columns, destinations, live_only):
    def metadata(spare_rows, spare_columns):
        rows, pages = requests + spare_rows, -(-columns // 64)
        shapes = {
            "cache_seqlens": [rows],
            "cu_seqlens_k": [rows + 1],
            "page_table": [rows, columns + spare_columns],
            "dsa_cache_seqlens": [rows],
            "dsa_cu_seqlens_k": [rows + 1],
            "seqlens_expanded": [rows],
            "real_page_table": [rows, pages + spare_columns],
            "flashmla_num_splits": [rows + 1],
            "flashmla_metadata": [132, 8],
        }
        return [
            torch.randint(columns + 9, shapes[name], dtype=torch.int32, device=device)
            for name in dsa_kernels.Metadata._fields
        ]

    def copy_with(function, tensors):
        fields = len(dsa_kernels.Metadata._fields)
        source, *targets = (
            dsa_kernels.Metadata(*tensors[first : first + fields])
            for first in range(0, len(tensors), fields)
        )
        live_lengths = source.cache_seqlens if live_only else None
        function(source, targets, live_lengths=live_lengths, page_size=64 if live_only else 1)

    # The first destination fits exactly, so that an overrun leaves its allocation.
    before = metadata(0, 0)
    for index in range(destinations):
        before += metadata(index, 4 * index)
    after = [tensor.clone() for tensor in before]
    copy_with(reference.copy_metadata, after)
    return Trial(
        f"copy {requests}x{columns} to {destinations}, {live_only=}",
        lambda *tensors: copy_with(dsa_kernels.copy_metadata, tensors),
        before,
        after,
    )


def rotary_trial(device, dtype, tokens, heads, head_size, skipped, is_neox, stores):
    """Rotates the last `head_size` of each query head. An odd `skipped` unaligns them."""
    key_heads, slots = 2, tokens + 2
    shapes = [(tokens, heads, skipped + head_size), *[(tokens, key_heads, head_size)] * 2]
    shapes += [(slots, key_heads * head_size)] * 2
    before = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
    # Some positions and slots are out of range.
    before += [
        torch.randn(64, head_size, device=device),
        torch.randint(-1, 65, (tokens,), device=device),
        torch.randperm(slots + 2, device=device)[:tokens] - 1,
    ]

    after = [tensor.clone() for tensor in before]
    query, key, value, keys, values, cache, positions, locations = after
    for rotated in (query[..., skipped:], key):
        rotated.copy_(reference.rotate(rotated, positions, cache, is_neox))
    if stores:
        reference.store(keys, locations, key)
        reference.store(values, locations, value)

    def launch(query, key, value, keys, values, cache, positions, locations):
        store = dsa_kernels.FusedSetKVBufferArg(
            value=value, k_buffer=keys, v_buffer=values, cache_loc=locations
        )
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            query[..., skipped:],
            key,
            cache,
            positions,
            is_neox=is_neox,
            fused_args=store if stores else None,
        )

    name = f"rotary {dtype} {tokens}x{heads}x({skipped}+{head_size}), {is_neox=}, {stores=}"
    return Trial(name, launch, before, after)
