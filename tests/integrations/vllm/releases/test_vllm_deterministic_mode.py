"""The route `deterministic_mode`, on DeepSeek-V3.2's own layer."""

import inspect
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from dsa_kernels.integrations.vllm import deterministic_mode
from dsa_kernels.integrations.worker import WORKER
from helpers import vllm_layers as vllm
from helpers.planted import one_wrong_bit, plant

pytestmark = pytest.mark.usefixtures("worker")
ATTENTION = vllm.FlashMLASparseBackend
INDEXER = sys.modules[deterministic_mode.INDEXER_BACKEND].DeepseekV32IndexerBackend


@pytest.fixture(autouse=True)
def mode(monkeypatch):
    """Starts it, and afterwards undoes all that it changes."""
    changed = [(vllm.v32.DeepseekV32Attention, "__init__")]
    for owner, name in changed + [(b, "supports_batch_invariance") for b in (ATTENTION, INDEXER)]:
        monkeypatch.setattr(owner, name, inspect.getattr_static(owner, name))
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    deterministic_mode.hook()


def test_vllm_admits_the_backends_for_this_layer_alone():
    def choose(*_, **__):
        assert ATTENTION.supports_batch_invariance()
        return ATTENTION

    assert not ATTENTION.supports_batch_invariance()
    with mock.patch("vllm.model_executor.layers.attention.mla_attention.get_attn_backend", choose):
        layer = vllm.v32_layer(vllm.settings(), backend=None)
    assert layer.indexer.k_cache.get_attn_backend().supports_batch_invariance()
    assert not any(each.supports_batch_invariance() for each in INDEXER.__subclasses__())


def test_short_prompts_do_not_take_dense_attention():
    choice = "vllm.model_executor.layers.attention.mla_attention.get_mla_prefill_backend"
    with mock.patch(choice) as dense:
        layer = vllm.v32_layer(vllm.settings())
    dense.assert_not_called()
    assert (layer.prefill_backend, layer._dense_mha_metadata_layer_name) == (None, "")


@pytest.mark.parametrize("heads", [8, 64])
@pytest.mark.parametrize("length", [20, 1500])
def test_a_token_has_the_same_bits_in_any_batch_and_phase(heads, length):
    config = vllm.settings(heads, drafts=3)
    layer, q = vllm.v32_layer(config), vllm.queries(30, heads)
    builders = vllm.builders(config)
    q.weights = torch.randn_like(q.weights)

    def last_four(requests):
        """Of the last request, whose pages are always the same."""
        common = vllm.batch(requests, first=3 - len(requests))
        rows = {name: each[-common.num_actual_tokens :] for name, each in vars(q).items()}
        with vllm.step(config, builders, common):
            return vllm.run_layer(layer, SimpleNamespace(**rows))[0][-4:]

    alone = last_four([(17, length)])
    assert torch.equal(alone, last_four([(4, 300), (9, 2000), (6, length)]))
    assert torch.equal(alone, last_four([(4, 900), (4, length)]))
    assert torch.equal(alone[-1:], last_four([(1, length)]))
    assert vllm.calls("forward_mqa") == vllm.calls("indexer") == {"taken": 4, "handed_back": {}}


def with_backend(config):
    config.kernel_config.sparse_indexer_topk_backend = "torch"


def with_mtp(config):
    config.speculative_config.method = "mtp"


@pytest.mark.parametrize(
    ("options", "change", "reason"),
    [
        ({"cache": "auto"}, None, "--kv-cache-dtype is auto"),
        ({"index_topk": 4096}, None, "k must be from 1 to 2048"),
        ({"index_n_heads": 16}, None, "the indexer has 16 heads"),
        ({}, with_backend, "the top-k backend is torch"),
        ({"drafts": 1}, with_mtp, "eh_proj"),
    ],
)
def test_the_mode_stays_refused(options, change, reason):
    config = vllm.settings(**options)
    if change:
        change(config)
    with pytest.raises(RuntimeError, match=f"cannot be kept.*{reason}"):
        vllm.v32_layer(config)


def test_few_tokens_get_no_product_of_their_own():
    config = vllm.settings(hidden_size=7168, q_lora_rank=1536)
    hopper = mock.Mock(is_cuda=lambda: True, is_device_capability=lambda number: number == 90)
    on_hopper = mock.patch("vllm.model_executor.models.deepseek_v2.current_platform", hopper)
    with on_hopper, vllm.torch_utils.set_default_torch_dtype(torch.bfloat16):
        projection = vllm.v32_layer(config).fused_qkv_a_proj
        assert not projection._use_min_latency_gemm
        assert type(projection)(7168, [1536, 576])._use_min_latency_gemm


def test_the_mode_stays_refused_after_a_failed_self_check(monkeypatch):
    monkeypatch.setenv("DSA_KERNELS_UNTRIED", "on")
    with plant("attention", one_wrong_bit):
        WORKER.check()
    with pytest.raises(
        RuntimeError, match="attention stays the server's: it failed the self-check"
    ):
        vllm.v32_layer(vllm.settings())
    assert not ATTENTION.supports_batch_invariance()


@pytest.mark.parametrize("function", ["indexer", "forward_mqa"])
def test_a_call_that_we_refuse_raises(function):
    config = vllm.settings()
    layer = vllm.v32_layer(config)
    layer.impl.pcp_world_size = 2
    if function == "indexer":
        layer.indexer.indexer_op.logits_dtype = torch.bfloat16
    reason = "the indexer's scores" if function == "indexer" else "context parallelism"
    step = vllm.step(config, vllm.builders(config), vllm.batch([(1, 500)]))
    with step, pytest.raises(RuntimeError, match=f"cannot be kept, because {reason}"):
        vllm.run_layer(layer, vllm.queries(1, 8))
