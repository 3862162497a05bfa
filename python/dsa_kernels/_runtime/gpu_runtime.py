"""Keeps the compiled library on a torch that suits it, and on that torch's GPU runtime."""

import ctypes
import os

import torch

_HIP_SYMBOL = "hipLaunchKernel"


def require_recent_torch() -> None:
    """`pip install --no-deps` does not ask, and an older torch lacks symbols that we need."""
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 10):
        raise ImportError(
            f"dsa_kernels: needs torch 2.10 or later, but this is {torch.__version__}"
        )


def require_matching_torch(platform: str) -> None:
    """A CPU wheel suits every torch, and a CUDA wheel runs its CPU backend under a CPU torch."""
    rebuild = "or build one under this torch with `pip install --no-deps --no-build-isolation .`"
    if platform == "cuda" and torch.version.hip:
        raise ImportError(
            f"dsa_kernels: this is a CUDA wheel, but torch {torch.__version__} is a ROCm build. "
            f"Install the +gfx942 or +gfx950 wheel, {rebuild}"
        )
    if platform == "rocm" and not torch.version.hip:
        kind = "CUDA" if torch.version.cuda else "CPU-only"
        raise ImportError(
            f"dsa_kernels: this is a ROCm wheel, but torch {torch.__version__} is a {kind} build. "
            f"For an AMD GPU, install a ROCm torch. Otherwise install the +sm90 wheel, {rebuild}"
        )


def require_matching_hip(built_major: int, targets: list[str]) -> None:
    """AMD keeps HIP's binary interface within a major version.

    That is HIP's own version, which is not always ROCm's: ROCm 10.0 has HIP 7.15.
    """
    major, minor, *_ = str(torch.version.hip).split(".")
    if int(major) != built_major:
        wanted = " or ".join(f"+{target}.hip{major}.{minor}" for target in targets)
        raise ImportError(
            f"dsa_kernels: this wheel was built with HIP {built_major}, but torch "
            f"{torch.__version__} runs on HIP {major}.{minor}. Install the {wanted} wheel, or "
            f'build it beside this torch and its ROCm: make wheels WHEELS="{" ".join(targets)}"'
        )


class _DlInfo(ctypes.Structure):
    _fields_ = (
        ("dli_fname", ctypes.c_char_p),
        ("dli_fbase", ctypes.c_void_p),
        ("dli_sname", ctypes.c_char_p),
        ("dli_saddr", ctypes.c_void_p),
    )


def _hip_runtime_seen_by(library: ctypes.CDLL) -> str:
    found = _DlInfo()
    ctypes.CDLL("libdl.so.2").dladdr(library[_HIP_SYMBOL], ctypes.byref(found))
    return os.fsdecode(found.dli_fname)


def expose_torchs_hip_runtime() -> None:
    """Lets the ROCm library's undefined HIP symbols bind to the runtime that torch has loaded.

    A machine may hold several copies of libamdhip64, and a stream is only valid in the copy that
    made it. So the library names none, and nothing here can map one.
    """
    torchs = _hip_runtime_seen_by(ctypes.CDLL("libtorch_hip.so", os.RTLD_NOLOAD))
    ctypes.CDLL(torchs, os.RTLD_NOLOAD | os.RTLD_GLOBAL)
    ours = _hip_runtime_seen_by(ctypes.CDLL(None))
    if ours != torchs:
        raise ImportError(
            f"dsa_kernels: torch loaded the HIP runtime {torchs}, but this process has put a "
            f"second one ahead of it: {ours}. Remove that from LD_PRELOAD, or import dsa_kernels "
            "before the package that loads it."
        )
