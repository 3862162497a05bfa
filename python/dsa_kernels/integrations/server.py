"""What every server's plugin does, and what `info` can foresee of it without the server."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from dsa_kernels import _families, _runtime
from dsa_kernels._runtime import faults, switches
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.worker import WORKER

_ON_SEVERAL_RANKS = "any kernel on several ranks"


@dataclass
class Route:
    """What became of a family's functions. Each that is left comes with the reason."""

    hooked: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)


class Server(ABC):
    name: str
    package: str
    entry_group: str
    allowlist: str  # The environment variable that can limit the plugins that it loads.
    families: tuple[str, ...]  # Those that it has functions for.
    # The part of its source that makes a worker's process groups. The worker has chosen its device
    # by then, and has not yet measured its memory.
    seam: str

    @abstractmethod
    def allows(self, plugin: str, allowlist: str) -> bool:
        """As its loader reads the variable."""

    @abstractmethod
    def route(self, family: str, source: Source) -> Route:
        """Hooks a family's functions."""

    @abstractmethod
    def call_after_seam(self, function: Callable[[], None]) -> None: ...

    def why_it_loads_no_plugins(self, source: Source) -> str | None:
        return None

    def left_for_its_code(self, source: Source) -> dict[str, str]:
        """Each family, or part of one, whose code is not known to us, and what differs."""
        return {}

    def bypasses(self) -> Iterable[str]:
        """In a worker, the settings that make it pass over a function that we have replaced."""
        return ()

    def why_off(self) -> str | None:
        """What turns the whole plugin off."""
        try:
            off = _families.switched_off()
            if all(family in off for family in self.families):
                return ", ".join(dict.fromkeys(off[family] for family in self.families))
            switches.log_seconds()
            _runtime.library.require_recent_driver()
        except ValueError as error:
            return str(error).removeprefix("dsa_kernels: ")
        return None

    def left(self, source: Source) -> dict[str, str]:
        """What stays the server's on any GPU, and why."""
        off = {name: why for name, why in _families.switched_off().items() if name in self.families}
        left = self.left_for_its_code(source) | off
        if source.digest(self.seam) is None:
            missing = self.seam.replace(":", ".")
            left[_ON_SEVERAL_RANKS] = f"they check and agree after {missing}, which is missing"
        return left

    def register(self) -> None:
        """Runs in each of the server's processes. It must not start a GPU, as a process may fork.

        It logs warnings because logging may not be configured yet, and anything lower is dropped.
        """
        WORKER.leave_everything()  # Until the last line, in case one of the others raises.
        if reason := self.why_off():
            logger.warning("dsa_kernels: %s keeps its own kernels: %s", self.name, reason)
            return
        faults.use_server_default()
        source = Source.installed(self.package)
        left = self.left(source)
        routes = {name: self.route(name, source) for name in self.families if name not in left}
        for route in routes.values():
            left |= route.left
        if _ON_SEVERAL_RANKS not in left:
            self.call_after_seam(WORKER.check)

        title = f"{self.name} {importlib.import_module(f'{self.package}.version').__version__}"
        lines = [f"each worker will check and then use {', '.join(routes) or 'nothing'}"]
        lines += [f"left {what}: {reason}" for what, reason in left.items()]
        logger.warning("dsa_kernels: in %s,\n  %s", title, "\n  ".join(lines))
        WORKER.wait_for_check(
            title,
            {family: route.hooked for family, route in routes.items()},
            {name: left.get(name, "no route") for name in _families.FAMILIES if name not in routes},
            self.bypasses,
        )
