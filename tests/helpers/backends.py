"""The places where a kernel can run, and the GPUs that each can imitate."""

import functools
import platform
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from filelock import FileLock

from dsa_kernels import _runtime, why_unsupported
from dsa_kernels._runtime import faults
from dsa_kernels._runtime.native import Library
from helpers import ROOT

KIB = 1024


def skip_unless_supported(family, device):
    if reason := why_unsupported(family, device):
        pytest.skip(reason)


@functools.cache
def emulator_folder():
    from build_scripts import build_emulator

    with FileLock(ROOT / "build/emulator.lock"):  # Several processes may be running tests.
        return build_emulator.build()


@functools.cache
def emulator(lanes):
    """The device source compiled for the host. Its ops take CPU tensors."""
    library = Library(emulator_folder() / f"libemulator_{lanes}.so")
    library.define(f"dsa_kernels_emulator_{lanes}", library.op_names)
    return library, getattr(torch.ops, f"dsa_kernels_emulator_{lanes}")


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    lanes: int = 0  # Set for the emulator.
    cluster_blocks: int = 0
    shared_bytes: int = 0
    scorer_products: str | None = None

    @contextmanager
    def active(self):
        """Sends the Python wrappers and `_runtime.ops` to this backend."""
        library, ops = emulator(self.lanes) if self.lanes else (_runtime.library, _runtime.ops)
        with (
            mock.patch.multiple(_runtime, ops=ops, library=library),
            library.limit_devices(self.cluster_blocks, self.shared_bytes),
            library.score_portably(self.scorer_products),
            faults.mode(faults.current_mode()),  # A fault that is left over fails the test.
        ):
            yield self

    def as_param(self):
        marks = [pytest.mark.gpu] if self.device == "cuda" else []
        if self.lanes:
            is_x86 = platform.machine() == "x86_64"
            marks += [
                pytest.mark.emulator,
                pytest.mark.skipif(not is_x86, reason="the emulator's fibres need x86-64"),
            ]
        return pytest.param(self, id=self.name, marks=marks)


BACKENDS = [
    Backend("cpu"),
    Backend("emulator32", lanes=32),
    Backend("emulator64", lanes=64),
    Backend("gpu", "cuda"),
]

# Top-k also depends on clusters and on the shared-memory budget. emulator64 has gfx950's.
TOPK_BACKENDS = [
    *BACKENDS,
    Backend("emulator64-48k", lanes=64, shared_bytes=48 * KIB),
    Backend("gpu-clusters8", "cuda", cluster_blocks=8),
    # The sanitizers and the soak run every family on these, and so each of the scorers.
    Backend(
        "gpu-portable-48k", "cuda", cluster_blocks=1, shared_bytes=48 * KIB, scorer_products="fp16"
    ),
    Backend(
        "gpu-portable-128k", "cuda", cluster_blocks=1, shared_bytes=128 * KIB, scorer_products="fp8"
    ),
]

# sm90 can also run the scorer of the other NVIDIA GPUs, with either kind of product.
INDEXER_BACKENDS = [
    *BACKENDS,
    Backend("gpu-portable-fp16", "cuda", scorer_products="fp16"),
    Backend("gpu-portable-fp8", "cuda", scorer_products="fp8"),
]
