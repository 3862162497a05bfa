"""The environment variables that turn something on or off."""

import os

_ON = ("1", "on", "true", "yes")
_OFF = ("0", "off", "false", "no")


def setting(variable: str) -> bool | None:
    """None if it is not set."""
    value = os.environ.get(variable, "").strip()
    if value and value.lower() not in _ON + _OFF:
        raise ValueError(
            f"dsa_kernels: {variable} must be one of {', '.join(_ON + _OFF)}, but is {value!r}"
        )
    return value.lower() in _ON if value else None


def is_on(variable: str, default: bool) -> bool:
    chosen = setting(variable)
    return default if chosen is None else chosen


def log_seconds() -> int:
    """How long a server waits to log counts that have changed. 0 means that it never does."""
    value = os.environ.get("DSA_KERNELS_LOG_SECONDS", "").strip() or "300"
    if not (value.isdecimal() and len(value) <= 6):
        raise ValueError(
            f"dsa_kernels: DSA_KERNELS_LOG_SECONDS must be from 0 to 999999, but is {value!r}"
        )
    return int(value)
