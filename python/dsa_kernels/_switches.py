"""The environment variables that turn something on or off."""

import os

_ON = ("1", "on", "true", "yes")
_OFF = ("0", "off", "false", "no")


def is_on(variable: str, default: bool) -> bool:
    value = os.environ.get(variable, "").strip()
    if value and value.lower() not in _ON + _OFF:
        raise ValueError(
            f"dsa_kernels: {variable} must be one of {', '.join(_ON + _OFF)}, but is {value!r}"
        )
    return value.lower() in _ON if value else default
