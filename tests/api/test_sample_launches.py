"""The families' samples reach every kernel of the emulator, and every kind of top-k's launch."""

import ctypes
import functools
import itertools
import re
import subprocess
from dataclasses import replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import _runtime
from dsa_kernels._families import FAMILIES
from helpers.backends import BACKENDS

Spy = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_int)
EMULATORS = [backend for backend in BACKENDS if backend.lanes]

pytestmark = EMULATORS[0].as_param().marks


@functools.cache
def kernels_of(library):
    """The name of each kernel that the library can launch, by the address of its way in."""
    listing = subprocess.check_output(["nm", "--demangle", library.path], text=True)
    [spy] = re.findall(r"(?m)^(\w+) T dsa_kernels_spy_on_launches$", listing)
    loaded = ctypes.cast(library.handle.dsa_kernels_spy_on_launches, ctypes.c_void_p).value
    found = re.findall(r"(?m)^(\w+) \w dsa::kernel_handle<(.*)>\(\)::\{lambda.*::_FUN\(", listing)
    return {int(address, 16) + loaded - int(spy, 16): name for address, name in found}


def launches_of(call):
    """Each launch's kernel, its cluster's size, and whether its grid has more dimensions."""
    kernels, launches = kernels_of(_runtime.library), []
    spy = Spy(lambda at, cluster, y, z: launches.append((kernels[at], cluster, y > 1, z > 1)))
    _runtime.library.handle.dsa_kernels_spy_on_launches(spy)
    try:
        call()
    finally:
        _runtime.library.handle.dsa_kernels_spy_on_launches(None)
    return tuple(launches)


@pytest.fixture(scope="module")
def reached():
    """For each emulator, the launches of each sample, with clusters and without."""
    calls = {backend: set() for backend in EMULATORS}
    for name, family in FAMILIES.items():
        for sample in family.samples.launches:
            tensors = sample.tensors(torch.Generator().manual_seed(0))
            for backend, cluster_blocks in itertools.product(EMULATORS, (0, 1)):
                with replace(backend, cluster_blocks=cluster_blocks).active():
                    if not dsa_kernels.why_unsupported(name, "cpu"):
                        calls[backend].add(launches_of(functools.partial(sample.call, tensors)))
    return calls


def names(calls):
    return {kernel for launches in calls for kernel, *_ in launches}


def test_every_kernel_is_reached(reached):
    """A kernel that one width of warp never launches is launched at the other."""
    compiled = set()
    for backend in EMULATORS:
        with backend.active():
            compiled |= set(kernels_of(_runtime.library).values())
    assert compiled
    assert compiled - set().union(*map(names, reached.values())) == set()


def kind_of(launches):
    """Whatever the type of the scores, and whatever follows the selection."""
    return tuple(
        (re.search(r"topk_\w+", kernel)[0], *shape)
        for kernel, *shape in launches
        if not re.search("topk_(values|sort)", kernel)
    )


@pytest.mark.parametrize("backend", EMULATORS, ids=lambda backend: backend.name)
def test_every_kind_of_topk_launch_is_reached(reached, backend):
    heights = sorted({round(1.2**step) for step in range(46)})
    widths = [round(1000 * 1.4**step) for step in range(26)]
    scores, possible = torch.empty(1, widths[-1]), {}
    with backend.active():
        for rows, width in itertools.product(heights, widths):
            call = functools.partial(dsa_kernels.topk, scores[:, :width].expand(rows, -1), 1)
            possible.setdefault(kind_of(launches_of(call)), (rows, width))
    kinds = {kind_of(each) for each in reached[backend] if each and "topk::" in each[0][0]}
    assert len(possible) > 1
    assert {shape: kind for kind, shape in possible.items() if kind not in kinds} == {}
