"""Top-k beside its peers. Only the returned call is timed."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._bench.case import Call, Case, Contender, Refused
from dsa_kernels._families.topk.workload import TopkWorkload

K = 2**10
VLLM_WORKSPACE_BYTES = 2**20


def _writing(out: Tensor, launch: Call) -> Call:
    def call() -> Tensor:
        launch()
        return out

    return call


def _one_query_each(w: TopkWorkload) -> Tensor:
    return torch.arange(len(w.scores) + 1, dtype=torch.int32, device=w.scores.device)


def ours(module: Any, w: TopkWorkload) -> Call:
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
        op = module.topk_transform_paged
        arguments = (w.scores, w.lengths, w.table, out, w.page_size)
    return _writing(out, lambda: op(*arguments))


def our_positions(module: Any, w: TopkWorkload) -> Call:
    return functools.partial(module.topk, w.scores, w.k, lengths=w.lengths, out=w.new_output())


def sglang_paged_topk(v2: Any) -> Any:
    """Releases before 1.0 have the second name."""
    return getattr(v2, "topk_transform_paged_v2", None) or v2.topk_transform_512_v2


def sglang(v2: Any, w: TopkWorkload) -> Call:
    os.environ["SGLANG_TOPK_V2_MODE"] = "1"  # Exact, which is also its default.
    out = w.new_output()
    if w.table is None:
        if not hasattr(v2, "topk_transform_ragged_v2"):
            raise Refused("this release has the paged form only")
        return _writing(
            out,
            lambda: v2.topk_transform_ragged_v2(
                w.scores, w.lengths, out_offsets=w.starts, out_indices=out, row_starts=w.starts
            ),
        )
    if w.scores.dtype != torch.float32:
        raise Refused("its paged form takes fp32 only")
    plan, select = v2.plan_topk_v2(w.lengths), sglang_paged_topk(v2)
    return _writing(out, lambda: select(w.scores, w.lengths, w.table, out, w.page_size, plan))


def sglang_contender(bind: Callable[[Any, Any], Call]) -> Contender:
    module, older = "sglang.kernels.ops.attention.dsv4.topk", "sglang.jit_kernel.dsv4.topk"
    return Contender(module, bind, needs_gpu=True, older_module=older)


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


def per_row_decode(module: Any, w: TopkWorkload) -> Call:
    """vLLM's kernel for any GPU, and AITER's of the same signature."""
    out, rows = w.new_output(), len(w.scores)
    arguments = w.scores, 1, w.lengths, out, rows, *w.scores.stride(), w.k
    return _writing(out, lambda: module.top_k_per_row_decode(*arguments))


def vllm_with_workspace(name: str, most_rows: int, _: Any, w: TopkWorkload) -> Call:
    """Its faster kernels for NVIDIA GPUs. They are told the longest length."""
    if not torch.version.cuda or len(w.scores) > most_rows:
        raise Refused(f"vLLM calls it on NVIDIA GPUs, for up to {most_rows} rows")
    out, workspace = w.new_output(), w.scores.new_zeros(VLLM_WORKSPACE_BYTES, dtype=torch.uint8)
    arguments = w.scores, w.lengths, out, workspace, w.k, int(w.lengths.max())
    return _writing(out, lambda: getattr(torch.ops._C, name)(*arguments))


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
    "ours": Contender("dsa_kernels", ours),
    "sglang": sglang_contender(sglang),
    "deepselect": Contender("sglang.kernels.ops.attention.deep_select", deepselect, needs_gpu=True),
    "flashinfer": Contender("flashinfer.topk", flashinfer, needs_gpu=True),
    "sgl-kernel": Contender("sgl_kernel", sgl_kernel, needs_gpu=True),
    "torch": Contender("torch", pytorch, padding=pytorch_padding),
}
POSITIONS_CONTENDERS = {
    "ours": Contender("dsa_kernels", our_positions),
    "vllm-per-row": Contender("vllm._custom_ops", per_row_decode, needs_gpu=True),
    **{
        f"vllm-{kind}": Contender(
            "vllm._custom_ops",
            functools.partial(vllm_with_workspace, f"{kind}_topk", most_rows),
            needs_gpu=True,
        )
        for kind, most_rows in (("cooperative", 32), ("persistent", 2**31))
    },
    "aiter": Contender("aiter.ops.topk", per_row_decode, needs_gpu=True),
    "torch": CONTENDERS["torch"],
}

# A decode graph is captured for the longest context, so the host never learns the live lengths.
DECODE_CAPACITY = 128 * K
# Whole pages, and a row pitch that every peer accepts.
WIDTH_MULTIPLE = 64


@dataclass(frozen=True)
class TopkCase(Case):
    contenders = CONTENDERS

    set: str
    label: str
    lengths: tuple[int, ...]
    k: int = 2048
    dtype: torch.dtype = torch.float32
    ragged: bool = False
    page_size: int = 1
    calls: int = 50
    cold: bool = False
    always_loops: bool = False
    capacity: int = DECODE_CAPACITY  # The least width of the scores.
    starts: tuple[int, ...] = ()
    is_sorted: bool = False

    @property
    def name(self) -> str:
        return self.label

    @property
    def elements(self) -> int:
        return sum(self.lengths)

    def smallest(self) -> "TopkCase":
        return type(self)("", "", (8 * K,) * 2, k=self.k, dtype=self.dtype, ragged=self.ragged)

    def shaped(self, normal: Tensor) -> Tensor:
        """The scores, from standard normal ones."""
        return normal

    def workload(self, device: str) -> TopkWorkload:
        rows = len(self.lengths)
        row_numbers = torch.arange(rows, dtype=torch.int32, device=device)
        starts = row_numbers.new_tensor(self.starts or [0] * rows)
        lengths = torch.tensor(self.lengths, dtype=torch.int32, device=device)
        width = max(int((starts + lengths).max()), self.capacity)
        width += -width % WIDTH_MULTIPLE
        scores = self.shaped(torch.randn(rows, width, device=device))
        table = None
        if not self.ragged:
            pages = width // self.page_size
            table = torch.randperm(pages, device=device).int() + row_numbers[:, None] * pages
        cold_calls = self.calls if self.cold else 0
        return TopkWorkload(
            scores.to(self.dtype),
            self.k,
            lengths,
            starts,
            table,
            self.page_size,
            cold_calls,
            self.is_sorted,
        )


class PositionsCase(TopkCase):
    contenders = POSITIONS_CONTENDERS


CASES: list[Case] = [
    TopkCase("paged", "decode 1x128K", (128 * K,)),
    TopkCase("paged", "decode 8x32K", (32 * K,) * 8),
    TopkCase("paged", "decode 64x128K", (128 * K,) * 64),
    TopkCase("serving", "prefill 1024x16K", (16 * K,) * 1024, ragged=True, capacity=0, calls=4),
    PositionsCase("raw", "positions 8x128K", (128 * K,) * 8, ragged=True),
    PositionsCase("raw", "positions 64x32K", (32 * K,) * 64, ragged=True),
]
