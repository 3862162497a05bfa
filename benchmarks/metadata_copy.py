"""The metadata copy cases."""

import functools
import importlib
from typing import Any

from dsa_kernels._bench.case import Call, Case, Contender
from dsa_kernels._families.metadata_copy import peers


def memory_bound(_: Any, w: peers.CopyWorkload) -> Call:
    """As many contiguous bytes as the two tables, read once."""
    table = w.source.page_table
    size = table.numel() + table.numel() // peers.PAGE_SIZE
    source, destinations = table.new_ones(size), table.new_empty(len(w.destinations), size)
    if not table.is_cuda:
        return lambda: destinations.copy_(source)
    call: Call = importlib.import_module("benchmarks.memory_bounds").broadcast(source, destinations)
    return call


def bound(module: Any, w: peers.CopyWorkload) -> Call:
    return functools.partial(module.bind_metadata_copy(w.destinations), w.source)


class CopyCase(peers.CopyCase):
    contenders = peers.CONTENDERS | {
        "bound": Contender("dsa_kernels", bound),
        "memory": Contender("torch", memory_bound, computes_nothing=True),
    }


CASES: list[Case] = [
    CopyCase(batch, length * 1024, destinations)
    for destinations in (1, 3)
    for batch, length in ((1, 8), (8, 32), (64, 128))
]
