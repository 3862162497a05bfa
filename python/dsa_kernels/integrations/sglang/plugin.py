"""Routes SGLang's indexer and its top-k, metadata copy and rotary functions to our kernels."""

import functools
import importlib
import inspect
from collections.abc import Collection
from types import ModuleType

from dsa_kernels import _families, _runtime
from dsa_kernels._runtime import switches
from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.hook import Function, FunctionHook
from dsa_kernels.integrations.sglang import indexer, indexer_support, namespace, plan
from dsa_kernels.integrations.sglang.replacements import MODULES


def _import_first(homes: tuple[str, ...]) -> ModuleType | None:
    for home in homes:
        try:
            return importlib.import_module(home)
        except ModuleNotFoundError as error:
            if not f"{home}.".startswith(f"{error.name}."):
                raise  # It is there, and lacks something of its own.
    return None


def _hook(target: str, ours: Function, original: Function) -> FunctionHook:
    # DeepSelect's default for this differs between releases.
    if returns_values := inspect.signature(original).parameters.get("return_value"):
        ours = functools.partial(ours, return_value=returns_values.default)
    return (plan.PlanHook if ours is plan.plan_topk_v2 else FunctionHook)(target, ours, original)


def _hooks(release: str, families: Collection[str]) -> tuple[list[FunctionHook], list[str]]:
    """A hook for each function that we replace, and a line for each that we leave."""
    hooks = []
    left = []
    for family, homes, functions in MODULES:
        if family not in families:
            continue
        try:
            module = _import_first(homes)
        except Exception as error:  # One module's trouble must not cost the others their hooks.
            left.append(f"{' or '.join(homes)}: cannot be imported ({error!r})")
            continue
        if module is None:
            left.append(f"{homes[0]}: not found")
            continue
        for name, original in vars(module).items():
            target = f"{module.__name__}.{name}"
            if name == "plan_topk_v2" and release not in plan.RELEASES:
                left.append(f"{target}: this release's plan layout is not known")
            elif name in functions:
                hooks.append(_hook(target, functions[name], original))
            # The sparse form calls one that we replace.
            elif name.startswith("topk_transform") and name != "topk_transform_sparse":
                left.append(f"{target}: no equivalent")
    return hooks, list(dict.fromkeys(left))


def register() -> None:
    """SGLang calls this once in each process, and applies the hooks afterwards.

    It logs warnings because SGLang has not configured logging yet, and anything lower is dropped.
    """
    if not switches.is_on("DSA_KERNELS", default=True):
        logger.warning("dsa_kernels: DSA_KERNELS=off, so SGLang keeps its own kernels")
        return
    try:
        _runtime.library.require_recent_driver()
    except UnsupportedError as error:
        logger.warning("%s SGLang keeps its own kernels.", error)
        return
    off = _families.switched_off()
    families = [family for family in _families.FAMILIES if family not in off]
    counts.log_changes(switches.log_seconds())
    release = importlib.import_module("sglang.version").__version__
    registry = importlib.import_module("sglang.srt.plugins.hook_registry")
    namespace.install_families(families)
    hooks, left = _hooks(release, families)
    for hook in hooks:
        registry.HookRegistry.register(hook.name, hook, registry.HookType.AROUND)
    replaced = [hook.name for hook in hooks]
    if "indexer" in families and release in indexer_support.RELEASES:
        replaced += indexer.route(release)
    elif "indexer" in families:
        left.append("the Indexer's scoring: it was not checked in this release")
    left += [f"{family}: {setting}" for family, setting in off.items()]
    lines = [f"replaced {name}" for name in replaced] + [f"left {line}" for line in left]
    logger.warning("dsa_kernels: in SGLang %s,\n  %s", release, "\n  ".join(lines))
