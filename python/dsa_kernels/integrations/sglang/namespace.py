"""Makes `torch.ops.sgl_kernel` run our kernels, with upstream's package or without it.

Upstream's library aborts the process if one of its names is defined when it loads, and importing it
would start CUDA. So each name is in one of three states:

- Upstream has defined it: we override its kernels.
- Upstream is installed, and not yet imported: the Python attribute is our own op.
- Otherwise we define it, and withdraw the definition before a library can load that might have it.
"""

import ctypes
import functools
import importlib
import importlib.util
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import ExtensionFileLoader
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

from dsa_kernels import _families, _runtime
from dsa_kernels._runtime import autograd, library, tracing
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.hook import Function, Hook, override_op
from dsa_kernels.integrations.on_import import around_import

NAMESPACE = "sgl_kernel"
# Each op that upstream has had, and its family. Our other ops are in `dsa_kernels::` only.
NAMES = {
    "apply_rope_pos_ids_cos_sin_cache": "rotary",
    "deepseek_v4_topk_transform_512": "topk",
    "fast_topk": "topk",
    "fast_topk_transform_fused": "topk",
    "fast_topk_transform_ragged_fused": "topk",
    "rotary_embedding": "rotary",
}
_UPSTREAMS_PATH = re.compile(r"sgl_kernel|\bcommon_ops")
# Holds a twin of each op whose schema in upstream hides that it writes.
_TWINS = "dsa_kernels_twins"

_lock = threading.RLock()  # Over all that follows.
_wanted: set[str] = set()  # The families that we take from upstream.
_loads = 0  # How many loads of a library are under way.
# For each name, what holds our registrations. Dropping it undoes them.
_overrides: dict[str, object] = {}
_stand_ins: dict[str, object] = {}


def _new_library(namespace: str, kind: str) -> Any:
    return torch.library.Library(namespace, kind)  # type: ignore[no-untyped-call]


def _schema(namespace: str, name: str) -> Any:
    return getattr(getattr(torch.ops, namespace), name).default._schema


@functools.cache
def _keep_entry(name: str) -> object:
    """The dispatcher frees an op when its last registration goes, though a program may hold it."""
    keeper = _new_library(NAMESPACE, "IMPL")
    keeper.impl(name, torch.library.fallthrough_kernel, "BackendSelect")
    return keeper


@functools.cache
def _twin(name: str) -> tuple[object, Any]:
    """An op with our schema that calls upstream's name, and so does what an eager call does."""
    holder = _new_library(_TWINS, "FRAGMENT")
    holder.define(str(_schema("dsa_kernels", name)).removeprefix("dsa_kernels::"))
    holder.impl(name, getattr(torch.ops.sgl_kernel, name).default, "CompositeExplicitAutograd")
    tracing.register(_TWINS, [name], holder)
    return holder, getattr(getattr(torch.ops, _TWINS), name).default


def _trace_as_twin(
    twin: Any, mode: Any, op: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    with mode:
        twin(*args, **kwargs)


def _override(name: str) -> object:
    qualified = f"{NAMESPACE}::{name}"
    schemas = _schema(NAMESPACE, name), _schema("dsa_kernels", name)
    theirs, ours = ([argument.name for argument in each.arguments] for each in schemas)
    # Releases differ in trailing arguments. Any other difference means another op.
    if theirs[: len(ours)] != ours[: len(theirs)]:
        logger.warning("dsa_kernels: left %s, whose arguments differ", qualified)
        return None
    holder = override_op(Hook(qualified, NAMES[name], functools.partial(_runtime.call, name)))
    if not schemas[0].is_mutable:  # `torch.compile` would delete the call.
        torch.library.register_fake(qualified, lambda *_: None, lib=holder, allow_override=True)
        rule = functools.partial(_trace_as_twin, _twin(name)[1])
        torch.library.register_torch_dispatch(qualified, FunctionalTensorMode, rule, lib=holder)
    return holder


def _define(name: str) -> object:
    _keep_entry(name)
    library.define(NAMESPACE, [name])
    holder = _new_library(NAMESPACE, "FRAGMENT")
    tracing.register(NAMESPACE, [name], holder)
    autograd.register(getattr(torch.ops.sgl_kernel, name).default, holder)
    return holder


def _withdraw() -> None:
    for name in _stand_ins:
        vars(torch.ops.sgl_kernel).pop(name, None)
    _stand_ins.clear()
    library.withdraw(NAMESPACE)


def _is_installed() -> bool:
    return sys.modules.get(NAMESPACE) is not None or importlib.util.find_spec(NAMESPACE) is not None


def _settle() -> None:
    """Puts each name in its state."""
    if _loads:
        return
    _withdraw()
    theirs = [name for name in NAMES if hasattr(torch.ops.sgl_kernel, name)]
    is_installed = _is_installed()
    for name, family in NAMES.items():
        if family not in _wanted and (theirs or is_installed):
            continue
        if name in theirs:
            if name not in _overrides:
                _overrides[name] = _override(name)
        elif is_installed and NAMESPACE not in sys.modules:
            setattr(torch.ops.sgl_kernel, name, getattr(torch.ops.dsa_kernels, name))
            _stand_ins[name] = None
        else:
            _stand_ins[name] = _define(name)
    if not theirs and not is_installed:
        _watch_direct_loads()


@contextmanager
def _room_for_upstream() -> Iterator[None]:
    global _loads
    with _lock:
        _loads += 1
        _withdraw()
    try:
        yield
    finally:
        with _lock:
            _loads -= 1
            _settle()


def _with_room(load: Function) -> Function:
    @functools.wraps(load)
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        is_upstream = _UPSTREAMS_PATH.search(repr((args, kwargs)))
        with _room_for_upstream() if is_upstream else nullcontext():
            return load(self, *args, **kwargs)

    return method


@functools.cache
def _watch_direct_loads() -> None:
    """For a program that loads upstream's library by its path, with ctypes or as an extension.

    An audit hook would see these too, but makes every `id()` in the process ten times as slow.
    """
    for owner, name in ((ctypes.CDLL, "__init__"), (ExtensionFileLoader, "create_module")):
        setattr(owner, name, _with_room(getattr(owner, name)))


def take_over() -> None:
    """What `import dsa_kernels` does. A switch that cannot be read counts as off."""
    with suppress(ValueError):
        _wanted.update(_families.FAMILIES.keys() - _families.switched_off().keys())
    around_import(NAMESPACE, lambda module: _room_for_upstream())
    vars(torch.ops)["load_library"] = _room_for_upstream()(torch.ops.load_library)
    with _lock:
        _settle()


def install() -> None:
    """Imports upstream's package, if it is installed, and overrides its ops whatever the switches.

    `import dsa_kernels` already does the rest. Calling it again changes nothing.
    """
    if _is_installed():
        importlib.import_module(NAMESPACE)
    with _lock:
        _wanted.update(_families.FAMILIES)
        _settle()


@contextmanager
def upstream_kernels() -> Iterator[None]:
    """Within this, upstream's ops run upstream's own kernels, with nothing of ours in between."""
    with _lock:
        wanted = set(_wanted)
        _wanted.clear()
        _overrides.clear()
        _settle()
    try:
        yield
    finally:
        with _lock:
            _wanted.update(wanted)
            _settle()
