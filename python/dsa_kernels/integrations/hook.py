"""A hook takes the calls of a server's function, and hands back those that we do not support."""

import logging
from collections.abc import Callable
from typing import Any

from dsa_kernels._errors import UnsupportedError

logger = logging.getLogger("dsa_kernels")


class Hook:
    """Called as `(original, *args, **kwargs)`. Logs the first call that it hands on."""

    def __init__(self, name: str, ours: Callable[..., Any]) -> None:
        self.name = name
        self.ours = ours
        self.has_logged = False

    def __call__(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.understands(args, kwargs):
            try:
                return self.ours(*args, **kwargs)
            except UnsupportedError as error:
                reason = str(error).partition("\n")[0]
        else:
            reason = f"unfamiliar arguments ({len(args)} by position, {sorted(kwargs)} by name)"
        if not self.has_logged:
            self.has_logged = True
            logger.warning(
                "dsa_kernels: the original %s gets calls like this: %s", self.name, reason
            )
        return original(*args, **kwargs)

    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return True
