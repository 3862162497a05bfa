"""The record that each kernel family gives of itself."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    name: str
    # Called as `(device, **form)`. It makes a call with no rows, which meets every check of a real
    # one and launches nothing. Its keywords are what a form of this family consists of.
    call_without_rows: Callable[..., object]

    @property
    def switch(self) -> str:
        """The environment variable that leaves this family to a server."""
        return f"DSA_KERNELS_{self.name.upper()}"
