"""A hook takes the calls of a server's function, and hands back those that we do not support."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.worker import WORKER, refuse_deterministic_mode

Function = Callable[..., Any]


class Hook:
    """Called as `(original, *args, **kwargs)`."""

    def __init__(self, name: str, route: str, ours: Function) -> None:
        self.name = name
        self.route = route
        self.ours = ours

    def __call__(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        is_taken, result = self.offer(args, kwargs)
        return result if is_taken else original(*args, **kwargs)

    def offer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, Any]:
        """Makes the call if we can, and counts it. Returns whether we did, and its result."""
        if WORKER.is_waiting:
            WORKER.check_if_alone()
        if self.route in WORKER.left:
            return False, None
        reason, result = None, None
        if WORKER.is_waiting:
            reason = "the self-check has not run in this process"
        elif not self.understands(args, kwargs):
            reason = f"unfamiliar arguments ({len(args)} by position, {sorted(kwargs)} by name)"
        else:
            try:
                result = self.call_ours(args, kwargs)
            except UnsupportedError as error:
                reason = error.reason
        if self.route in WORKER.required:
            refuse_deterministic_mode(reason)
        counts.count(self.name, reason)
        return reason is None, result

    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return not kwargs  # An op gets only its keyword-only arguments by name, and we take none.

    def call_ours(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.ours(*args, **kwargs)


def override_op(hook: Hook, stand_in: Function | None = None) -> torch.library.Library:
    """Puts a hook in place of the kernels of the op that it names, for as long as the result lives.

    Where the op had no kernel, the calls that we refuse go to `stand_in`, or raise without one.
    """
    namespace, name = hook.name.split("::")
    library: Any = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]

    def kernel(original: Any, keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> None:
        hook(functools.partial(original.call_boxed, keys), *args, **kwargs)

    for key in ("CPU", "CUDA"):  # ROCm's torch dispatches on the second too.
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(hook.name, key):
            hooked = functools.partial(kernel, torch.library.get_kernel(hook.name, key))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                library.impl(name, hooked, key, with_keyset=True, allow_override=True)
        else:
            library.impl(name, functools.partial(hook, stand_in) if stand_in else hook.ours, key)
    return library  # type: ignore[no-any-return]
