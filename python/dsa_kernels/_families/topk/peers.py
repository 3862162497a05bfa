"""How each contender is called on a top-k workload. Only the returned call is timed."""

import functools
import importlib
import os
from typing import Any

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._bench.case import Call, Contender, Refused
from dsa_kernels._families.topk.workload import TopkWorkload


def _writing(out: Tensor, launch: Call) -> Call:
    def call() -> Tensor:
        launch()
        return out

    return call


def _one_query_each(w: TopkWorkload) -> Tensor:
    return torch.arange(len(w.scores) + 1, dtype=torch.int32, device=w.scores.device)


def memory_bound(_: Any, w: TopkWorkload) -> Call:
    if w.scores.is_cuda:
        memory_bounds = importlib.import_module("benchmarks.memory_bounds")
        call: Call = memory_bounds.read(w.scores, w.starts + w.lengths)
        return call
    return w.scores.view(torch.float32).flatten()[: w.live_bytes // 4].sum


def ours(_: Any, w: TopkWorkload) -> Call:
    """The ops behind the wrappers, so that the output can start out poisoned."""
    ops, out = _runtime.ops, w.new_output()
    arguments: tuple[Any, ...]
    if w.table is None:
        op = ops.fast_topk_transform_ragged_fused
        arguments = (w.scores, w.lengths, out, w.starts, w.starts)
    elif w.is_sorted:
        op = ops.deepseek_v4_topk_transform_512
        arguments = (w.scores, w.lengths, w.table, out, w.page_size, None, True)
    elif w.page_size == 1:
        op = ops.fast_topk_transform_fused
        arguments = (w.scores, w.lengths, out, w.table, _one_query_each(w), None)
    else:
        op = ops.paged_topk
        arguments = (w.scores, w.lengths, w.table, out, w.page_size, None, None, None)
    return _writing(out, lambda: op(*arguments))


def our_positions(module: Any, w: TopkWorkload) -> Call:
    return functools.partial(module.topk, w.scores, w.k, lengths=w.lengths, out=w.new_output())


def sglang(v2: Any, w: TopkWorkload) -> Call:
    os.environ["SGLANG_TOPK_V2_MODE"] = "1"  # Exact, which is also its default.
    out = w.new_output()
    if w.table is None:
        return _writing(
            out,
            lambda: v2.topk_transform_ragged_v2(
                w.scores, w.lengths, out_offsets=w.starts, out_indices=out, row_starts=w.starts
            ),
        )
    if w.scores.dtype != torch.float32:
        raise Refused("its paged form takes fp32 only")
    plan = v2.plan_topk_v2(w.lengths)
    return _writing(
        out,
        lambda: v2.topk_transform_paged_v2(w.scores, w.lengths, w.table, out, w.page_size, plan),
    )


def deepselect(module: Any, w: TopkWorkload) -> Call:
    if not module.is_deep_select_supported():
        raise Refused("it has no code for this GPU")
    if w.starts.any():
        raise Refused("it takes no row starts")
    out = w.new_output()
    if w.table is None:
        return lambda: module.topk(
            w.scores, w.k, end=w.lengths, output_idx=out, output_idx_offset=w.starts
        )[1]
    return lambda: module.topk_page_transform(
        w.scores, w.k, page_table=w.table, page_size=w.page_size, end=w.lengths, output_idx=out
    )


def flashinfer(module: Any, w: TopkWorkload) -> Call:
    if w.table is None:
        starts = w.starts if w.starts.any() else None  # Starts rule out its faster paths.
        return lambda: module.top_k_ragged_transform(
            w.scores, w.starts, w.lengths, w.k, row_starts=starts
        )
    return lambda: module.top_k_page_table_transform(
        w.scores, w.table, w.lengths, w.k, page_size=w.page_size
    )


def sgl_kernel(module: Any, w: TopkWorkload) -> Call:
    if (w.k, w.scores.dtype, w.page_size) != (2048, torch.float32, 1):
        raise Refused("it takes only k = 2048, fp32 and page size 1")
    if w.table is None:
        return lambda: module.fast_topk_transform_ragged_fused(
            w.scores, w.lengths, w.starts, w.k, w.starts
        )
    queries = _one_query_each(w)
    return lambda: module.fast_topk_transform_fused(w.scores, w.lengths, w.table, queries, w.k)


def pytorch(_: Any, w: TopkWorkload) -> Call:
    """Unlike the others it is told the lengths: it gets a trimmed view and a ready-made mask."""
    ends = w.starts + w.lengths
    scores = w.scores[:, : int(ends.max())]
    columns = torch.arange(scores.shape[1], dtype=torch.int32, device=scores.device)
    outside = (columns < w.starts[:, None]) | (columns >= ends[:, None])
    needs_mask = bool(outside.any())

    def call() -> Tensor:
        live = scores.masked_fill(outside, -torch.inf) if needs_mask else scores
        chosen = live.topk(w.k, sorted=False).indices
        if w.table is None:
            return chosen
        if w.page_size == 1:
            return w.table.gather(1, chosen)
        return w.table.gather(1, chosen // w.page_size) * w.page_size + chosen % w.page_size

    return call


def pytorch_padding(w: TopkWorkload) -> str:
    given, live = len(w.scores) * int((w.starts + w.lengths).max()), int(w.lengths.sum())
    return f"given {given:,} scores where the rows hold {live:,}" if given > live else ""


CONTENDERS = {
    "memory": Contender("torch", memory_bound),
    "ours": Contender("dsa_kernels", ours),
    # What gfx942 runs: no clusters, and 48 KiB of shared memory.
    "portable": Contender(
        "dsa_kernels",
        ours,
        needs_gpu=True,
        context=lambda: _runtime.library.limit_devices(1, 48 * 1024),
    ),
    "sglang": Contender("sglang.kernels.ops.attention.dsv4.topk", sglang, needs_gpu=True),
    "deepselect": Contender("sglang.kernels.ops.attention.deep_select", deepselect, needs_gpu=True),
    "flashinfer": Contender("flashinfer.topk", flashinfer, needs_gpu=True),
    "sgl-kernel": Contender("sgl_kernel", sgl_kernel, needs_gpu=True),
    "torch": Contender("torch", pytorch, padding=pytorch_padding),
}
# Their peers' times are in recorded_peers.py.
RAW_CONTENDERS = {"memory": CONTENDERS["memory"], "ours": Contender("dsa_kernels", our_positions)}
