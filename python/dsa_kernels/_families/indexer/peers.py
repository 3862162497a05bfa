"""The indexer beside its peers: scoring and selection together. Only the returned call is timed.

The peers' schedules, plans and gathered keys are made beforehand, although a server pays for them.
"""

import functools
import importlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import dsa_kernels
from dsa_kernels._bench import timing
from dsa_kernels._bench.case import Call, Case, Contender, Refused
from dsa_kernels._families.indexer.layout import HEAD_SIZE, PAGE_KEYS
from dsa_kernels._families.indexer.workload import IndexerWorkload, K
from dsa_kernels._families.topk.peers import sglang_contender, sglang_paged_topk

SGLANG_DEEP_GEMM, VLLM_DEEP_GEMM = "deep_gemm", "vllm.third_party.deep_gemm"
MOST_DRAFTS = 8  # A request of more rows is an extend or a prefill.
# From this many rows, DeepGEMM's prefill kernel fills the GPU and beats its paged one.
PREFILL_ROWS = 1024
KEY_BYTES = PAGE_KEYS * HEAD_SIZE

Scoring = Callable[[], Tensor]
# The runner compiles peers from several threads, and DeepGEMM does not promise to allow that.
_IN_DEEP_GEMM = threading.Lock()


def ours(module: Any, w: IndexerWorkload) -> Call:
    if reason := dsa_kernels.why_unsupported("indexer", w.q.device):
        raise Refused(reason)
    inputs = w.q, w.weights, w.cache, w.table, w.lengths
    options = {"cu_seqlens_q": w.cu_seqlens_q, "layout": w.layout, "out": w.new_output()}
    return functools.partial(module.indexer_topk, *inputs, K, slots=True, **options)


def _deep_gemm(name: str) -> Any:
    if not torch.version.cuda or torch.cuda.get_device_capability() != (9, 0):
        raise Refused("DeepGEMM is called here as it must be on sm90, and its other kernels differ")
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError:
        raise Refused(f"{name} is not installed") from None
    module.set_pdl(True)
    return module


def _locked(function: Callable[..., Tensor], *arguments: Any, **options: Any) -> Scoring:
    def call() -> Tensor:
        with _IN_DEEP_GEMM:
            return function(*arguments, **options)

    return call


def _multiprocessors() -> int:
    return int(torch.cuda.get_device_properties().multi_processor_count)


def _paged_scoring(w: IndexerWorkload, together: int, rows: slice = slice(None)) -> Scoring:
    """DeepGEMM's decode kernel on groups of so many rows. Only vLLM's build takes four."""
    q = w.q[rows].view(-1, together, *w.q.shape[1:])
    lengths, table = w.lengths[rows].view(-1, together), w.table[w.row_requests()[rows][::together]]
    inputs = w.cache.view(-1, PAGE_KEYS, 1, HEAD_SIZE + 4), w.weights[rows], lengths, table
    width = table.shape[1] * PAGE_KEYS
    module = _deep_gemm(VLLM_DEEP_GEMM if together == 4 else SGLANG_DEEP_GEMM)
    workers = _multiprocessors() // (2 if together == 4 else 1)
    schedule = _locked(module.get_paged_mqa_logits_metadata, lengths, PAGE_KEYS, workers)()
    if together == 4:
        return _locked(module.fp8_fp4_paged_mqa_logits, (q, None), *inputs, schedule, width)
    return _locked(module.fp8_paged_mqa_logits, q, *inputs, schedule, width, clean_logits=False)


def _gathered_scoring(w: IndexerWorkload) -> Scoring:
    """DeepGEMM's prefill kernel, for a single request."""
    module, pages = _deep_gemm(SGLANG_DEEP_GEMM), w.cache[w.table[0]]
    keys = pages[:, :KEY_BYTES].reshape(-1, HEAD_SIZE).view(torch.float8_e4m3fn)
    scales, starts = pages[:, KEY_BYTES:].flatten().view(torch.float32), torch.zeros_like(w.lengths)
    return _locked(
        module.fp8_mqa_logits, w.q, (keys, scales), w.weights, starts, w.lengths, clean_logits=False
    )


def _row_by_row_scoring(w: IndexerWorkload) -> Scoring:
    """SGLang 1.0.1 scores more rows than multiprocessors in chunks, and 0.5.16 does not."""
    whole, step = _paged_scoring(w, 1), _multiprocessors()
    if len(w.q) <= step:
        return whole
    chunks = [_paged_scoring(w, 1, slice(at, at + step)) for at in range(0, len(w.q), step)]
    releases: list[Scoring] = [whole, lambda: torch.cat([chunk() for chunk in chunks])]
    for release in releases:
        release()
    return min(releases, key=lambda release: timing.loop_time([release], 1, cold=False))


def sglang(v2: Any, w: IndexerWorkload) -> Call:
    os.environ["SGLANG_TOPK_V2_MODE"] = "1"  # Exact, which is also its default.
    out, requests = w.new_output(), w.row_requests()
    if w.requests[0][0] > MOST_DRAFTS:
        score, starts = _gathered_scoring(w), torch.zeros_like(w.lengths)
        select = functools.partial(
            v2.topk_transform_packed_v2,
            page_tables=w.table,
            row_starts=starts,
            row_to_batch=requests,
        )
    else:
        score, plan = _row_by_row_scoring(w), v2.plan_topk_v2(w.lengths)
        select = functools.partial(
            sglang_paged_topk(v2), page_tables=w.table[requests], metadata=plan
        )

    def call() -> Tensor:
        select(score(), w.lengths, out_page_indices=out, page_size=PAGE_KEYS)
        return out

    return call


