"""The routed `Indexer` against SGLang's own scoring, through its `forward_cuda`."""

import sys
from unittest import mock

import pytest
import torch

from dsa_kernels.integrations import counts
from dsa_kernels.integrations.sglang import indexer as routing
from dsa_kernels.integrations.sglang import releases
from dsa_kernels.integrations.sglang.releases.adapter import UTILS_MODULE
from helpers.ops_run import OpsRun
from helpers.real_sglang import IS_OLD, RELEASE
from helpers.sglang_indexer import DRAFTS, K, Mode, backends, contexts, indexers, serve

PAGED_MODES = pytest.mark.parametrize(
    "mode", [Mode.DECODE, Mode.TARGET_VERIFY, Mode.DRAFT_EXTEND_V2], ids=lambda mode: mode.name
)
LENGTHS = [380, 129, K - 2]  # The second one's drafts cross a page's end.


def handed_back(method):
    (found,) = (each for name, each in counts.call_counts().items() if name.endswith(method))
    return found["handed_back"]


def check(server, batch):
    """We score, SGLang does not, and the result is the one that SGLang's scores give."""
    scorings = server.deep_gemm.scorings
    with OpsRun() as ops:
        ours = server.forward(batch)
    assert ops.names == ["indexer_topk"]
    assert server.deep_gemm.scorings == scorings
    with server.without_our_scoring():
        theirs = server.forward(batch)
    assert server.deep_gemm.scorings == scorings + 1
    assert torch.equal(ours, theirs)
    return ours


@PAGED_MODES
@pytest.mark.parametrize(("heads", "padding"), [(64, 0), (32, 2)])
def test_decode_and_speculation(mode, heads, padding):
    with serve(heads) as server:
        out = check(server, server.eager(mode, LENGTHS, padding=padding))
    assert (out[0] >= 64).all()
    assert (out[len(out) - padding :] == -1).all()


@pytest.mark.parametrize("prefill_backend", ["flashmla_kv", "flashmla_sparse"])
@pytest.mark.parametrize(
    ("lengths", "new_tokens"),
    [([70, 40], [70, 40]), (LENGTHS, [5, 66, 2]), ([300, 200], [1, 1])],
    ids=["prefill", "extend", "one token each"],
)
def test_prefill_and_extend(prefill_backend, lengths, new_tokens):
    with serve(32, prefill_backend) as server:
        batch = server.eager(Mode.EXTEND, lengths, new_tokens, padding=3)
        method = server.backend.get_topk_transform_method(Mode.EXTEND)
        assert method.name == ("RAGGED" if prefill_backend == "flashmla_sparse" else "PAGED")
        assert (check(server, batch)[-3:] == -1).all()


@pytest.mark.parametrize("mode", [Mode.TARGET_VERIFY, Mode.MIXED])
def test_positions_with_forced_tokens(mode):
    with serve(index_init_tokens=4, index_local_tokens=8) as server:
        server.backend.use_fused_topk = False
        out = check(server, server.eager(mode, LENGTHS))
    assert out[DRAFTS - 1, :4].tolist() == [0, 1, 2, 3]
    assert out[DRAFTS - 1, -8:].tolist() == list(range(372, 380))


def test_a_graphs_prefill_fills_the_front_of_its_buffer():
    with serve() as server:
        batch = server.eager(Mode.EXTEND, LENGTHS, [5, 6, 2], padding=3)
        method = server.indexer._get_topk_ragged
        with mock.patch.object(server.indexer, "_get_topk_ragged", wraps=method) as spy:
            expected = server.forward(batch)
        *first, q, weights, metadata = spy.call_args.args
        buffer = torch.full((20, K), -9, dtype=torch.int32)
        # SGLang cuts the padding from q here, but not from the weights.
        assert method(*first, q[:13], weights, metadata, buffer) is buffer
    assert torch.equal(buffer[:13], expected[:13])
    assert (buffer[13:] == -9).all()


