"""Which families the hooks of this process may use. In a server, its self-check decides."""

import threading
import time
from collections.abc import Callable, Iterable

import torch

from dsa_kernels import _families
from dsa_kernels._runtime import switches
from dsa_kernels.integrations import counts, ranks
from dsa_kernels.integrations.counts import logger


def why_unproven(family: str, device: torch.device) -> str | None:
    """A kernel that works is still the server's until it has run in one, on that kind of GPU."""
    if family != "indexer" or device.type != "cuda":
        return None
    if torch.version.cuda and torch.cuda.get_device_capability(device) == (9, 0):
        return None
    return "our scoring has run inside a server only on sm90"


class Worker:
    def __init__(self) -> None:
        # The families that stay the server's, each with the reason. Outside a server it is empty.
        self.left: dict[str, str] = {}
        self.is_waiting = False
        self._server = ""
        self._hooked: dict[str, list[str]] = {}
        self._left_unchecked: dict[str, str] = {}
        self._bypasses: Callable[[], Iterable[str]] = list
        self._stop_logging = threading.Event()

    def leave_everything(self) -> None:
        self.left = self._left_unchecked = dict.fromkeys(_families.FAMILIES, "the plugin is off")
        self.is_waiting = False

    def wait_for_check(
        self,
        server: str,
        hooked: dict[str, list[str]],
        left: dict[str, str],
        bypasses: Callable[[], Iterable[str]],
    ) -> None:
        """`hooked` has each family's functions, and `left` the families that need no check."""
        self._server, self._hooked, self._bypasses = server, hooked, bypasses
        self.left = self._left_unchecked = left
        self.is_waiting = True

    def check(self) -> None:
        """Every rank calls this once it has chosen its device and joined the process group."""
        from dsa_kernels._runtime import self_check  # Importing the package loads no sample.

        start = time.perf_counter()
        device = torch.device("cpu")
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            device = torch.device("cuda", torch.cuda.current_device())
        families = list(self._hooked)
        failures = {name: reason for name in families if (reason := why_unproven(name, device))}
        failures |= self_check.quick(device, [name for name in families if name not in failures])
        seconds = time.perf_counter() - start
        self.left = ranks.left_on_any(self._left_unchecked | failures, families)
        self.is_waiting = False

        used = [family for family in families if family not in self.left]
        replaced = [name for family in used for name in self._hooked[family]]
        lines = [f"replaced {name}" for name in replaced]
        lines += [
            f"left {family}: {self.left[family]}" for family in families if family not in used
        ]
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
