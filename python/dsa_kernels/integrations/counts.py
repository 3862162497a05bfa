"""How many of a server's calls we took, how many went to the original, and why."""

import copy
import logging
import math
import os
import threading
import time
from typing import TypedDict

logger = logging.getLogger("dsa_kernels")

# A reason may name a shape, so a server could meet any number of them.
_MOST_REASONS = 8


class CallCounts(TypedDict):
    taken: int
    handed_back: dict[str, int]


_counts: dict[str, CallCounts] = {}
_log_seconds = 0.0
_log_due = math.inf


def call_counts() -> dict[str, CallCounts]:
    """For each hooked function that this process has called, the calls taken and handed back.

    A call in a CUDA graph counts when it is captured, and not when it is replayed. A call that
    `torch.compile` traces does not count.
    """
    return {name: copy.deepcopy(counts) for name, counts in sorted(_counts.copy().items())}


def count(name: str, reason: str | None) -> None:
    """Counts a call of `name`, which was handed back if there is a reason."""
    counts = _counts.get(name) or _counts.setdefault(name, {"taken": 0, "handed_back": {}})
    if reason is None:
        counts["taken"] += 1
    else:
        reasons = counts["handed_back"]
        if reason not in reasons and len(reasons) >= _MOST_REASONS:
            reason = "other reasons"
        # Replaced and not changed, because the logging thread may be reading it.
        counts["handed_back"] = {**reasons, reason: reasons.get(reason, 0) + 1}
    if time.monotonic() >= _log_due:
        _log_later()


def log_changes(seconds: float) -> None:
    """From now on, the counts are logged within that time of a change. 0 means never."""
    global _log_seconds, _log_due
    _log_seconds, _log_due = seconds, 0 if seconds else math.inf


def _log_later() -> None:
    """A timer, since a server that only replays graphs makes no next call to log from."""
    global _log_due
    _log_due = time.monotonic() + _log_seconds
    timer = threading.Timer(_log_seconds, _log)
    timer.daemon = True
    timer.start()


def _log() -> None:
    lines = []
    for name, counts in call_counts().items():
        reasons = counts["handed_back"]
        lines.append(f"{name}: {counts['taken']} taken, {sum(reasons.values())} handed back")
        lines += [f"  {calls}: {reason}" for reason, calls in reasons.items()]
    logger.info("dsa_kernels: calls in process %d,\n  %s", os.getpid(), "\n  ".join(lines))
