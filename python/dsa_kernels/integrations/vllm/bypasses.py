"""The settings under which vLLM selects keys without the ops that we override."""

import pkgutil
from collections.abc import Iterator
from contextlib import suppress

import torch

from dsa_kernels.integrations.worker import WORKER

_BACKENDS_THAT_CALL_THE_OPS = ("auto", "cooperative", "persistent", "per_row")

# vLLM's own test for each, and what then happens. A release may lack a test, and its case with it.
_ROCM_TESTS = {
    "vllm._aiter_ops:rocm_aiter_ops.is_indexer_top_k_enabled": (
        "AITER selects in most of decode and prefill on this GPU"
    ),
    # From 0.36.
    "vllm._aiter_ops:rocm_aiter_ops.is_gfx942_dsa_decode_top_k_enabled": (
        "AITER selects in DeepSeek-V3.2's and GLM-5's decode on this GPU"
    ),
}
_CUDA_TESTS = {
    "vllm.model_executor.kernels.attention.dsa.fused_mqa_topk:fused_mqa_topk_available": (
        "vLLM's fused kernel may score and select in long prefills on this GPU"
    ),
}


def _backend_of_decode() -> str:
    config = pkgutil.resolve_name("vllm.config:get_current_vllm_config")()
    return str(config.kernel_config.sparse_indexer_topk_backend)


def in_this_worker() -> Iterator[str]:
    """A remark in the log must not stop a server, whatever a later release has moved."""
    with suppress(Exception):
        if (backend := _backend_of_decode()) not in _BACKENDS_THAT_CALL_THE_OPS:
            yield f"decode selects with sparse_indexer_topk_backend={backend}"
    tests = _CUDA_TESTS if torch.version.cuda else {}
    if torch.version.hip and "indexer" in WORKER.left:  # Or we select, and AITER is not asked.
        tests = _ROCM_TESTS
    for test, consequence in tests.items():
        with suppress(Exception):
            if pkgutil.resolve_name(test)():
                yield consequence
