"""What every server's plugin does, and what `info` can foresee of it without the server."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping

from dsa_kernels import _families, _runtime
from dsa_kernels._runtime import faults, switches
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.route import UNTRIED_SWITCH, Route, by_reason
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.worker import WORKER

_ON_SEVERAL_RANKS = "any kernel on several ranks"


class Server(ABC):
    name: str
    package: str
    entry_group: str
    allowlist: str  # The environment variable that can limit the plugins that it loads.
    routes: Mapping[str, Route]
    # The part of its source that makes a worker's process groups. The worker has chosen its device
    # by then, and has not yet measured its memory.
    seam: str

    @abstractmethod
    def allows(self, plugin: str, allowlist: str) -> bool:
        """As its loader reads the variable."""

    @abstractmethod
    def call_after_seam(self, function: Callable[[], None]) -> None: ...

    def why_it_loads_no_plugins(self, source: Source) -> str | None:
        return None

    def left_for_its_code(self, source: Source, routes: list[str]) -> dict[str, str]:
        """Each of these routes, or part of one, whose code is not known to us, and what differs."""
        return {}

    def bypasses(self) -> Iterable[str]:
        """In a worker, the settings that make it pass over a function that we have replaced."""
        return ()

    def _switched_off(self) -> dict[str, str]:
        off = _families.switched_off()
        return {
            name: off[family]
            for name, route in self.routes.items()
            for family in route.families
            if family in off
        }

    def _waiting(self) -> dict[str, str]:
        return {name: why for name, route in self.routes.items() if (why := route.why_waiting())}

    def why_off(self) -> str | None:
        """What turns the whole plugin off."""
        try:
            switches.setting(UNTRIED_SWITCH)
            off = self._switched_off()
            if off.keys() | self._waiting().keys() == self.routes.keys():
                return ", ".join(dict.fromkeys(off.values()))
            switches.log_seconds()
            _runtime.library.require_recent_driver()
        except ValueError as error:
            return str(error).removeprefix("dsa_kernels: ")
        return None

    def left(self, source: Source) -> dict[str, str]:
        """What stays the server's on any GPU, and why."""
        left = self._waiting()
        # Every process asks, so the code of a route that waits is not read.
        left |= self.left_for_its_code(source, [name for name in self.routes if name not in left])
        left |= self._switched_off()
        if source.digest(self.seam) is None:
            missing = self.seam.replace(":", ".")
            left[_ON_SEVERAL_RANKS] = f"they check and agree after {missing}, which is missing"
        return left

    def register(self) -> None:
        """Runs in each of the server's processes. It must not start a GPU, as a process may fork.

        It logs warnings because logging may not be configured yet, and anything lower is dropped.
        """
        WORKER.leave_everything(self.routes)  # Until the last line, in case another one raises.
        if reason := self.why_off():
            logger.warning("dsa_kernels: %s keeps its own kernels: %s", self.name, reason)
            return
        faults.use_server_default()
        source = Source.installed(self.package)
        left = self.left(source)
        hooked = {name: each.hook(source) for name, each in self.routes.items() if name not in left}
        left_routes = {name: left.get(name, "no route") for name in WORKER.left.keys() - hooked}
        if _ON_SEVERAL_RANKS not in left:
            self.call_after_seam(WORKER.check)

        title = f"{self.name} {importlib.import_module(f'{self.package}.version').__version__}"
        lines = [f"each worker will check and then use {', '.join(hooked) or 'nothing'}"]
        lines += [f"left {line}" for line in by_reason(left)]
        lines += [
            f"left {name}: {why}" for each in hooked.values() for name, why in each.left.items()
        ]
        logger.warning("dsa_kernels: in %s,\n  %s", title, "\n  ".join(lines))
        functions = {name: each.functions for name, each in hooked.items()}
        WORKER.wait_for_check(title, self.routes, functions, left_routes, self.bypasses)
