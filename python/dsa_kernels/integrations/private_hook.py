"""The hook for a server's private function or method, whose code is that of a checked release."""

import functools
import inspect
from typing import Any

import torch

from dsa_kernels.integrations.hook import Function, Hook
from dsa_kernels.integrations.worker import WORKER


class _PrivateHook(Hook):
    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return True  # The parameters are part of the code that was checked.


def replace(owner: object, target: str, route: str, ours: Function) -> None:
    """Hooks the attribute of a class or module with which the full name `target` ends.

    `ours` gets each argument of a call under the original's name for it.
    """
    name = target.rpartition(".")[2]
    original = getattr(owner, name)
    parameters = list(inspect.signature(original).parameters)

    def by_name(*args: Any, **kwargs: Any) -> Any:
        return ours(**dict(zip(parameters, args, strict=False)), **kwargs)

    # The compiler cannot trace the kernels that we replace either, and must not trace our state.
    hook = torch.compiler.disable(_PrivateHook(target, route, by_name).__call__)  # type: ignore[no-untyped-call]

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if route in WORKER.left:  # Then it can be traced as far as it could without us.
            return original(*args, **kwargs)
        return hook(original, *args, **kwargs)

    setattr(owner, name, hooked)
