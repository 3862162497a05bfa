"""Admits sparse attention to `--enable-deterministic-inference`, where the whole layer is ours.

SGLang's own mode makes its matrix products, norms and collectives independent of the batch. It
refuses the backend `dsa`, whose selection and attention are not.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang import attention
from dsa_kernels.integrations.sglang.releases.adapter import BACKEND_MODULE, INDEXER_MODULE
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.worker import WORKER, refuse_deterministic_mode

# Each is a family and a route. Top-k orders the keys of rows that are too short to be scored.
NEEDS = ("indexer", "topk", "attention")

_ARGUMENTS = "sglang.srt.arg_groups"
# Compiled, their matrix product goes to `aten::mm.dtype_out`, which SGLang's mode leaves to cuBLAS.
# Decode takes two of them where prefill takes the other, so all three must round alike.
_COMPILED_HEAD_WEIGHTS = (
    "_apply_q_scale_and_softmax_scale",
    "_get_logits_head_gate_fp32",
    "_project_and_scale_head_gates_fp32",
)


def _use_invariant_products(layer: Any) -> None:
    layer._use_min_latency_q_b_gemm = False  # It would give up to 16 rows to dsv3_fused_a_gemm.
    weights = layer.w_kc
    if weights is not None and weights.element_size() == 1 and not layer.use_deep_gemm_bmm:
        refuse_deterministic_mode(
            "with FP8 weights in other blocks than 128 by 128, SGLang's per_tensor_quant_mla_fp8 "
            "has one scale for the whole batch"
        )


def _take_the_whole_layer(backend: Any, model: Any) -> None:
    WORKER.require(NEEDS)
    refuse_deterministic_mode(next(attention.obstacles(backend), None))
    for phase in ("prefill", "decode"):
        if (kernel := getattr(backend, f"dsa_{phase}_impl")) != "flashmla_kv":
            refuse_deterministic_mode(f"--dsa-{phase}-backend is {kernel}, and not flashmla_kv")
    for layer in model.modules():
        if hasattr(layer, "q_b_proj_forward"):
            _use_invariant_products(layer)
    backend.supports_mha_one_shot = False  # Or short prompts would get dense attention.
    indexer = importlib.import_module(INDEXER_MODULE).Indexer
    for name in _COMPILED_HEAD_WEIGHTS:
        setattr(indexer, name, inspect.unwrap(getattr(indexer, name)))


def _check_each_backend(module: ModuleType) -> None:
    """It is made after the self-check and the weights, and before any graph is captured."""
    owner = getattr(module, attention.BACKEND)
    original = owner.__init__

    @functools.wraps(original)
    def initialise(self: Any, model_runner: Any, *args: Any, **kwargs: Any) -> None:
        original(self, model_runner, *args, **kwargs)
        if module.get_exec().deterministic.enable_deterministic_inference:
            _take_the_whole_layer(self, model_runner.model)

    owner.__init__ = initialise


def _check_the_arguments(server_args: Any, resolve: Callable[[Any], None]) -> None:
    """What the launcher can tell already, and what no worker could."""
    resolve(server_args)
    view = sys.modules[f"{_ARGUMENTS}.attention_hook"].resolved_view(server_args)
    backends = view.attention_backend, view.prefill_attention_backend, view.decode_attention_backend
    if view.enable_deterministic_inference and "dsa" in backends:
        if view.use_ray:
            refuse_deterministic_mode("Ray's workers load no plugins")
        if view.pp_size > 1:
            refuse_deterministic_mode("SGLang scores the prefills of a pipeline's early stages")
        if view.kv_cache_dtype != "fp8_e4m3":
            refuse_deterministic_mode("our attention needs --kv-cache-dtype fp8_e4m3")


def hook(_: Source) -> Hooked:
    on_import(BACKEND_MODULE, _check_each_backend)
    steps = importlib.import_module(f"{_ARGUMENTS}.resolution_hooks")
    steps.register_resolution_hook("handle_deterministic_inference")(_check_the_arguments)
    choices = importlib.import_module(f"{_ARGUMENTS}.choices")
    choices.add_deterministic_attention_backend_choices(["dsa"])
    choices.add_radix_supported_deterministic_attention_backend_choices(["dsa"])
    return Hooked()
