"""What the emulator counts while a kernel runs: see `count_event` in csrc/platform/device.cuh."""

import ctypes

from dsa_kernels import _runtime

EVENTS = 16


def count_events(call):
    """How many blocks noted each event during the call."""
    event_counts = _runtime.library.handle.dsa_kernels_event_counts
    event_counts.restype = ctypes.POINTER(ctypes.c_int * EVENTS)
    counts = event_counts().contents
    counts[:] = [0] * EVENTS
    call()
    return list(counts)
