"""What becomes of a fault: a value inside a tensor that cannot be right.

The kernels note a fault, and the ops raise or count it (csrc/ops/faults.h).
"""

import atexit
import collections
import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, get_args

import torch

from dsa_kernels import _runtime
from dsa_kernels._runtime import native, switches
from dsa_kernels._runtime.errors import BadValueError

Mode = Literal["count", "raise", "wait"]  # In the order of the library's FaultMode.

_SECONDS_AT_EXIT = 2  # A GPU that is stuck, as in a collective, must not hold the process.

_mode: Mode = "raise"
_counts: collections.Counter[str] = collections.Counter()
_counting = threading.Lock()


def _count(site: bytes, message: bytes) -> None:
    with _counting:
        _counts[site.decode()] += 1
        is_first = _counts[site.decode()] == 1
    if is_first:
        logging.getLogger("dsa_kernels").warning(
            "%s. The value was cut or skipped. More of its kind are only counted.", message.decode()
        )


_COUNTER = native.FaultCounter(_count)


def wrong_value_counts() -> dict[str, int]:
    """For each op's argument, how often a wrong value in it was counted and not raised."""
    with _counting:
        return dict(_counts)


def current_mode() -> Mode:
    return _mode


def _set_mode(new: Mode) -> None:
    global _mode
    _mode = new
    _runtime.library.handle.dsa_kernels_set_fault_mode(get_args(Mode).index(new), _COUNTER)


def _chosen_mode(default: Mode) -> Mode:
    is_on = switches.setting("DSA_KERNELS_CHECK")
    return default if is_on is None else "wait" if is_on else "count"


def use_server_default() -> None:
    """Servers send wrong values in rows that they ignore, and must not be stopped for those."""
    _set_mode(_chosen_mode(default="count"))


@contextmanager
def mode(temporary: Mode) -> Iterator[None]:
    """For the whole process. It waits for the GPUs at both ends, so each fault meets its mode."""
    synchronize()
    before = _mode
    _set_mode(temporary)
    try:
        yield
        synchronize()
    finally:
        _set_mode(before)


def synchronize() -> None:
    """Waits for every GPU that our ops have used, and raises a fault that their kernels noted."""
    for index in _runtime.library.used_gpus():
        torch.cuda.synchronize(index)
    _runtime.library.report_fault()


@atexit.register
def _print_unseen_fault() -> None:
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    with suppress(RuntimeError):  # The GPU has failed, and the program has said so.
        for index in _runtime.library.used_gpus() if _mode != "count" else ():
            while not torch.cuda.current_stream(index).query() and time.monotonic() < deadline:
                time.sleep(0.001)
    try:
        _runtime.library.report_fault()
    except BadValueError as error:
        print(error, file=sys.stderr)


_set_mode(_chosen_mode(default="raise"))