def deep_gemm_at_its_best(_: Any, w: IndexerWorkload) -> Call:
    rows = w.requests[0][0]
    if rows >= PREFILL_ROWS:
        score = _gathered_scoring(w)
    else:
        score = _paged_scoring(w, rows if rows in (1, 4) else 2)
    return _then_our_topk(score, w)


def aiter(module: Any, w: IndexerWorkload) -> Call:
    """Its paged kernel, called as SGLang calls it, with each request's rows together."""
    if not torch.version.hip:
        raise Refused("aiter runs on AMD GPUs")
    rows, width = w.requests[0][0], w.table.shape[1] * PAGE_KEYS
    if rows > MOST_DRAFTS or any(count != rows for count, _ in w.requests):
        raise Refused("servers give its paged kernel only decode and verify")
    q, cache = w.q.view(-1, rows, *w.q.shape[1:]), w.cache.view(-1, PAGE_KEYS, 1, HEAD_SIZE + 4)
    scores, last_lengths = w.weights.new_empty(len(w.q), width), w.lengths[rows - 1 :: rows]
    inputs = q, cache, w.weights, scores, last_lengths.contiguous(), w.table, width

    def score() -> Tensor:
        module.deepgemm_fp8_paged_mqa_logits(*inputs, Preshuffle=True, KVBlockSize=PAGE_KEYS)
        return scores

    return _then_our_topk(score, w)


def _then_our_topk(score: Scoring, w: IndexerWorkload) -> Call:
    options: dict[str, Any] = {
        "lengths": w.lengths,
        "page_table": w.table,
        "page_size": PAGE_KEYS,
        "table_rows": None if w.cu_seqlens_q is None else w.row_requests(),
        "out": w.new_output(),
    }
    return lambda: dsa_kernels.topk(score(), K, **options)


def pytorch(_: Any, w: IndexerWorkload) -> Call:
    """Eager, in fp32, a request at a time. It is told the lengths, and gets ready-made masks."""
    counts = [rows for rows, _ in w.requests]
    masks = [
        torch.arange(last, device=w.q.device) >= lengths[:, None]
        for (_, last), lengths in zip(w.requests, torch.split(w.lengths, counts), strict=True)
    ]

    def call() -> Tensor:
        slots = []
        pieces = (torch.split(each, counts) for each in (w.q, w.weights))
        for q, weights, table, mask in zip(*pieces, w.table, masks, strict=True):
            pages = w.cache[table[: mask.shape[1] // PAGE_KEYS]]
            keys = pages[:, :KEY_BYTES].view(q.dtype).float()
            if w.layout == "tiled":
                keys = keys.view(-1, HEAD_SIZE // 16, 16, 16).transpose(1, 2)
            keys = keys.reshape(-1, HEAD_SIZE)
            scales = pages[:, KEY_BYTES:].view(torch.float32).flatten()
            scores = (weights[:, None] @ (q.float() @ keys.T).relu_())[:, 0] * scales
            chosen = scores.masked_fill_(mask, -torch.inf).topk(K, sorted=False).indices
            slots.append(table[chosen // PAGE_KEYS] * PAGE_KEYS + chosen % PAGE_KEYS)
        return torch.cat(slots)

    return call


CONTENDERS = {
    "ours": Contender("dsa_kernels", ours),
    "sglang": sglang_contender(sglang),
    "deepgemm": Contender(SGLANG_DEEP_GEMM, deep_gemm_at_its_best, needs_gpu=True),
    "aiter": Contender("aiter.ops.triton.pa_mqa_logits", aiter, needs_gpu=True),
    "torch": Contender("torch", pytorch),
}


@dataclass(frozen=True)
class IndexerCase(Case):
    contenders = CONTENDERS

    set: str
    label: str
    heads: int
    requests: tuple[tuple[int, int], ...]  # Each one's causal rows, and the length of the last.
    capacity: int = 0  # The least that the page table covers.
    caches: int = 1
    calls: int = 1
    always_loops: bool = True

    @property
    def name(self) -> str:
        return f"{self.set} {self.label} h{self.heads}"

    @property
    def elements(self) -> int:
        """A score costs about as much as 32 of top-k's elements."""
        return 32 * sum(rows * length for rows, length in self.requests)

    def smallest(self) -> "IndexerCase":
        """DeepGEMM's other kernels take seconds each, and compile when they are first called."""
        return type(self)("", "", 64, ((1, 8192),))

    def workload(self, device: str) -> IndexerWorkload:
        width = max(self.capacity, *(length + -length % 64 for _, length in self.requests))
        caches = self.caches if device == "cuda" else 1
        return IndexerWorkload.gaussian(self.requests, self.heads, width, caches, device)


CASES: list[Case] = [
    IndexerCase("indexer-decode", "1x32K", 64, ((1, 32768),), capacity=131072, calls=10),
    IndexerCase("indexer-decode", "8x32K", 64, ((1, 32768),) * 8, capacity=131072, calls=10),
    IndexerCase("indexer-verify", "8x32K", 32, ((4, 32768),) * 8, capacity=131072, calls=10),
    IndexerCase("indexer-extend", "64x32K", 64, ((64, 32768),), calls=10),
]
