"""Stands in for one of upstream's functions, and hands it the calls that we refuse."""

import logging
import re
from collections.abc import Callable
from typing import Any

logger = logging.getLogger("dsa_kernels")

# An op refuses before it writes anything, so the call can be made again. A launch that failed
# is a different matter and must reach the caller.
_REFUSAL = re.compile(r"dsa_kernels: (?!.* failed: ).*")


def standing_in(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function of `(original, *args, **kwargs)`. It logs the first call it hands on."""
    has_logged = False

    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        nonlocal has_logged
        try:
            return ours(*args, **kwargs)
        except RuntimeError as error:
            refusal = _REFUSAL.search(str(error))
            if refusal is None:
                raise
            if not has_logged:
                has_logged = True
                logger.warning("%s. Such calls of %s go to the original.", refusal[0], name)
        return original(*args, **kwargs)

    return call
