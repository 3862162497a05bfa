"""A hook takes the calls of a server's function, and hands back those that we do not support."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.counts import logger

Function = Callable[..., Any]


class Hook:
    """Called as `(original, *args, **kwargs)`. Logs the first call that it hands back."""

    def __init__(self, name: str, ours: Function) -> None:
        self.name = name
        self.ours = ours
        self.has_logged = False

    def __call__(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.understands(args, kwargs):
            try:
                result = self.ours(*args, **kwargs)
            except UnsupportedError as error:
                reason = error.reason
            else:
                self.count(None)
                return result
        else:
            reason = f"unfamiliar arguments ({len(args)} by position, {sorted(kwargs)} by name)"
        self.count(reason)
        if not self.has_logged:
            self.has_logged = True
            logger.warning(
                "dsa_kernels: the original %s gets calls like this: %s", self.name, reason
            )
        return original(*args, **kwargs)

    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return True

    def count(self, reason: str | None) -> None:
        # The compiler would make a new graph for each value of a count.
        if not torch.compiler.is_compiling():
            counts.count(self.name, reason)


def _positional_names(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    # Early releases of SGLang call DSA "NSA".
    return [p.name.replace("nsa_", "dsa_") for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


class FunctionHook(Hook):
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


class _OpHook(Hook):
    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return not kwargs  # Only keyword-only arguments arrive by name, and we take none.


# Destroying one of these would undo its overrides.
_libraries: list[torch.library.Library] = []


def override_op(qualified: str, ours: Function, stand_in: Function | None = None) -> None:
    """Puts a hook in place of a torch op's kernels, on the CPU and the GPU.

    Where the op had no kernel, the calls that we refuse go to `stand_in`, or raise without one.
    """
    namespace, name = qualified.split("::")
    library: Any = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
    _libraries.append(library)
    hook = _OpHook(qualified, ours)

    def kernel(original: Any, keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> None:
        hook(functools.partial(original.call_boxed, keys), *args, **kwargs)

    for key in ("CPU", "CUDA"):  # ROCm's torch dispatches on the second too.
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(qualified, key):
            hooked = functools.partial(kernel, torch.library.get_kernel(qualified, key))
            library.impl(name, hooked, key, with_keyset=True, allow_override=True)
        else:
            library.impl(name, functools.partial(hook, stand_in) if stand_in else ours, key)
