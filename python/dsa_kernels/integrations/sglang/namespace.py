"""Offers a fixed list of our ops under upstream's `sgl_kernel` namespace.

Defining one of upstream's names before its library loads aborts the process, so nothing here
defines a name until that library has loaded or is known to be absent.
"""

import functools
import importlib
import importlib.util
from collections.abc import Collection

import torch

from dsa_kernels import _families, _runtime
from dsa_kernels._runtime import autograd, library, tracing
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.hook import override_op

NAMESPACE = "sgl_kernel"
# Each op's family. This list never grows. A program may load upstream's library after ours, and a
# name that upstream had added meanwhile would abort it. New ops are in `dsa_kernels::` only.
NAMES = {
    "apply_rope_pos_ids_cos_sin_cache": "rotary",
    "deepseek_v4_topk_transform_512": "topk",
    "fast_topk": "topk",
    "fast_topk_transform_fused": "topk",
    "fast_topk_transform_ragged_fused": "topk",
    "rotary_embedding": "rotary",
}

_settled: set[str] = set()  # The names that `install` has handled.


def _is_installed() -> bool:
    return importlib.util.find_spec(NAMESPACE) is not None


def _define(name: str) -> None:
    library.define(NAMESPACE, [name])
    tracing.register(NAMESPACE, [name])
    autograd.register(getattr(torch.ops.sgl_kernel, name).default)


def _takes_our_arguments(name: str) -> bool:
    """Releases differ in trailing arguments. Any other difference means another op."""
    theirs, ours = (
        [argument.name for argument in getattr(ops, name).default._schema.arguments]
        for ops in (torch.ops.sgl_kernel, torch.ops.dsa_kernels)
    )
    return theirs[: len(ours)] == ours[: len(theirs)]


def install() -> None:
    """Makes `torch.ops.sgl_kernel` reach our kernels, beside upstream's package or without it.

    Where upstream is installed, this imports it, replaces the implementations of the ops that we
    both have and defines those it lacks. Calling it again does nothing.
    """
    install_families(_families.FAMILIES)


def install_families(families: Collection[str]) -> None:
    if _is_installed():
        importlib.import_module(NAMESPACE)
    for name, family in NAMES.items():
        if name in _settled or family not in families:
            continue
        if not hasattr(torch.ops.sgl_kernel, name):
            _define(name)
        elif _takes_our_arguments(name):
            override_op(f"{NAMESPACE}::{name}", functools.partial(_runtime.call, name))
        else:
            logger.warning("dsa_kernels: left %s::%s, whose arguments differ", NAMESPACE, name)
        _settled.add(name)


def define_if_upstream_is_absent() -> None:
    if not _is_installed():
        install()
