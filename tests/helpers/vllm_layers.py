"""vLLM's own sparse layers and metadata builders, with the plugin, on CPU tensors.

The indexer's inputs are small integers and its scales are powers of two, so any right scorer gives
the same scores.
"""

# ruff: noqa: E402  The plugin loads before the layers, as in a server.

import contextlib
import functools
import os
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dsa_kernels
from dsa_kernels.integrations.worker import WORKER
from helpers import real_vllm

real_vllm.load_with_untried_routes()
# The layers import vLLM's structured output, which needs these large packages only for annotations.
sys.modules |= {name: mock.MagicMock() for name in ("llguidance", "llguidance.hf", "xgrammar")}

from transformers import DeepseekV3Config
from vllm import config as configs
from vllm import distributed
from vllm.forward_context import set_forward_context
from vllm.models.deepseek_v32 import attention as v32
from vllm.utils import torch_utils
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.mla.flashmla_sparse import FlashMLASparseBackend
from vllm.v1.worker.workspace import init_workspace_manager

from helpers.vllm_kernels import FP8, standing_in

K, LONGEST, MOST_REQUESTS, MOST_ROWS = 128, 2048, 6, 192
UNWRITTEN = -5


def settings(heads=8, drafts=0, ranks=1, cache="fp8", **model):
    """A real `ModelConfig` would import the whole model in a second process."""
    shape = {"hidden_size": 64, "q_lora_rank": 64, "v_head_dim": 16, "qk_nope_head_dim": 16}
    shape |= {"index_topk": K, "index_n_heads": 32, "index_head_dim": 128}
    hf = DeepseekV3Config(num_attention_heads=heads * ranks, **shape | model)
    with mock.patch.object(configs.VllmConfig, "__post_init__", lambda _: None):
        config = configs.VllmConfig()
    config.model_config = SimpleNamespace(
        hf_config=hf,
        hf_text_config=hf,
        dtype=torch.bfloat16,
        max_model_len=LONGEST,
        architectures=[],
        is_moe=False,
        get_num_attention_heads=lambda _: heads,
        model_arch_config=SimpleNamespace(total_num_attention_heads=heads * ranks),
    )
    if drafts:
        config.speculative_config = SimpleNamespace(
            num_speculative_tokens=drafts,
            enable_adaptive_verification=False,
            max_num_new_slots_for_drafting=0,
            method="ngram",
        )
    config.cache_config.cache_dtype, config.cache_config.block_size = cache, 64
    config.parallel_config.tensor_parallel_size = ranks
    config.scheduler_config.max_num_seqs = MOST_REQUESTS
    config.scheduler_config.max_num_batched_tokens = MOST_ROWS
    config.attention_config.sparse_mla_shard_q_min_tokens = 16
    config.attention_config.sparse_mla_prefill_workspace_factor = 5
    config.compilation_config.custom_ops = ["all"]
    config.compilation_config.cudagraph_mode = configs.CUDAGraphMode.NONE
    config.kernel_config.enable_jit_warmup = False
    return config


@contextlib.contextmanager
def worker(address, rank=0, ranks=1):
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
    with (
        mock.patch.dict(os.environ, loopback, DSA_KERNELS_UNTRIED="on"),
        configs.set_current_vllm_config(settings(ranks=ranks)),
    ):
        distributed.init_distributed_environment(ranks, rank, address, rank, backend="gloo")
        distributed.ensure_model_parallel_initialized(ranks, 1)
    init_workspace_manager(torch.device("cpu"))
    with standing_in():
        yield


def integers(*shape, most=1):
    return torch.randint(-most, most + 1, shape).float()


