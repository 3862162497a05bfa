"""How many of a server's calls we took, how many went to the original, and why."""

import copy
import logging
import os
import threading
from collections.abc import Iterable
from typing import TypedDict

from dsa_kernels import _runtime
from dsa_kernels._runtime import faults

logger = logging.getLogger("dsa_kernels")

# A reason may name a shape, so a server could meet any number of them.
_MOST_REASONS = 8


class CallCounts(TypedDict):
    taken: int
    handed_back: dict[str, int]


_lock = threading.Lock()
_counts: dict[str, CallCounts] = {}

# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def call_counts() -> dict[str, CallCounts]:
    """For each hooked function that this process has called, the calls taken and handed back.

    A call in a CUDA graph counts when it is captured, and not when it is replayed. Likewise, a call
    of a function in compiled code counts when it is traced.
    """
    with _lock:
        return copy.deepcopy(dict(sorted(_counts.items())))


def count(name: str, reason: str | None) -> None:
    """Counts a call of `name`, which was handed back if there is a reason. Logs the first such."""
    is_first = False
    with _lock:
        counts = _counts.get(name) or _counts.setdefault(name, {"taken": 0, "handed_back": {}})
        if reason is None:
            counts["taken"] += 1
        else:
            reasons = counts["handed_back"]
            is_first = not reasons
            if reason not in reasons and len(reasons) >= _MOST_REASONS:
                reason = "other reasons"
            reasons[reason] = reasons.get(reason, 0) + 1
    if is_first:
        logger.warning("dsa_kernels: the original %s gets calls like this: %s", name, reason)


def _summary(replaced: Iterable[str]) -> list[str]:
    lines = []
    called = call_counts()
    for name, counts in called.items():
        reasons = counts["handed_back"]
        lines.append(f"{name}: {counts['taken']} taken, {sum(reasons.values())} handed back")
        lines += [f"  {calls}: {reason}" for reason, calls in reasons.items()]
    lines += [f"{name}: never called" for name in replaced if name not in called]
    if faults.current_mode() == "count":
        _runtime.library.report_fault()  # A server that only replays graphs calls no op that would.
    return lines + [
        f"wrong values in {site}: {n}" for site, n in faults.wrong_value_counts().items()
    ]


def log_changes(seconds: float, replaced: Iterable[str], stop: threading.Event) -> None:
    """Looks at the counts that often, and logs them if they have changed. It needs a thread."""
    logged: list[str] = []
    while not stop.wait(seconds):
        if (lines := _summary(replaced)) != logged:
            logger.info("dsa_kernels: calls in process %d,\n  %s", os.getpid(), "\n  ".join(lines))
            logged = lines
