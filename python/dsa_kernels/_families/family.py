"""The record that each kernel family gives of itself."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsa_kernels._bench.case import Case
    from dsa_kernels._families.sample import Samples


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

    @property
    def samples(self) -> "Samples":
        """From the family's `samples.py`, which a program that checks nothing never imports."""
        samples: Samples = importlib.import_module(f"{__package__}.{self.name}.samples").SAMPLES
        return samples

    @property
    def timed_cases(self) -> "list[Case]":
        """From its `peers.py`, likewise: the few cases that `check` times beside the peers."""
        cases: list[Case] = importlib.import_module(f"{__package__}.{self.name}.peers").CASES
        return cases
