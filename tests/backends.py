"""The places where a kernel can run, and the GPUs that each can stand in for."""

import functools
import platform
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

from dsa_kernels import _native

KIB = 1024


@functools.cache
def host_run_folder():
    from build_scripts import build_host_run

    return build_host_run.build()


@functools.cache
def host_run(lanes):
    """The device source compiled for the host. Its ops take CPU tensors."""
    library = _native.Library(host_run_folder() / f"libhost_run_{lanes}.so")
    library.define(f"dsa_kernels_host_run_{lanes}", library.op_names)
    return library, getattr(torch.ops, f"dsa_kernels_host_run_{lanes}")


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    lanes: int = 0  # Set for the host run.
    cluster_blocks: int = 0
    shared_bytes: int = 0

    @contextmanager
    def active(self):
        """Sends the Python wrappers and `_native.ops` to this backend."""
        library, ops = host_run(self.lanes) if self.lanes else (_native.library, _native.ops)
        with (
            mock.patch.multiple(_native, ops=ops, library=library),
            library.limit_devices(self.cluster_blocks, self.shared_bytes),
        ):
            yield self

    def as_param(self):
        marks = [pytest.mark.gpu] if self.device == "cuda" else []
        if self.lanes:
            is_x86 = platform.machine() == "x86_64"
            marks += [
                pytest.mark.host_run,
                pytest.mark.skipif(not is_x86, reason="the host run's fibres need x86-64"),
            ]
        return pytest.param(self, id=self.name, marks=marks)


BACKENDS = [
    Backend("cpu"),
    Backend("host32", lanes=32),
    Backend("host64", lanes=64),
    Backend("gpu", "cuda"),
]

# Top-k also depends on clusters and on the shared-memory budget. host64 has gfx950's.
TOPK_BACKENDS = [
    *BACKENDS,
    Backend("host64-48k", lanes=64, shared_bytes=48 * KIB),
    Backend("gpu-clusters8", "cuda", cluster_blocks=8),
    Backend("gpu-portable-48k", "cuda", cluster_blocks=1, shared_bytes=48 * KIB),
    Backend("gpu-portable-128k", "cuda", cluster_blocks=1, shared_bytes=128 * KIB),
]
