"""The hook for a server's private function or method, whose code is that of a checked release."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from dsa_kernels import _families
from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations.hook import Function, Hook
from dsa_kernels.integrations.on_import import on_import
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.worker import WORKER

# For a route that must know before its first step. A server has few forms, and asks in each layer.
why_unsupported = functools.cache(_families.why_unsupported)


def require_none(obstacles: Iterator[str]) -> None:
    """Hands the call back for the first of these reasons."""
    try:
        obstacle = next(obstacles, None)
    except AttributeError as error:  # The code that we replace is as checked, but the rest is not.
        obstacle = f"a setting cannot be read: {error}"
    if obstacle:
        raise UnsupportedError(f"dsa_kernels: {obstacle}")


@contextmanager
def past_handing_back(switch: str) -> Iterator[None]:
    """For calls made once the original could no longer do its job, so that a refusal is fatal."""
    try:
        yield
    except UnsupportedError as refusal:
        raise RuntimeError(f"{refusal}. Start the server with {switch}=off") from refusal


class _PrivateHook(Hook):
    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return True  # The parameters are part of the code that was checked.


def wrap(original: Function, target: str, route: str, ours: Function) -> Function:
    """What takes the place of the function with the full name `target`.

    `ours` gets each argument of a call under the original's name for it.
    """
    parameters = list(inspect.signature(original).parameters)

    def by_name(*args: Any, **kwargs: Any) -> Any:
        return ours(**dict(zip(parameters, args, strict=False)), **kwargs)

    hook = _PrivateHook(target, route, by_name)

    # The compiler cannot trace the kernels that we replace either, and must not trace our state.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def untraced(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if route in WORKER.left:  # Then it can be traced as far as it could without us.
            return original(*args, **kwargs)
        return untraced(*args, **kwargs)

    return hooked


def replace_methods(owner: str, route: str, methods: Mapping[str, Function]) -> Hooked:
    """Hooks methods of the class with that full name, once the server imports its module."""
    home, _, name = owner.rpartition(".")

    def replace_all(module: ModuleType) -> None:
        kind = getattr(module, name)
        for method, ours in methods.items():
            setattr(kind, method, wrap(getattr(kind, method), f"{owner}.{method}", route, ours))

    on_import(home, replace_all)
    return Hooked([f"{owner}.{method}" for method in methods])