@pytest.mark.parametrize(("fewest_limited", "limit"), [(8_000_000, None), (1000, 20_000 // 5)])
def test_a_large_prefill_keeps_to_sglangs_share_of_free_memory(fewest_limited, limit, monkeypatch):
    monkeypatch.setattr(routing, "_FEWEST_LIMITED_SCORES", fewest_limited)
    monkeypatch.setattr(indexers.Indexer, "_mqa_logits_budget_bytes", {})
    for module in (torch.cuda, torch.cpu):
        gpu = mock.Mock(return_value=mock.Mock(total_memory=80 << 30))
        monkeypatch.setattr(module, "get_device_properties", gpu, raising=False)
    monkeypatch.setattr(torch.cuda, "mem_get_info", free := mock.Mock(return_value=(20_000, 0)))
    with (
        serve() as server,
        mock.patch.object(routing, "indexer_topk", wraps=routing.indexer_topk) as spy,
    ):
        for _ in range(2):
            check(server, server.eager(Mode.EXTEND, LENGTHS, [5, 66, 2]))
    assert [call.kwargs["scratch_bytes"] for call in spy.call_args_list] == [limit] * 2
    assert free.call_count == bool(limit)


@PAGED_MODES
def test_a_captured_call_is_right_after_sglang_refills_its_buffers(mode):
    """A graph keeps the tensors of its capture, and runs no Python again."""
    with serve() as server:
        batch = server.for_graph(mode, [DRAFTS + 1] * 3, in_capture=True)
        with mock.patch.object(routing, "indexer_topk", wraps=routing.indexer_topk) as spy:
            server.forward(batch)
            (_, _, *captured), options = spy.call_args
            assert len(captured[1]) == 3, "a request's drafts share its table row"
            # The last request is the padding of a smaller batch, whose length SGLang sets to 1.
            padding = DRAFTS + 1 if mode == Mode.TARGET_VERIFY else 1
            for lengths in (LENGTHS, [65, 300, padding]):
                batch = server.for_graph(mode, lengths)
                expected = check(server, batch)
                spy(*spy.call_args.args[:2], *captured, **options)
                assert torch.equal(options["out"], expected)


@PAGED_MODES
def test_sglang_can_score_a_step_that_follows_ours(mode):
    with serve() as server:
        server.forward(server.for_graph(mode, [DRAFTS + 1] * 3, in_capture=True))
        batch = server.for_graph(mode, LENGTHS)
        ours = server.forward(batch)
        # The fake DeepGEMM fails on a stale schedule.
        server.indexer.dsa_enable_prefill_cp = True
        assert torch.equal(server.forward(batch), ours)
        assert server.deep_gemm.scorings == 1


def test_each_of_four_draft_steps_is_right_after_the_multi_backend_copy():
    """SGLang leaves three of the schedules stale here, which our scoring does not read."""
    with serve() as server:
        drafts = backends.DeepseekSparseAttnMultiStepBackend(server.runner, 1, 5)
        drafts.init_cuda_graph_state(3, 3)
        for backend in drafts.attn_backends:
            backend.init_forward_metadata_out_graph(server.batch(Mode.DECODE, [1] * 3), True)
        batch = server.eager(Mode.DECODE, LENGTHS)
        expected = check(server, batch)
        with OpsRun() as ops:
            drafts.init_forward_metadata_out_graph(batch)
        assert ops.names[0] == "copy_metadata"
        for backend in drafts.attn_backends:
            with contexts.forward_context(contexts.ForwardContext(attn_backend=backend)):
                assert torch.equal(server.forward(batch), expected)


def subclass(server, part):
    value = getattr(server, part)
    value.__class__ = type("Custom", (type(value),), {})


def change(part, name, value):
    def apply(server):
        owner = server.backend.forward_metadata if part == "step" else getattr(server, part)
        assert hasattr(owner, name)
        object.__setattr__(owner, name, value)

    return apply


def backend_named(value):
    return lambda server: setattr(
        server.backend, "dsa_topk_backend", type(server.backend.dsa_topk_backend)(value)
    )


UNCHECKED = [
    (lambda server: subclass(server, "indexer"), "the indexer is a Custom"),
    (lambda server: subclass(server, "backend"), "the attention backend is a Custom"),
    (lambda server: subclass(server, "pool"), "the cache is a Custom"),
    (change("pool", "page_size", 1), "a page has 1 tokens"),
    (change("indexer", "dsa_enable_prefill_cp", True), "context parallelism"),
    (change("backend", "hisparse_coordinator", object()), "HiSparse"),
    (change("indexer", "logits_with_pp_recv", True), "pipeline stage"),
    (
        change("indexer", "paged_mqa_logits_backend", indexers.DSAPagedMQALogitsBackend.CUTEDSL),
        "the scoring backend is cutedsl",
    ),
    (lambda server: delattr(server.indexer, "logits_with_pp_recv"), "a setting cannot be read"),
    (backend_named("flashinfer"), "the top-k backend is flashinfer"),
]
if not IS_OLD:
    UNCHECKED += [
        (change("indexer", "fp4_index_k", True), "FP4"),
        (change("pool", "use_fp4_indexer", True), "FP4"),
        (change("indexer", "linear_gate", object()), "FlashIndexer"),
        (change("backend", "attn_dcp_size", 2), "context parallelism"),
        (change("backend", "plans_padded_extend_rows", True), "Kimi K3.1"),
        (change("indexer", "tp_split_min_rows", 1024), "split among ranks"),
        (change("step", "shard_q_bounds", [0, 1]), "split among ranks"),
        (change("step", "indexer_logical_page_table", torch.zeros(1)), "pages are not"),
        (change("indexer", "sampled_prefill_topk", object()), "another scorer"),
    ]


@pytest.mark.parametrize(("apply", "reason"), UNCHECKED, ids=[reason for _, reason in UNCHECKED])
def test_an_unchecked_configuration_is_refused(apply, reason):
    with serve() as server:
        batch = server.eager(Mode.EXTEND, [40])
        apply(server)
        metadata = server.backend.get_indexer_metadata(1, batch)
        with pytest.raises(routing.UnsupportedError, match=reason):
            routing._ragged(
                releases.ADAPTERS[RELEASE], server.indexer, batch, 1, None, None, metadata
            )


def test_a_refused_call_keeps_sglangs_scoring_and_our_topk():
    with serve(heads=16) as server, OpsRun() as ops:
        for _ in range(2):
            server.forward(server.eager(Mode.DECODE, LENGTHS))
    assert server.deep_gemm.scorings == 2
    assert ops.names == ["topk"] * 2
    assert handed_back("_get_topk_paged") == {"the indexer has 16 heads": 2}


@pytest.mark.skipif(IS_OLD, reason="only AITER's store lays them out there")
@pytest.mark.parametrize("mode", [Mode.TARGET_VERIFY, Mode.EXTEND])
def test_on_rocm_we_read_the_pages_that_sglang_lays_out_for_aiter(mode):
    """SGLang's own store fills them. Its scorer is AITER's, so the plain pages give the answer."""
    accessor = sys.modules["sglang.kernels.ops.kvcache.dsa_index_k_cache"]
    with serve() as server:
        batch = server.eager(mode, LENGTHS)
        expected = server.forward(batch)
        cache = server.pool.get_index_k_with_scale_buffer(1)
        keys, scales = cache[:, : 64 * 128].clone(), cache[:, 64 * 128 :].clone()
        server.patch(accessor, "_use_aiter_preshuffle", True)
        server.patch(sys.modules[UTILS_MODULE], "aiter_can_use_preshuffle_paged_mqa", lambda: True)
        server.indexer.paged_mqa_logits_backend = indexers.DSAPagedMQALogitsBackend.AITER
        used = server.slots[batch.req_pool_indices].flatten().long()
        fp8 = keys.reshape(-1, 128).view(torch.float8_e4m3fn)
        server.pool.set_index_k_scale_buffer(
            1, used, fp8[used], scales.view(torch.float32).flatten()[used]
        )
        assert not torch.equal(cache[:, : 64 * 128], keys)
        assert torch.equal(server.forward(batch), expected)
        assert server.deep_gemm.scorings == 0
