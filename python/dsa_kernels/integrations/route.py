"""A route sends one job of a server to our kernels. Its calls are taken together, or not at all."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from dsa_kernels import _families
from dsa_kernels._runtime import switches
from dsa_kernels.integrations.source import Source

UNTRIED_SWITCH = "DSA_KERNELS_UNTRIED"


@dataclass
class Hooked:
    """What became of a route's functions. Each that is left comes with the reason."""

    functions: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)


def _target(gpu: torch.device) -> str:
    properties = torch.cuda.get_device_properties(gpu)
    if torch.version.hip:
        return str(properties.gcnArchName).partition(":")[0]
    return f"sm{properties.major}{properties.minor}"


@dataclass(frozen=True)
class Route:
    hook: Callable[[Source], Hooked]
    # The kernels that it calls. It needs each to be switched on, and to pass the self-check.
    families: tuple[str, ...]
    # The GPUs on which it has run in a real engine and was no slower. On any other it waits for
    # the switch. None is for a route that replaces one function by its equal, and never waits.
    tried_on: tuple[str, ...] | None

    def why_waiting(self, device: torch.device | None = None) -> str | None:
        """Without a GPU, it waits only if it would on every GPU."""
        if self.tried_on is None or switches.is_on(UNTRIED_SWITCH, default=False):
            return None
        if not self.tried_on:
            return f"it has not been timed in a real engine, so it waits for {UNTRIED_SWITCH}=on"
        if device is None or device.type != "cuda" or _target(device) in self.tried_on:
            return None
        tried = " and ".join(self.tried_on)
        return f"it has run in a real engine only on {tried}, so it waits for {UNTRIED_SWITCH}=on"

    def why_left_on(self, device: torch.device) -> str | None:
        """A kernel that the device lacks comes first, as the switch would not help."""
        lacking = (_families.why_unsupported(family, device) for family in self.families)
        try:
            return next(filter(None, lacking), None) or self.why_waiting(device)
        except RuntimeError as error:  # It must not stop a server, which has its own kernels.
            return str(error).partition("\n")[0]


def by_reason(left: dict[str, str]) -> list[str]:
    """A line for each reason, after all that is left for it."""
    names: dict[str, list[str]] = {}
    for name, reason in left.items():
        names.setdefault(reason, []).append(name)
    return [f"{', '.join(each)}: {reason}" for reason, each in names.items()]
