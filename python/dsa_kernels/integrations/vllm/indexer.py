"""Routes the scoring and selection of vLLM's indexers to `indexer_topk`.

Every model reaches one function on NVIDIA's GPUs and another on AMD's, with its new keys stored.
Neither makes a collective call for those that we take, so ranks need not agree on a call.
vLLM still makes DeepGEMM's schedule in each step, because a call that we hand back needs it.
"""

import functools
import sys
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.indexer.functions import indexer_topk
from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.private_hook import wrap
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.vllm import indexer_step
from dsa_kernels.integrations.vllm.releases import GENERIC_MODEL, INDEXER, ROCM_INDEXER, V4_LAYER
from dsa_kernels.integrations.worker import WORKER

# The class of the layer that owns the keys tells the models apart, and chooses the metadata.
_V4_CACHE = f"{V4_LAYER}.DeepseekV4IndexerCache"
_CACHES = (
    f"{GENERIC_MODEL}.DeepseekV32IndexerCache",
    "vllm.models.deepseek_v32.amd.rocm.DeepseekV32ROCmIndexerCache",
    _V4_CACHE,
)


def _context() -> Any:
    return sys.modules["vllm.forward_context"].get_forward_context()


def _name(layer: Any) -> str:
    """vLLM may wrap a layer's name for the compiler."""
    return str(getattr(layer, "value", layer))


def _step(context: Any, call: dict[str, Any]) -> Any:
    return context.attn_metadata[_name(call["k_cache_prefix"])]


def _cache_class(context: Any, layer: Any) -> str:
    kind = type(context.no_compile_layers.get(_name(layer)))
    return f"{kind.__module__}.{kind.__name__}"


def obstacle(
    heads: int,
    use_pcp: bool = False,
    dcp_world_size: int = 1,
    use_fp4_cache: bool = False,
    candidate_blocks: Tensor | None = None,
    logits_dtype: torch.dtype = torch.float32,
    topk_backend: str = "auto",
    **_: Any,
) -> str | None:
    """Why we leave an indexer. The settings have vLLM's names and defaults."""
    if use_pcp or dcp_world_size > 1:
        return "context parallelism is on"
    if use_fp4_cache:
        return "the indexer's keys are FP4"
    if sys.modules["vllm.utils.deep_gemm"].mqa_logits_use_mx_scales():
        return "on this GPU the indexer's scales are exponent bytes"
    if candidate_blocks is not None:
        return "the indexer selects among candidate blocks"
    if logits_dtype != torch.float32:
        return f"the indexer's scores are {logits_dtype}"
    if topk_backend != "auto":
        return f"the top-k backend is {topk_backend}"
    if heads not in (32, 64):  # On sm90, those would take a slower kernel than vLLM's.
        return f"the indexer has {heads} heads"
    return None


def obstacle_to_shardq() -> str | None:
    reason = WORKER.left.get("shardq")
    return reason and f"shardq stays the server's: {reason}"


def _require_support(context: Any, q: Tensor, call: dict[str, Any]) -> None:
    cache = _cache_class(context, call["k_cache_prefix"])
    reason = obstacle(q.shape[1], **call)
    if cache not in _CACHES:
        reason = f"the indexer's cache is a {cache}"
    elif not call.get("skip_k_cache_insert"):
        reason = reason or "the call also stores keys"
    elif cache == _V4_CACHE and q.dtype == torch.float8_e4m3fnuz:
        reason = "DeepSeek-V4 stores e4m3fn keys, and this GPU's queries are e4m3fnuz"
    elif (prefill := _step(context, call).prefill) and prefill.shardq_split is not None:
        reason = reason or obstacle_to_shardq()
    if reason:
        raise UnsupportedError(f"dsa_kernels: {reason}")


def _select(context: Any, q: Tensor, call: dict[str, Any], layout: str) -> None:
    step = _step(context, call)
    weights, cache, k = call["weights"], call["kv_cache"], call["topk_tokens"]
    parts = indexer_step.parts(context, step, cache)
    # Under ShardQ a rank selects for decode's rows and then its share of the others, compactly.
    share = step.prefill.shardq_gather_indices if step.prefill else None
    if share is not None and share.shape[0] != q.shape[0]:
        q, weights = q[share], weights[share]

    winners, rows = call["topk_indices_buffer"], call["hidden_states"].shape[0]
    writes_all = winners.shape[1] == k and sum(part.lengths.shape[0] for part in parts) == rows
    if not (writes_all or call.get("skip_topk_buffer_clear")):
        winners[:rows].fill_(-1)  # vLLM's own function starts with this too.
    # What vLLM's dummy run has reserved for scores.
    scratch_bytes = sys.modules["vllm.envs"].VLLM_SPARSE_INDEXER_MAX_LOGITS_MB << 20
    for part in parts:
        indexer_topk(
            q[part.rows],
            weights[part.rows],
            cache,
            part.page_table,
            part.lengths,
            k,
            cu_seqlens_q=part.cu_seqlens_q,
            scratch_bytes=scratch_bytes,
            layout=layout,
            out=winners[part.rows, :k],
        )


def _on_nvidia(q_quant: Tensor, dense_mha_metadata_layer_name: Any, **call: Any) -> Any:
    context = _context()
    _require_support(context, q_quant, call)
    attention = context.attn_metadata.get(_name(dense_mha_metadata_layer_name))
    mode = context.cudagraph_runtime_mode
    # A short prefill attends densely, and reads no winners.
    if not sys.modules[INDEXER].should_skip_indexer_scoring(attention, mode):
        _select(context, q_quant, call, "plain")
    return call["topk_indices_buffer"]


def _on_amd(
    q_fp8: Tensor, compress_ratio: int = 1, cache_layout: str | None = None, **call: Any
) -> Any:
    context = _context()
    _require_support(context, q_fp8, call)
    is_plain = cache_layout == "NORMAL" if cache_layout else compress_ratio == 4
    _select(context, q_fp8, call, "plain" if is_plain else "tiled")
    return call["topk_indices_buffer"]


def _route_of(layer: Any) -> str | None:
    """None in a dummy run, in which vLLM's function only reserves memory, for us too."""
    context = _context()
    if not isinstance(context.attn_metadata, dict):
        return None
    return "v4_indexer" if _cache_class(context, layer) == _V4_CACHE else "indexer"


def _hook_inside(route: str, target: str, ours: Function, module: ModuleType) -> None:
    """vLLM gives the function to an op and to its models, inside a wrapper that takes it out of a
    piecewise graph. We replace what the wrapper calls, which reaches them all and keeps that."""
    wrapper = getattr(module, target.rpartition(".")[2])
    cell = wrapper.__closure__[wrapper.__code__.co_freevars.index("fn")]
    original = cell.cell_contents
    hooked = wrap(original, target, route, ours)

    @functools.wraps(original)
    def routed(hidden_states: Tensor, k_cache_prefix: Any, *args: Any, **kwargs: Any) -> Any:
        function = hooked if _route_of(k_cache_prefix) == route else original
        return function(hidden_states, k_cache_prefix, *args, **kwargs)

    cell.cell_contents = routed


def hook(route: str) -> Hooked:
    """The function is hooked once vLLM imports it."""
    ours: Function
    if torch.version.hip:
        target, ours = f"{ROCM_INDEXER}.rocm_aiter_sparse_attn_indexer", _on_amd
    else:
        target, ours = f"{INDEXER}.sparse_attn_indexer", _on_nvidia
    on_import(target.rpartition(".")[0], functools.partial(_hook_inside, route, target, ours))
    return Hooked([target])
