"""What a kernel family provides in order to be timed beside its peers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

Call = Callable[[], Any]

# A CPU takes too long over a larger case, most of it in the reference.
CPU_ELEMENTS = 2**23


class Refused(Exception):
    """The contender has no way to run this case."""


@dataclass(frozen=True)
class Contender:
    module: str  # The contender is absent if this does not import.
    bind: Callable[[Any, Any], Call]  # (that module, a workload) to the call that is timed.
    needs_gpu: bool = False
    older_module: str = ""  # Its name in earlier releases.
    computes_nothing: bool = False  # A memory bound, which has no result to check.
    context: Callable[[], AbstractContextManager[None]] = nullcontext
    # What it is given beyond what a workload needs, in words. Empty if nothing.
    padding: Callable[[Any], str] = lambda _: ""

    @property
    def is_ours(self) -> bool:
        return self.module == "dsa_kernels"


class Workload(ABC):
    """One case's tensors."""

    @abstractmethod
    def is_right(self, output: Any, bit_for_bit: bool) -> bool:
        """Whether a call that returned `output` is right."""

    @abstractmethod
    def producer(self) -> Call:
        """An ordinary kernel that rewrites the input as it is, as a layer's previous one would."""

    def reset(self) -> None:  # noqa: B027
        """Undoes what earlier calls did in place."""

    def copies(self) -> list["Workload"]:
        """What successive calls work on, in rotation."""
        return [self]


class Case(ABC):
    contenders: ClassVar[Mapping[str, Contender]]
    idempotent: ClassVar[bool] = True
    times_host: ClassVar[bool] = False

    set: str
    calls: int = 50  # In one graph.
    cold: bool = False
    # For prefill, where the two methods agree, and for cases that are about the loop's caches.
    always_loops: bool = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def elements(self) -> int:
        """The size of the work."""

    @abstractmethod
    def workload(self, device: str) -> Workload: ...

    @abstractmethod
    def smallest(self) -> "Case":
        """A tiny case that makes the peers compile the same kernels. Hashable."""


def short(count: int) -> str:
    """131072 as 128K."""
    for suffix, unit in (("M", 2**20), ("K", 2**10)):
        if count % unit == 0:
            return f"{count // unit}{suffix}"
    return str(count)
