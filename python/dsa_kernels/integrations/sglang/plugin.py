"""SGLang's routes to our kernels. SGLang loads this through `sglang.srt.plugins`."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.route import Hooked, Route
from dsa_kernels.integrations.server import Server
from dsa_kernels.integrations.sglang import (
    attention,
    deterministic_mode,
    indexer,
    plan,
    pooled_indexer,
    releases,
    row_split,
    stores,
    v4_indexer,
)
from dsa_kernels.integrations.sglang.replacements import MODULES, Module
from dsa_kernels.integrations.source import Source

_REGISTRY = "sglang.srt.plugins.hook_registry"
_RAY_WORKER = "sglang.srt.ray.scheduler_actor"


def _register(target: str, hook: Callable[..., Any], kind: str = "AROUND") -> None:
    """SGLang applies the hooks after its last plugin, also to names that others have imported."""
    registry = importlib.import_module(_REGISTRY)
    registry.HookRegistry.register(target, hook, registry.HookType[kind])


def _import_first(homes: list[str]) -> ModuleType | None:
    for home in homes:
        try:
            return importlib.import_module(home)
        except ModuleNotFoundError as error:
            if not f"{home}.".startswith(f"{error.name}."):
                raise  # It is there, and lacks something of its own.
    return None


def _hook_module(ours: Module, source: Source, hooked: Hooked) -> None:
    homes = releases.homes(ours.name)
    try:
        module = _import_first(homes)
    except Exception as error:  # One module's trouble must not cost the others their hooks.
        hooked.left[" or ".join(homes)] = f"cannot be imported ({error!r})"
        return
    if module is None:
        hooked.left[homes[0]] = "not found"
        return
    for name, original in vars(module).items():
        target = f"{module.__name__}.{name}"
        function = ours.functions.get(releases.RENAMED.get(name, name))
        if function is None:
            # The sparse form calls one that we replace.
            is_topk = name.startswith("topk_transform") and name != "topk_transform_sparse"
            if is_topk and ours.family == "topk":
                hooked.left[target] = "no equivalent"
        elif function is not plan.plan_topk_v2 or not releases.closest("plan", source).changed:
            hook = plan.PlanHook if function is plan.plan_topk_v2 else ours.hook
            _register(target, hook(target, ours.family, function, original, releases.RENAMED))
            hooked.functions.append(target)


def _functions_of(family: str) -> Route:
    def hook(source: Source) -> Hooked:
        hooked = Hooked()
        for module in MODULES:
            if module.family == family:
                _hook_module(module, source, hooked)
        return hooked

    return Route(hook, (family,), tried_on=None)


def _hook_indexer(source: Source) -> Hooked:
    return indexer.hook(releases.ADAPTERS[releases.closest("indexer", source).adapter])


_ROUTES = {
    "indexer": Route(_hook_indexer, ("indexer",), tried_on=("sm90",)),
    **{module.family: _functions_of(module.family) for module in MODULES},
    "attention": Route(attention.hook, ("attention",), tried_on=("sm90",)),
    "stores": Route(stores.hook, ("quantize",), tried_on=("sm90",)),
    "v4_indexer": Route(v4_indexer.hook, ("indexer",), tried_on=()),
    "pooled_indexer": Route(pooled_indexer.hook, ("indexer",), tried_on=()),
    "row_split": Route(row_split.hook, ("indexer",), tried_on=()),
    "deterministic_mode": Route(
        deterministic_mode.hook, deterministic_mode.NEEDS, tried_on=("sm90",)
    ),
}


def _warn_of_ray(_: ModuleType) -> None:
    if "load_plugins" not in Source.installed("sglang").text(_RAY_WORKER):
        logger.warning(
            "dsa_kernels: SGLang's Ray workers load no plugins, so nothing is replaced in them. "
            "Start the server without --use-ray to use these kernels"
        )


class SGLang(Server):
    name = "SGLang"
    package = "sglang"
    entry_group = "sglang.srt.plugins"
    allowlist = "SGLANG_PLUGINS"
    routes = _ROUTES
    seam = "sglang.srt.distributed.parallel_state:initialize_model_parallel"

    def allows(self, plugin: str, allowlist: str) -> bool:
        return not allowlist or plugin in map(str.strip, allowlist.split(","))

    def why_it_loads_no_plugins(self, source: Source) -> str | None:
        return None if source.text(_REGISTRY) else "it has no plugin hook, which came in 0.5.11"

    def left_for_its_code(self, source: Source, routes: list[str]) -> dict[str, str]:
        titles = {name: name for name in routes if name in releases.PRIVATE_ROUTES}
        return {
            title: difference
            for route, title in (titles | {"plan": "the top-k plan"}).items()
            if (difference := releases.closest(route, source).difference)
        }

    def call_after_seam(self, function: Callable[[], None]) -> None:
        _register(self.seam.replace(":", "."), lambda *_, **__: function(), "AFTER")

    def register(self) -> None:
        super().register()
        if not self.why_off():
            on_import(_RAY_WORKER, _warn_of_ray)


SERVER = SGLang()
register = SERVER.register
