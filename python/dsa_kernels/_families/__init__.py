"""The kernel families. Each has a folder with its functions and its record."""

from typing import Any

import torch

from dsa_kernels._families.attention.record import ATTENTION
from dsa_kernels._families.indexer.record import INDEXER
from dsa_kernels._families.metadata_copy.record import METADATA_COPY
from dsa_kernels._families.quantize.record import QUANTIZE
from dsa_kernels._families.rotary.record import ROTARY
from dsa_kernels._families.topk.record import TOPK
from dsa_kernels._runtime import switches
from dsa_kernels._runtime.errors import UnsupportedError

FAMILIES = {
    family.name: family for family in (TOPK, INDEXER, ATTENTION, ROTARY, METADATA_COPY, QUANTIZE)
}


def why_unsupported(family: str, device: torch.device | str | int, **form: Any) -> str | None:
    """Returns None if this wheel runs a kernel family on a device, and otherwise the reason.

    The keywords ask about one form of call, as in `why_unsupported("indexer", "cuda", heads=32)`.
    """
    if family not in FAMILIES:
        raise ValueError(
            f"dsa_kernels: family must be one of {', '.join(FAMILIES)}, but is {family!r}"
        )
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type not in ("cpu", "cuda"):
        return f"the device must be cpu or cuda, but is {device}"
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        return f"torch sees no GPU {device}"
    try:
        FAMILIES[family].call_without_rows(device, **form)
    except UnsupportedError as refusal:
        return refusal.reason
    return None


def switched_off() -> dict[str, str]:
    """For each family that servers must not use, the setting that says so."""
    if not switches.is_on("DSA_KERNELS", default=True):
        return dict.fromkeys(FAMILIES, "DSA_KERNELS=off")
    return {
        name: f"{family.switch}=off"
        for name, family in FAMILIES.items()
        if not switches.is_on(family.switch, default=True)
    }
