"""The routed `IndexerKPool` against SGLang's own scoring, on the metadata that its backend builds.

SGLang's fused selection needs a GPU, so its unfused one selects, and maps through the token table.
"""

import contextlib
import importlib
import inspect
from unittest import mock

import pytest
import torch

from dsa_kernels import fast_topk_v2
from helpers import sglang_indexer
from helpers.ops_run import OpsRun
from helpers.sglang_indexer import CONTEXT, HIDDEN, K, Mode

pooled, kernels, plans = (
    importlib.import_module(f"sglang.srt.layers.attention.dsa.{name}")
    for name in ("dsa_indexer_kpool", "kpool_fp8_index", "kpool_plan")
)
POOL, HEADS = 4, 32
# Open pools of every size, the end of a page of pools, and rows with fewer pools than winners.
LENGTHS = [1500, 513, 6]


def _select(*, logits, page_table, page_table_row_index, topk, kpool, topk_v2_plan, **others):
    if page_table_row_index is not None:
        page_table = page_table[page_table_row_index]
    with mock.patch("sgl_kernel.fast_topk_v2", fast_topk_v2):
        return kernels._kpool_topk_unfused(
            logits=logits,
            page_table=page_table,
            page_table_row_index=None,
            topk=topk,
            kpool=kpool,
            group_topk=topk // kpool,
            **others,
        )


@contextlib.contextmanager
def serve():
    pooling = {"index_kpool_compress": True, "index_kpool_always_select_tail": True}
    with sglang_indexer.serve(HEADS, "fa3", index_kpool=POOL, **pooling) as server:
        server.indexer = pooled.IndexerKPool(
            HIDDEN,
            HEADS,
            128,
            64,
            K,
            HIDDEN,
            CONTEXT,
            1e4,
            1,
            None,
            skip_rope=True,
            config=server.config,
        )
        server.indexer.sm_count = 132
        server.patch(pooled, "deep_gemm", server.deep_gemm)
        server.patch(pooled, "_mqa_logits_row_chunks", lambda num_rows, **_: (slice(0, num_rows),))
        server.patch(kernels, "topk_from_pooled_history_logits", _select)
        server.patch(plans, "is_cuda", lambda: True)
        server.patch(plans, "build_kpool_topk_v2_plan", lambda _: None)
        server.patch(plans, "refresh_kpool_topk_v2_plan", lambda **_: None)
        server.patch(plans, "_DEEP_GEMM_MODULE", server.deep_gemm)
        tensor = torch.tensor
        server.patch(torch, "tensor", lambda *args, pin_memory=False, **rest: tensor(*args, **rest))
        yield server


@pytest.mark.parametrize(
    ("mode", "new_tokens", "is_mapped"),
    [
        (Mode.DECODE, None, True),
        (Mode.TARGET_VERIFY, None, True),
        (Mode.DRAFT_EXTEND_V2, None, False),
        (Mode.EXTEND, [8, 5, 6], True),
        (Mode.EXTEND, [4, 1, 2], False),
    ],
    ids=["decode", "verify", "draft-extend, as positions", "prefill", "prefill, as positions"],
)
def test_every_phase(mode, new_tokens, is_mapped):
    with serve() as server:
        server.backend.use_fused_topk = is_mapped
        batch = server.eager(mode, LENGTHS, new_tokens, padding=2)
        rows = len(batch.positions)
        q = torch.randn(rows, HEADS, 128).to(torch.float8_e4m3fn)
        metadata = server.backend.get_indexer_metadata(1, batch)
        arguments = server.indexer, batch, 1, q, torch.randn(rows, HEADS, 1), metadata
        name = "_get_topk_ragged_kpool_plan" if mode == Mode.EXTEND else "_get_topk_paged"
        method = getattr(pooled.IndexerKPool, name)
        with OpsRun() as ops:
            ours = method(*arguments)
        assert ops.names == ["indexer_topk"]
        assert torch.equal(ours, inspect.unwrap(method)(*arguments))
        assert server.deep_gemm.scorings == 1
    lengths = batch.positions[:-2] + 1
    kept = (lengths // POOL * POOL).clamp(max=K) + lengths % POOL
    assert (ours >= 0).sum(1).tolist() == [*kept.tolist(), 0, 0]
    assert ours.shape[1] == K + POOL - 1
