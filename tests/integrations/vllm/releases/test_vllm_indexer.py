"""The routes `indexer` and `v4_indexer`. The oracle is vLLM's own function, on the same step."""

import functools
import importlib
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from dsa_kernels.integrations.vllm import indexer, releases
from helpers import vllm_layers as vllm

pytestmark = pytest.mark.usefixtures("worker")
nvidia, rocm = map(importlib.import_module, (releases.INDEXER, releases.ROCM_INDEXER))
FNUZ = torch.float8_e4m3fnuz

# The drafts that the server allows, each request's new tokens and length, and rows of padding.
STEPS = {
    "decode": (0, [(1, 2048), (1, 129), (1, 128), (1, 1), (1, 700)], 0),
    "decode in a graph's batch": (0, [(1, 900), (1, 300), (0, 0), (0, 0)], 2),
    "decode with more rows than requests": (0, [(1, 900), (1, 300), (1, 9)], 1),
    "verify": (3, [(4, 1000), (4, 130), (4, 4)], 0),
    "verify in a graph's batch": (3, [(4, 1000), (4, 600), (0, 0)], 4),
    "verify with a request for each row": (2, [(3, 1000), (3, 513)], 0),
    "verify of uneven drafts": (2, [(3, 1000), (1, 513), (2, 640)], 2),
    "prefill": (0, [(9, 9), (20, 140), (7, 700), (3, 3)], 0),
    "prefill in several chunks": (0, [(5, 300), (150, 2000), (6, 1025)], 3),
    "all at once": (3, [(4, 800), (4, 200), (2, 500), (30, 1100)], 0),
}