def indexer_cache(page_size=64, layout="plain", dtype=FP8, gap=0):
    """`gap` is the bytes between pages."""
    slots = MOST_REQUESTS * LONGEST
    cache = torch.zeros(slots // page_size, page_size * 132 + gap, dtype=torch.uint8)
    cache = cache[:, : page_size * 132].unflatten(1, (page_size, 132))
    keys = integers(slots, 128) * 2 ** integers(slots, 1)
    options = {"power_of_two": True, "layout": layout, "dtype": dtype}
    dsa_kernels.store_indexer_keys(keys, cache, torch.arange(slots), **options)
    return cache


@functools.cache
def _attention_keys():
    cache = torch.zeros(MOST_REQUESTS * LONGEST, 656, dtype=torch.uint8)
    keys = torch.randn(len(cache), 576, generator=torch.Generator().manual_seed(0))
    dsa_kernels.store_attention_keys(keys, cache, torch.arange(len(cache)))
    return cache.view(-1, 64, 656)


def winners_buffer():
    return torch.full((MOST_ROWS, K), UNWRITTEN, dtype=torch.int32)


def v32_layer(config, backend=FlashMLASparseBackend):
    """The attention layer of DeepSeek-V3.2 and GLM-5, with full caches."""
    with (
        configs.set_current_vllm_config(config),
        torch_utils.set_default_torch_dtype(torch.bfloat16),
    ):
        hf, name = config.model_config.hf_config, "model.layers.0.self_attn"
        layer = v32.DeepseekV32Attention(config, hf, name, winners_buffer(), backend)
    layer.kv_cache, layer.indexer.k_cache.kv_cache = _attention_keys(), indexer_cache()
    layer.W_UV = torch.eye(512)[:, ::32].bfloat16().expand(layer.num_heads, -1, -1)
    return layer


def builders(config, block_size=64):
    """The metadata builder of each layer that has been built under `config`."""
    config.cache_config.block_size, found = block_size, {}
    with configs.set_current_vllm_config(config):
        for name, layer in config.compilation_config.static_forward_context.items():
            kind = layer.get_attn_backend().get_builder_cls()
            width = {"block_table_width": LONGEST // block_size}
            options = width if getattr(kind, "requires_block_table_width", False) else {}
            spec = layer.get_kv_cache_config(config).spec
            found[name] = kind(spec, [name], config, torch.device("cpu"), **options)
    return found


def batch(requests, block_size=64, padding=0, first=0):
    """Each request is (new tokens, length). `first` is the number of the first one's pages."""
    counts, lengths = torch.tensor(requests, dtype=torch.int32).T.contiguous()
    bounds = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    rows, width = int(bounds[-1]) + padding, LONGEST // block_size
    pages = torch.randperm(MOST_REQUESTS * width, generator=torch.Generator().manual_seed(0))
    return CommonAttentionMetadata(
        query_start_loc=bounds,
        query_start_loc_cpu=bounds,
        seq_lens=lengths,
        seq_lens_cpu_upper_bound=lengths,
        num_reqs=len(requests),
        num_actual_tokens=rows,
        max_query_len=int(counts.max()),
        max_seq_len=int(lengths.max()),
        block_table_tensor=pages.int().view(-1, width)[first : first + len(requests)],
        slot_mapping=torch.zeros(rows, dtype=torch.int64),
    )


def step(config, builders, common):
    """A forward context."""
    metadata = {name: builder.build(0, common) for name, builder in builders.items()}
    return set_forward_context(metadata, config, slot_mapping={})


def queries(rows, heads, index_heads=32, dtype=FP8):
    """As vLLM's fused kernels leave them. Attention's come from a product for each head."""
    return SimpleNamespace(
        index=integers(rows, index_heads, 128).to(dtype),
        weights=integers(rows, index_heads, most=8),
        latent=(torch.randn(heads, rows, 512) / 4).bfloat16().transpose(0, 1),
        rotated=(torch.randn(rows, heads, 64) / 4).bfloat16(),
    )


def run_layer(layer, q):
    """The layer from its queries to its values. Returns those and the winners."""
    rows = len(q.index)
    layer.topk_indices_buffer.fill_(UNWRITTEN)[:rows] = -1  # Its first kernel does this.
    out, hidden = torch.zeros(rows, layer.num_heads * 16).bfloat16(), torch.empty(rows, 0)
    arguments = q.index, None, q.weights, None, None, q.latent, q.rotated, out, layer.layer_name
    layer._sparse_indexer_and_attn(None, hidden, None, None, *arguments)
    return out, layer.topk_indices_buffer.clone()


def without(*routes):
    return mock.patch.dict(WORKER.left, dict.fromkeys(routes, "the test says so"))


def calls(function):
    """The counts of the hooked function whose name ends so."""
    found = [each for name, each in dsa_kernels.call_counts().items() if name.endswith(function)]
    return found[0] if found else {"taken": 0, "handed_back": {}}


class Launches(TorchDispatchMode):
    """Every op that a GPU would run or wait for."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))
