"""The routed attention against SGLang's own way to FlashMLA, on the winners of its `Indexer`."""

from unittest import mock

import pytest
import torch

from dsa_kernels.integrations import counts
from dsa_kernels.integrations.sglang import attention as routing
from dsa_kernels.integrations.worker import WORKER
from helpers.ops_run import OpsRun
from helpers.sglang_attention import attend, queries, serve
from helpers.sglang_indexer import DRAFTS, K, Mode, backends

LENGTHS = [380, 129, K - 2]


def sglangs_result(server, batch, q, winners):
    with mock.patch.dict(WORKER.left, attention="for comparison"):
        server.backend.init_forward_metadata(batch)
        return attend(server, batch, q, winners)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours.float() - theirs.float()).norm() < 4e-3 * theirs.float().norm()


@pytest.mark.parametrize(
    ("mode", "heads", "padding"),
    [
        (Mode.DECODE, 16, 0),
        (Mode.TARGET_VERIFY, 8, 2),
        (Mode.DRAFT_EXTEND_V2, 8, 0),
        (Mode.EXTEND, 32, 1),
    ],
)
def test_every_phase_needs_no_plan_and_no_padding(mode, heads, padding):
    with serve(heads) as server:
        batch = server.eager(mode, LENGTHS, padding=padding)
        winners, q = server.forward(batch), queries(server, batch)
        with OpsRun() as ops, mock.patch.object(torch, "cat", side_effect=AssertionError):
            ours = attend(server, batch, q, winners)
        assert ops.names == ["sparse_attention"]
        assert server.plan.call_count == server.flash_mla.call_count == 0
        assert_close(ours, sglangs_result(server, batch, q, winners))
        assert server.plan.call_count == server.flash_mla.call_count == 1
    assert not ours[len(ours) - padding :].any()


def test_a_captured_call_is_right_after_sglang_refills_its_buffers():
    with serve(8) as server:
        batch = server.for_graph(Mode.TARGET_VERIFY, [DRAFTS + 1] * 3, in_capture=True)
        winners, q = server.forward(batch), queries(server, batch)
        with mock.patch.object(routing, "sparse_attention", wraps=routing.sparse_attention) as spy:
            ours = attend(server, batch, q, winners)
        batch = server.for_graph(Mode.TARGET_VERIFY, LENGTHS)
        winners.copy_(server.forward(batch))
        spy(*spy.call_args.args, **spy.call_args.kwargs)
        assert server.plan.call_count == 0
        assert_close(ours, sglangs_result(server, batch, q, winners))


def test_the_steps_of_a_draft_copy_their_metadata_without_a_plan():
    with serve(8) as server:
        drafts = backends.DeepseekSparseAttnMultiStepBackend(server.runner, 1, 5)
        drafts.init_cuda_graph_state(3, 3)
        for backend in drafts.attn_backends:
            backend.init_forward_metadata_out_graph(server.batch(Mode.DECODE, [1] * 3), True)
        batch = server.eager(Mode.DECODE, LENGTHS)
        winners, q = server.forward(batch), queries(server, batch)
        expected = attend(server, batch, q, winners)
        drafts.init_forward_metadata_out_graph(batch)
        for backend in drafts.attn_backends:
            assert torch.equal(attend(server, batch, q, winners, backend), expected)
        assert server.plan.call_count == 0


def test_a_rank_with_many_heads_keeps_flashmla_and_its_plan():
    with serve(64) as server, OpsRun() as ops:
        batch = server.eager(Mode.DECODE, LENGTHS)
        attend(server, batch, queries(server, batch), server.forward(batch))
        assert server.plan.call_count == server.flash_mla.call_count == 1
    assert "sparse_attention" not in ops.names
    (calls,) = (each for name, each in counts.call_counts().items() if name.endswith("flashmla_kv"))
    assert calls["handed_back"] == {"a rank has 64 heads, with which FlashMLA is faster": 1}


def test_names_each_unchecked_configuration():
    with serve(8) as server:
        assert not [*routing.obstacles(server.backend)]
        for name, value, reason in [
            ("dsa_kv_cache_store_fp8", False, "not in FP8"),
            ("kv_cache_dim", 528, "656 bytes"),
            ("attn_dcp_size", 2, "context parallelism"),
            ("hisparse_coordinator", object(), "HiSparse"),
            ("plans_padded_extend_rows", True, "Kimi"),
            ("dsa_index_topk", 8192, "at most 4096"),
        ]:
            with mock.patch.object(server.backend, name, value):
                assert reason in next(routing.obstacles(server.backend))


def test_a_late_refusal_never_reaches_flashmla_without_a_plan():
    with serve(8) as server:
        batch = server.eager(Mode.DECODE, LENGTHS)
        q = [each.half() for each in queries(server, batch)]
        with pytest.raises(RuntimeError, match=r"q must.*DSA_KERNELS_ATTENTION=off"):
            attend(server, batch, q, server.forward(batch))
