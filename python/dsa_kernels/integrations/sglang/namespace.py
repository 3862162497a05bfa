"""Offers a fixed list of our ops under upstream's `sgl_kernel` namespace.

Defining one of upstream's names before its library loads aborts the process, so nothing here
defines a name until that library has loaded or is known to be absent.
"""

import functools
import importlib
import importlib.util
from typing import Any

import torch

from dsa_kernels import _loader
from dsa_kernels._loader import library, tracing
from dsa_kernels.integrations.hook import Hook, logger

NAMESPACE = "sgl_kernel"
# This list never grows. A program may load upstream's library after ours, and a name that upstream
# had added meanwhile would abort it. New ops are in `dsa_kernels::` only.
NAMES = (
    "apply_rope_inplace",
    "apply_rope_pos_ids_cos_sin_cache",
    "copy_metadata",
    "deepseek_v4_topk_transform_512",
    "fast_topk",
    "fast_topk_transform_fused",
    "fast_topk_transform_ragged_fused",
    "fused_metadata_copy_cuda",
    "fused_metadata_copy_multi_cuda",
    "paged_topk",
    "ragged_topk",
    "rotary_embedding",
    "topk",
)

_settled: set[str] = set()  # The names that `install` has handled.
# Destroying this would undo the overrides.
_overrides: Any = torch.library.Library(NAMESPACE, "IMPL")  # type: ignore[no-untyped-call]


def _is_installed() -> bool:
    return importlib.util.find_spec(NAMESPACE) is not None


def _define(name: str) -> None:
    library.define(NAMESPACE, [name])
    tracing.register(NAMESPACE, [name])


def _takes_our_arguments(name: str) -> bool:
    """Releases differ in trailing arguments. Any other difference means another op."""
    theirs, ours = (
        [argument.name for argument in getattr(ops, name).default._schema.arguments]
        for ops in (torch.ops.sgl_kernel, torch.ops.dsa_kernels)
    )
    return theirs[: len(ours)] == ours[: len(theirs)]


class _OpHook(Hook):
    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return not kwargs  # Only keyword-only arguments arrive by name, and our ops have none.


def _override(name: str, dispatch_key: str) -> None:
    qualified = f"{NAMESPACE}::{name}"
    ours = functools.partial(_loader.call, name)
    if not torch._C._dispatch_has_kernel_for_dispatch_key(qualified, dispatch_key):
        _overrides.impl(name, ours, dispatch_key)
        return
    upstream = torch.library.get_kernel(qualified, dispatch_key)
    hook = _OpHook(qualified, ours)

    def kernel(keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> None:
        hook(functools.partial(upstream.call_boxed, keys), *args, **kwargs)

    _overrides.impl(name, kernel, dispatch_key, with_keyset=True, allow_override=True)


def install() -> None:
    """Makes `torch.ops.sgl_kernel` reach our kernels, beside upstream's package or without it.

    Where upstream is installed, this imports it, replaces the implementations of the ops that we
    both have and defines those it lacks. Calling it again does nothing.
    """
    if _is_installed():
        importlib.import_module(NAMESPACE)
    for name in NAMES:
        if name in _settled:
            continue
        if not hasattr(torch.ops.sgl_kernel, name):
            _define(name)
        elif _takes_our_arguments(name):
            _override(name, "CPU")
            _override(name, "CUDA")  # ROCm's torch dispatches on this key too.
        else:
            logger.warning("dsa_kernels: left %s::%s, whose arguments differ", NAMESPACE, name)
        _settled.add(name)


def define_if_upstream_is_absent() -> None:
    if not _is_installed():
        install()
