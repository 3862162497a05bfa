"""Offers our ops under upstream's `sgl_kernel` namespace.

Defining one of upstream's names before its library loads aborts the process, so nothing here
defines a name until that library has loaded or is known to be absent.
"""

import functools
import importlib
import importlib.util
from typing import Any

import torch

from dsa_kernels import _delegate, _fake
from dsa_kernels._native import library

NAMESPACE = "sgl_kernel"

_ours: set[str] = set()  # The names in NAMESPACE that reach our kernels.
# Destroying this would undo the overrides.
_overrides: Any = torch.library.Library(NAMESPACE, "IMPL")  # type: ignore[no-untyped-call]


def _is_installed() -> bool:
    return importlib.util.find_spec(NAMESPACE) is not None


def _define(name: str) -> None:
    library.define(NAMESPACE, [name])
    _fake.register(NAMESPACE, [name])


def _override(name: str) -> None:
    qualified = f"{NAMESPACE}::{name}"
    upstream = torch.library.get_kernel(qualified, "CUDA")
    ours = _delegate.standing_in(qualified, getattr(torch.ops.dsa_kernels, name).default)

    def kernel(keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> None:
        ours(functools.partial(upstream.call_boxed, keys), *args, **kwargs)

    _overrides.impl(name, kernel, "CUDA", with_keyset=True, allow_override=True)
    _overrides.impl(name, getattr(torch.ops.dsa_kernels, name).default, "CPU")


def install() -> None:
    """Makes `torch.ops.sgl_kernel` reach our kernels, beside upstream's package or without it.

    Where upstream is installed, this imports it, replaces the implementations of the ops that we
    both have and defines those it lacks. Calling it again does nothing.
    """
    if _is_installed():
        importlib.import_module(NAMESPACE)
    for name in library.op_names:
        if name in _ours:
            continue
        if hasattr(torch.ops.sgl_kernel, name):
            _override(name)
        else:
            _define(name)
        _ours.add(name)


def define_if_upstream_is_absent() -> None:
    if not _is_installed():
        install()
