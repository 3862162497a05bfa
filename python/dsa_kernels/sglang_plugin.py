"""The entry point that SGLang loads."""

from dsa_kernels.integrations.sglang.plugin import is_switched_off, register

__all__ = ["is_switched_off", "register"]