class Model:
    """An indexer that is called through its op, as in DeepSeek-V4 and in every model on ROCm."""

    def __init__(self, is_v4, drafts=0, block_size=None, layout="plain", dtype=vllm.FP8, heads=32):
        self.block_size, ratio = block_size or (256 if is_v4 else 64), 4 if is_v4 else 1
        self.config, self.dtype, self.heads = vllm.settings(drafts=drafts), dtype, heads
        with vllm.configs.set_current_vllm_config(self.config):
            arguments = 132, torch.uint8, "keys", self.config.cache_config
            if is_v4:
                v4 = importlib.import_module(releases.V4_LAYER)
                keys = v4.DeepseekV4IndexerCache(*arguments, ratio)
            else:
                keys = vllm.v32.DeepseekV32IndexerCache(*arguments)
            self.op = nvidia.SparseAttnIndexer(
                *(keys, 128, "ue8m0", vllm.K, 128, vllm.LONGEST // ratio, 20_000),
                vllm.winners_buffer(),
                skip_k_cache_insert=True,
                compress_ratio=ratio,
            )
        keys.kv_cache = vllm.indexer_cache(self.block_size // ratio, layout, dtype, gap=192 * is_v4)
        self.builders = vllm.builders(self.config, self.block_size)

    def step(self, requests, padding=0):
        common = vllm.batch(requests, self.block_size, padding)
        self.q = vllm.queries(common.num_actual_tokens, 1, self.heads, self.dtype)
        return vllm.step(self.config, self.builders, common)

    def select(self, method="forward_cuda"):
        self.op.topk_indices_buffer.fill_(vllm.UNWRITTEN)
        getattr(self.op, method)(self.q.weights, self.q.index, None, self.q.weights)
        return self.op.topk_indices_buffer.clone()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setenv("VLLM_SPARSE_INDEXER_MAX_LOGITS_MB", "1")


@functools.cache
def hook_rocm():
    with mock.patch.object(torch.version, "hip", "7.2"):
        for route in ("indexer", "v4_indexer"):
            indexer.hook(route)
    vllm.torch_utils.direct_register_custom_op(
        "rocm_aiter_sparse_attn_indexer",
        rocm.rocm_aiter_sparse_attn_indexer,
        ["topk_indices_buffer"],
    )


@pytest.fixture
def on_rocm(monkeypatch):
    hook_rocm()
    monkeypatch.setitem(sys.modules, "vllm.platforms.rocm", mock.Mock())
    monkeypatch.setattr(nvidia.rocm_aiter_ops, "is_indexer_top_k_supported", lambda **_: False)


def assert_taken_and_right(select, route):
    ours = select()
    with vllm.without(route):
        assert torch.equal(ours, select())
    assert vllm.calls("sparse_attn_indexer") == {"taken": 1, "handed_back": {}}
    assert ours.max() >= vllm.K  # Some row had a choice.


@pytest.mark.parametrize(("drafts", "requests", "padding"), STEPS.values(), ids=STEPS)
def test_v32s_layer_selects_as_vllm_does(drafts, requests, padding):
    config = vllm.settings(drafts=drafts)
    layer, common = vllm.v32_layer(config), vllm.batch(requests, padding=padding)
    q = vllm.queries(common.num_actual_tokens, 8)
    with vllm.step(config, vllm.builders(config), common):
        assert_taken_and_right(lambda: vllm.run_layer(layer, q)[1], "indexer")


# With V4, a request of under four tokens has no key. vLLM fails on more rows than requests.
V4_STEPS = {name: each for name, each in STEPS.items() if "more rows" not in name} | {
    "prefill without keys": (0, [(3, 3), (8, 900), (2, 2), (2, 3), (9, 700), (3, 3)], 0),
    "a chunk without keys": (0, [(1, 800), (2, 2), (3, 3)], 0),
}


@pytest.mark.parametrize(("drafts", "requests", "padding"), V4_STEPS.values(), ids=V4_STEPS)
def test_v4_selects_as_vllm_does(drafts, requests, padding):
    model = Model(is_v4=True, drafts=drafts, heads=64)
    with model.step(requests, padding):
        assert_taken_and_right(model.select, "v4_indexer")


@pytest.mark.usefixtures("on_rocm")
@pytest.mark.parametrize(
    ("is_v4", "block_size", "layout", "dtype"),
    [(False, 64, "tiled", FNUZ), (False, 16, "tiled", vllm.FP8), (True, 256, "plain", vllm.FP8)],
)
def test_rocm_selects_as_vllm_does(is_v4, block_size, layout, dtype, monkeypatch):
    monkeypatch.setattr(rocm, "FP8_DTYPE", dtype)
    model = Model(is_v4, 1, block_size, layout, dtype)
    with model.step([(2, 800), (2, 200), (3, 3), (30, 1100)], padding=2):
        route = "v4_indexer" if is_v4 else "indexer"
        assert_taken_and_right(lambda: model.select("forward_hip"), route)


def test_chunks_share_a_call_within_the_memory_that_the_dummy_run_reserves():
    model = Model(is_v4=False)
    with model.step([(150, 2000)]), mock.patch.object(indexer, "indexer_topk") as ours:
        assert len(nvidia.get_forward_context().attn_metadata["keys"].prefill.chunks) == 2
        model.select()
    ours.assert_called_once()
    spy = mock.patch("torch.empty", wraps=torch.empty)
    with vllm.set_forward_context(None, model.config), spy as reserve:
        model.select()
    assert reserve.call_args.args == (ours.call_args.kwargs["scratch_bytes"],)
    assert vllm.calls("sparse_attn_indexer") == {"taken": 1, "handed_back": {}}


@pytest.mark.parametrize(("is_v4", "drafts"), [(False, 3), (False, 2), (True, 0)])
def test_decode_launches_only_our_op_and_follows_vllms_buffers(is_v4, drafts):
    """A graph's replay keeps the arguments, and sees only what is written into them."""
    model = Model(is_v4, drafts)
    with model.step([(drafts + 1, 2000), (drafts + 1, 5)]):
        first = model.select()
        common = vllm.batch([(drafts + 1, 600), (drafts + 1, 1500)], model.block_size)
        model.builders["keys"].build(0, common)
        direct = mock.patch.object(
            torch.ops.vllm, "sparse_attn_indexer", nvidia.sparse_attn_indexer
        )
        with direct, vllm.Launches() as launches:
            model.op.forward_cuda(model.q.weights, model.q.index, None, model.q.weights)
        replayed = model.select()
    with vllm.step(model.config, model.builders, common), vllm.without("indexer", "v4_indexer"):
        assert torch.equal(replayed, model.select())
    assert not torch.equal(replayed, first)
    assert launches.names == ["indexer_topk"]


def test_a_piecewise_graph_breaks_around_our_call():
    model, capture = Model(is_v4=False), mock.Mock()
    capture.add_eager.return_value = model.op.topk_indices_buffer
    graphs = importlib.import_module("vllm.compilation.breakable_cudagraph")
    with model.step([(20, 900)]):
        with (
            mock.patch.object(graphs.BreakableCUDAGraphCapture, "current", lambda: capture),
            mock.patch.object(graphs, "weak_ref_tensor", lambda tensor: tensor),
        ):
            assert (model.select() == vllm.UNWRITTEN).all()
        (replay,) = capture.add_eager.call_args.args
        assert_taken_and_right(lambda: replay().clone(), "indexer")


def test_nothing_is_scored_for_a_prefill_that_attends_densely():
    model = Model(is_v4=False)
    model.op.dense_mha_metadata_layer_name = "attention"
    prefill = SimpleNamespace(route=nvidia.SparseMLAPrefillRoute.DENSE_MHA)
    with model.step([(20, 20)]):
        metadata = nvidia.get_forward_context().attn_metadata
        metadata["attention"] = SimpleNamespace(prefill=prefill, num_decode_tokens=0)
        assert (model.select() == vllm.UNWRITTEN).all()
    assert vllm.calls("sparse_attn_indexer")["taken"] == 1


def assert_handed_back(model, reason, method="forward_cuda"):
    """vLLM's function is stopped as it starts, since few of these cases run without a GPU."""
    name = "dcp_decode_logits_width" if method == "forward_hip" else "use_fused_mqa_topk"
    stop = mock.patch.object(nvidia, name, side_effect=InterruptedError)
    with model.step([(1, 900)]), stop, pytest.raises(InterruptedError):
        model.select(method)
    assert (model.op.topk_indices_buffer == vllm.UNWRITTEN).all()
    (found,) = vllm.calls("sparse_attn_indexer")["handed_back"]
    assert reason in found


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"use_pcp": True}, "context parallelism"),
        ({"dcp_world_size": 2}, "context parallelism"),
        ({"use_fp4_cache": True}, "FP4"),
        ({"candidate_blocks": torch.zeros(1), "candidate_block_size": 8}, "candidate blocks"),
        ({"logits_dtype": torch.bfloat16}, "scores are torch.bfloat16"),
        ({"topk_backend": "torch"}, "backend is torch"),
        ({"skip_k_cache_insert": False}, "stores keys"),
        ({"topk_tokens": 4096, "skip_topk_buffer_clear": True}, "k must be from 1 to 2048"),
    ],
)
def test_other_settings_go_to_vllm(changes, reason):
    model = Model(is_v4=False)
    vars(model.op).update(changes)
    assert_handed_back(model, reason)


def test_other_heads_go_to_vllm():
    assert_handed_back(Model(is_v4=True, heads=16), "16 heads")


def test_another_models_cache_goes_to_vllm():
    model = Model(is_v4=False)
    model.op.k_cache.__class__ = type("PooledCache", (type(model.op.k_cache),), {})
    assert_handed_back(model, "PooledCache")


def test_sm100s_scales_go_to_vllm():
    model = Model(is_v4=False)
    with mock.patch("vllm.utils.deep_gemm.mqa_logits_use_mx_scales", lambda: True):
        assert_handed_back(model, "exponent bytes")


@pytest.mark.usefixtures("on_rocm")
def test_rocms_pages_of_one_key_go_to_vllm():
    model = Model(is_v4=False)
    model.op.k_cache.kv_cache = model.op.k_cache.kv_cache.view(-1, 1, 132)
    assert_handed_back(model, "cache must have shape", "forward_hip")


@pytest.mark.usefixtures("on_rocm")
def test_v4_on_gfx942_goes_to_vllm():
    assert_handed_back(Model(is_v4=True, dtype=FNUZ), "stores e4m3fn keys", "forward_hip")
