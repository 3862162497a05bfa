"""The short check that a server's worker makes of its device before it trusts our kernels."""

import contextlib
from collections.abc import Iterable

import torch

from dsa_kernels._families import FAMILIES, why_unsupported
from dsa_kernels._families.sample import Trial, WrongResult


def explain(error: Exception) -> str:
    """On one line, for a log or a table."""
    kind = "" if isinstance(error, WrongResult) else f"{type(error).__name__}: "
    return " ".join(f"{kind}{error}".split())[:400]


def _why_unusable(family: str, device: torch.device | str | int) -> str | None:
    try:
        if reason := why_unsupported(family, device):
            return reason
        for sample in FAMILIES[family].samples.quick:
            Trial(sample).run(torch.device("cuda", device) if isinstance(device, int) else device)
    except Exception as error:  # Whatever it is, the server has kernels of its own.
        return f"it failed the self-check on {device}: {explain(error)}"
    return None


def quick(device: torch.device | str | int, families: Iterable[str]) -> dict[str, str]:
    """The families that the device does not support or gets wrong, each with the reason.

    It never raises, draws from no generator of the program's, and gives its memory back.
    """
    # A server loads its model with the GPU as the default device.
    with torch.device("cpu"), torch.inference_mode():
        reasons = {family: _why_unusable(family, device) for family in families}
    # A kernel's crash spoils the context, so that this fails too. The reasons say why.
    with contextlib.suppress(RuntimeError):
        torch.cuda.empty_cache()
    return {family: reason for family, reason in reasons.items() if reason}
