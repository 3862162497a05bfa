"""Which routes the hooks of this process may use. In a server, its self-check decides."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

import torch

from dsa_kernels import _families
from dsa_kernels._runtime import switches
from dsa_kernels.integrations import counts, ranks
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.route import Route, by_reason


def refuse_deterministic_mode(reason: str | None) -> None:
    if reason:
        raise RuntimeError(f"dsa_kernels: deterministic mode cannot be kept, because {reason}")


class Worker:
    def __init__(self) -> None:
        # The routes that stay the server's, each with the reason. Outside a server it is empty.
        self.left: dict[str, str] = {}
        self.required: frozenset[str] = frozenset()
        self.is_waiting = False
        self._server = ""
        self._routes: Mapping[str, Route] = {}
        self._hooked: dict[str, list[str]] = {}
        self._left_unchecked: dict[str, str] = {}
        self._bypasses: Callable[[], Iterable[str]] = list
        self._stop_logging = threading.Event()

    def leave_everything(self, routes: Iterable[str]) -> None:
        names = (*routes, *_families.FAMILIES)  # A hook of an op goes by its family's name.
        self.left = self._left_unchecked = dict.fromkeys(names, "the plugin is off")
        self.is_waiting = False

    def wait_for_check(
        self,
        server: str,
        routes: Mapping[str, Route],
        hooked: dict[str, list[str]],
        left: dict[str, str],
        bypasses: Callable[[], Iterable[str]],
    ) -> None:
        """`hooked` has the functions of each route to check, and `left` the other routes."""
        self._server, self._routes, self._hooked, self._bypasses = server, routes, hooked, bypasses
        self.left = self._left_unchecked = left
        self.is_waiting = True

    def _failures(self, device: torch.device) -> dict[str, str]:
        from dsa_kernels._runtime import self_check  # Importing the package loads no sample.

        routes = {name: self._routes[name] for name in self._hooked}
        waiting = {
            name: why
            for name, each in routes.items()
            if each.why_waiting(device) and (why := each.why_left_on(device))
        }
        needs = [(name, f) for name in routes if name not in waiting for f in routes[name].families]
        failed = self_check.quick(device, dict.fromkeys(family for _, family in needs))
        return waiting | {name: failed[family] for name, family in needs if family in failed}

    def check(self) -> None:
        """Every rank calls this once it has chosen its device and joined the process group."""
        start = time.perf_counter()
        device = torch.device("cpu")
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            device = torch.device("cuda", torch.cuda.current_device())
        failures = self._failures(device)
        seconds = time.perf_counter() - start
        self.left = ranks.left_on_any(self._left_unchecked | failures, list(self._hooked))
        self.is_waiting = False

        used = [route for route in self._hooked if route not in self.left]
        replaced = list(dict.fromkeys(name for route in used for name in self._hooked[route]))
        lines = [f"replaced {name}" for name in replaced]
        left = {route: self.left[route] for route in self._hooked if route not in used}
        lines += [f"left {line}" for line in by_reason(left)]
        lines += [f"but {bypass}" for bypass in self._bypasses()] if used else []
        heading = f"in {self._server}, after a self-check of {seconds:.2f} s on {device},"
        logger.warning("dsa_kernels: %s\n  %s", heading, "\n  ".join(lines))
        self._log_counts(replaced)

    def _log_counts(self, replaced: list[str]) -> None:
        self._stop_logging.set()
        self._stop_logging = threading.Event()
        if replaced and (seconds := switches.log_seconds()):
            arguments = (seconds, replaced, self._stop_logging)
            threading.Thread(target=counts.log_changes, args=arguments, daemon=True).start()

    def require(self, routes: Iterable[str]) -> None:
        """For a deterministic mode. These must be in use, and may then hand nothing back."""
        self.required = frozenset(routes)
        if self.is_waiting:
            refuse_deterministic_mode("the self-check has not run in this process")
        for route in sorted({*self.required, "deterministic_mode"} & self.left.keys()):
            refuse_deterministic_mode(f"{route} stays the server's: {self.left[route]}")

    def check_if_alone(self) -> None:
        """For a call that comes before `check`, as in a script or a release that lacks our seam.

        With other ranks there is no telling whether they make the call too.
        """
        has_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        if ranks.are_several() or (torch.cuda.device_count() and not has_gpu):
            return
        if not (has_gpu and torch.cuda.is_current_stream_capturing()):
            self.check()


WORKER = Worker()
