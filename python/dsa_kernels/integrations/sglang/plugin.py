"""Routes SGLang's top-k, metadata copy and rotary functions to our kernels."""

import importlib
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from torch import Tensor

import dsa_kernels
from dsa_kernels import _loader, _switches
from dsa_kernels.integrations.hook import Hook, logger

Function = Callable[..., Any]

# Where SGLang keeps the kernels that it compiles at run time: the newer home, then the older.
_JIT_TOPK = ("sglang.kernels.ops.attention.dsv4.topk", "sglang.jit_kernel.dsv4.topk")
_JIT_ROPE = ("sglang.kernels.ops.attention.rope", "sglang.jit_kernel.rope")
_JIT_COPY = (
    "sglang.kernels.ops.attention.dsa.fused_metadata_copy",
    "sglang.jit_kernel.fused_metadata_copy",
)

# A plan's layout is private to a release, and a wrong plan would make its readers skip rows. These
# are the releases whose planner and readers were checked against `_plan_without_clusters`.
_RELEASES_WITH_KNOWN_PLAN = ("0.5.16", "1.0.1")


def _plan_without_clusters(seq_lens: Tensor) -> Tensor:
    """Answers `plan_topk_v2`, which would compile SGLang's whole v2 module for a plan we ignore.

    Row 0 holds the length above which rows go to a pool of clusters, and the number of such rows.
    This is the plan that SGLang makes from the largest threshold, valid for any lengths.
    """
    if seq_lens.is_cuda:
        # Refuses a GPU that we cannot run on, where SGLang's own kernel needs its own plan.
        _loader.library.device_shared_bytes(seq_lens.get_device())
    plan = seq_lens.new_zeros(seq_lens.shape[0] + 1, 2)
    plan[0, 0].fill_(2**31 - 1)
    return plan


def _rotary_returning_both(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> tuple[Tensor, Tensor | None]:
    dsa_kernels.rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


# For the homes of each module, our function for each name that a release may have there.
_REPLACEMENTS: dict[tuple[str, ...], dict[str, Function]] = {
    ("sgl_kernel",): {
        "fast_topk_v2": dsa_kernels.fast_topk_v2,
        "fast_topk_transform_fused": dsa_kernels.fast_topk_transform_fused,
        "fast_topk_transform_ragged_fused": dsa_kernels.fast_topk_transform_ragged_fused,
        "rotary_embedding": dsa_kernels.rotary_embedding,
    },
    _JIT_TOPK: {
        "topk_transform_512": dsa_kernels.topk_transform_paged,
        "topk_transform_512_v2": dsa_kernels.topk_transform_paged_v2,
        "topk_transform_paged": dsa_kernels.topk_transform_paged,
        "topk_transform_paged_v2": dsa_kernels.topk_transform_paged_v2,
        "topk_transform_packed_v2": dsa_kernels.topk_transform_packed_v2,
        "topk_transform_ragged_v2": dsa_kernels.topk_transform_ragged_v2,
        "plan_topk_v2": _plan_without_clusters,
    },
    _JIT_COPY: {
        "fused_metadata_copy_cuda": dsa_kernels.fused_metadata_copy_cuda,
        "fused_metadata_copy_multi_cuda": dsa_kernels.fused_metadata_copy_multi_cuda,
    },
    _JIT_ROPE: {
        "apply_rope_with_cos_sin_cache_inplace": dsa_kernels.apply_rope_with_cos_sin_cache_inplace,
        "rotary_embedding": _rotary_returning_both,
    },
}


def _positional_names(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    # Early releases call DSA "NSA".
    return [p.name.replace("nsa_", "dsa_") for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


class _FunctionHook(Hook):
    """Takes a call only if every argument means to us what it means to the original."""

    def __init__(self, name: str, ours: Function, original: Function) -> None:
        super().__init__(name, ours)
        pairs = zip(_positional_names(ours), _positional_names(original), strict=False)
        self.positions = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        parameters = inspect.signature(ours).parameters
        self.names = tuple(parameters)
        self.required = tuple(name for name, p in parameters.items() if p.default is p.empty)

    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if len(args) > self.positions:
            return False
        for name in kwargs:
            if name not in self.names:
                return False
        return all(name in kwargs for name in self.required[len(args) :])


class _PlanHook(_FunctionHook):
    def __call__(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        # SGLang passes `out` for its k-pool kernel, which is still its own and gains from a plan.
        if kwargs.get("out") is not None:
            return original(*args, **kwargs)
        return super().__call__(original, *args, **kwargs)


def _import_first(homes: tuple[str, ...]) -> Any:
    for home in homes[:-1]:
        try:
            return importlib.import_module(home)
        except ModuleNotFoundError as error:
            if not f"{home}.".startswith(f"{error.name}."):
                raise  # It is there, and lacks something of its own.
    return importlib.import_module(homes[-1])


def _hooks(release: str) -> tuple[list[_FunctionHook], list[str]]:
    """A hook for each function that we replace, and a line for each that we leave."""
    hooks: list[_FunctionHook] = []
    left = []
    for homes, functions in _REPLACEMENTS.items():
        try:
            module = _import_first(homes)
        except Exception as error:  # One module's trouble must not cost the others their hooks.
            left.append(f"{' or '.join(homes)}: cannot be imported ({error!r})")
            continue
        for name, original in vars(module).items():
            target = f"{module.__name__}.{name}"
            if name == "plan_topk_v2":
                if release in _RELEASES_WITH_KNOWN_PLAN:
                    hooks.append(_PlanHook(target, functions[name], original))
                else:
                    left.append(f"{target}: this release's plan layout is not known")
            elif name in functions:
                hooks.append(_FunctionHook(target, functions[name], original))
            elif name.startswith("topk_transform"):
                left.append(f"{target}: no equivalent")
    return hooks, left


def is_switched_off() -> bool:
    return not _switches.is_on("DSA_KERNELS", default=True)


def register() -> None:
    """SGLang calls this once in each process, and applies the hooks afterwards.

    It logs warnings because SGLang has not configured logging yet, and anything lower is dropped.
    """
    if is_switched_off():
        logger.warning("dsa_kernels: DSA_KERNELS=off, so SGLang keeps its own kernels")
        return
    try:
        _loader.library.require_recent_driver()
    except dsa_kernels.UnsupportedError as error:
        logger.warning("%s SGLang keeps its own kernels.", error)
        return
    release = importlib.import_module("sglang.version").__version__
    registry = importlib.import_module("sglang.srt.plugins.hook_registry")
    dsa_kernels.install()
    hooks, left = _hooks(release)
    for hook in hooks:
        registry.HookRegistry.register(hook.name, hook, registry.HookType.AROUND)
    lines = [f"replaced {hook.name}" for hook in hooks] + [f"left {line}" for line in left]
    logger.warning("dsa_kernels: in SGLang %s,\n  %s", release, "\n  ".join(lines))
