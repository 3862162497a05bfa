"""Lets DeepSeek-V3.2 and GLM-5 start under VLLM_BATCH_INVARIANT=1, if we take their whole layer.

vLLM's mode refuses every sparse backend. We lift that as it builds such a layer, so that other
models stay as they were, and then stop the server if the layer could still depend on the batch.
"""

import functools
import importlib
from types import ModuleType
from typing import Any

from dsa_kernels._families import why_unsupported
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.vllm import attention, indexer
from dsa_kernels.integrations.vllm.releases import ATTENTION_BACKEND, INDEXER_BACKEND, V32_LAYER
from dsa_kernels.integrations.worker import WORKER, refuse_deterministic_mode

_BACKENDS = {
    ATTENTION_BACKEND: "FlashMLASparseBackend",
    INDEXER_BACKEND: "DeepseekV32IndexerBackend",
}


def _admit(backend: Any) -> None:
    """Its subclasses serve other models."""
    backend.supports_batch_invariance = classmethod(lambda cls: cls is backend)


def _obstacle(layer: Any, config: Any) -> str | None:
    if config.speculative_config and config.speculative_config.method == "mtp":
        return "the MTP drafter's eh_proj is a cuBLAS product, which the mode does not replace"
    if reason := attention.obstacle(layer.impl):
        return reason
    if layer.indexer is None:  # It uses an earlier layer's winners.
        return None
    if layer.use_shardq and (reason := indexer.obstacle_to_shardq()):
        return reason
    scorer = layer.indexer
    return indexer.obstacle(scorer.n_head, **vars(scorer.indexer_op)) or why_unsupported(
        "indexer", layer.topk_indices_buffer.device, head_size=scorer.head_dim, k=scorer.topk_tokens
    )


def _hook_layer(module: ModuleType) -> None:
    original = module.DeepseekV32Attention.__init__

    @functools.wraps(original)
    def build(self: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        WORKER.require(("indexer", "attention"))
        for home, name in _BACKENDS.items():
            _admit(getattr(importlib.import_module(home), name))
        self.supports_dense_mha_prefill = False  # So that short prompts take our attention too.
        original(self, vllm_config, *args, **kwargs)
        # With bf16 weights, it would give up to 16 tokens to dsv3_fused_a_gemm.
        self.fused_qkv_a_proj._use_min_latency_gemm = False
        refuse_deterministic_mode(_obstacle(self, vllm_config))

    module.DeepseekV32Attention.__init__ = build


def hook() -> Hooked:
    """It replaces no function, and outside the mode it changes nothing."""
    if importlib.import_module("vllm.envs").VLLM_BATCH_INVARIANT:
        on_import(V32_LAYER, _hook_layer)
    return Hooked()
