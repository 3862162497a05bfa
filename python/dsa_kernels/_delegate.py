"""Stands in for one of upstream's functions, and hands it the calls that we do not support."""

import logging
import re
from collections.abc import Callable
from typing import Any

from dsa_kernels._check import BadValueError

logger = logging.getLogger("dsa_kernels")

# Our wrappers and ops, and torch's dispatcher on their behalf, name the package when they refuse
# a call. Nothing has been written by then, so the call can be made again. A launch that failed is
# another matter and must reach the caller.
_REFUSAL = re.compile(r"dsa_kernels:(?!.* failed: )")


class StandIn:
    """Called as `(original, *args, **kwargs)`. Logs the first call that it hands on."""

    def __init__(self, name: str, ours: Callable[..., Any]) -> None:
        self.name = name
        self.ours = ours
        self.has_logged = False

    def __call__(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.understands(args, kwargs):
            try:
                return self.ours(*args, **kwargs)
            except BadValueError:
                raise
            except (RuntimeError, ValueError) as error:
                reason = str(error).partition("\n")[0]
                if not _REFUSAL.search(reason):
                    raise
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
