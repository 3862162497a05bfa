"""Our routes in vLLM, which loads this through `vllm.general_plugins`."""

import functools
import importlib
import inspect
import logging
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch

from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.hook import Hook, override_op
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.route import Hooked, Route
from dsa_kernels.integrations.server import Server
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.vllm import (
    attention,
    bypasses,
    deterministic_mode,
    indexer,
    releases,
    topk,
)

_overrides: list[torch.library.Library] = []


def _override(qualified: str, read: Callable[..., topk.Selection]) -> None:
    hook = Hook(qualified, "topk", lambda *args: read(*args).run())
    _overrides.append(override_op(hook, stand_in=lambda *args: read(*args).run_reference()))


def _hook_topk(_: Source) -> Hooked:
    # The kernel that is registered last wins, so vLLM's library must load first.
    importlib.import_module("vllm.platforms").current_platform.import_kernels()
    hooked = Hooked()
    for name, read in topk.OPS.items():
        qualified, op = f"_C::{name}", getattr(torch.ops._C, name, None)
        if op is None:
            hooked.left[qualified] = "not found"
        elif [a.name for a in op.default._schema.arguments] != [
            *inspect.signature(read).parameters
        ]:
            hooked.left[qualified] = "its arguments differ"
        else:
            _override(qualified, read)
            hooked.functions.append(qualified)
    return hooked


_PRIVATE_ROUTES = {
    "indexer": Route(lambda _: indexer.hook("indexer"), ("indexer",), tried_on=("sm90",)),
    "v4_indexer": Route(lambda _: indexer.hook("v4_indexer"), ("indexer",), tried_on=("sm90",)),
    "attention": Route(lambda _: attention.hook(), ("attention",), tried_on=("sm90",)),
    "deterministic_mode": Route(
        lambda _: deterministic_mode.hook(), ("indexer", "attention"), tried_on=("sm90",)
    ),
}
_ROUTES = {
    "topk": Route(_hook_topk, ("topk",), tried_on=None),
    **_PRIVATE_ROUTES,
    "shardq": Route(lambda _: Hooked(), ("indexer",), tried_on=()),  # The indexer's hook does it.
}


class VLLM(Server):
    name = "vLLM"
    package = "vllm"
    entry_group = "vllm.general_plugins"
    allowlist = "VLLM_PLUGINS"
    routes = _ROUTES
    seam = "vllm.distributed.parallel_state:initialize_model_parallel"

    def allows(self, plugin: str, allowlist: str) -> bool:
        """vLLM strips no name, and takes an empty list to allow nothing."""
        return plugin in allowlist.split(",")

    def left_for_its_code(self, source: Source, routes: list[str]) -> dict[str, str]:
        return {
            name: difference
            for name in routes
            if name in _PRIVATE_ROUTES and (difference := releases.closest(name, source).difference)
        }

    def call_after_seam(self, function: Callable[[], None]) -> None:
        """Workers reach the seam through another function of its module."""
        home, _, name = self.seam.partition(":")

        def wrap(module: ModuleType) -> None:
            original = getattr(module, name)

            @functools.wraps(original)
            def seam(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                function()
                return result

            setattr(module, name, seam)

        on_import(home, wrap)

    def bypasses(self) -> Iterable[str]:
        return bypasses.in_this_worker()


SERVER = VLLM()


@functools.cache
def register() -> None:
    """vLLM calls this in every process, and stops if it raises."""
    logger.parent = logging.getLogger("vllm")  # vLLM gives no other logger a handler.
    try:
        SERVER.register()
    except Exception:
        logger.exception("dsa_kernels: the plugin failed, so vLLM keeps its own kernels")
