"""What is built: the GPU targets, the kernel families and the sources that they share.

The build, the audit and the layout test all read these tables. Paths are relative to csrc/.
"""

import re
from dataclasses import dataclass

VERSION = "0.1.0"
KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    platform: str
    products: str
    warp_size: int
    has_clusters: bool
    block_shared_bytes: int  # The most that the hardware gives one block.
    topk_shared_bytes: int  # What a top-k block may ask for. It changes speed, never results.


TARGETS = (
    Target("sm80", "cuda", "A100", 32, False, 163 * KIB, 160 * KIB),
    Target("sm86", "cuda", "A10, RTX 30", 32, False, 99 * KIB, 96 * KIB),
    Target("sm87", "cuda", "Jetson Orin", 32, False, 163 * KIB, 160 * KIB),
    Target("sm89", "cuda", "L40, RTX 40", 32, False, 99 * KIB, 96 * KIB),
    Target("sm90", "cuda", "H100, H200, H20, GH200", 32, True, 227 * KIB, 224 * KIB),
    Target("sm100", "cuda", "B200, GB200", 32, True, 227 * KIB, 224 * KIB),
    Target("sm103", "cuda", "B300, GB300", 32, True, 227 * KIB, 224 * KIB),
    Target("sm110", "cuda", "Jetson Thor", 32, True, 227 * KIB, 224 * KIB),
    Target("sm120", "cuda", "RTX 50, RTX PRO 6000", 32, True, 99 * KIB, 96 * KIB),
    Target("sm121", "cuda", "DGX Spark", 32, True, 99 * KIB, 96 * KIB),
    Target("gfx942", "rocm", "MI300X, MI308X, MI325X", 64, False, 64 * KIB, 48 * KIB),
    Target("gfx950", "rocm", "MI350X, MI355X", 64, False, 160 * KIB, 128 * KIB),
)


def target_of(architecture: str) -> str:
    """sm90a is sm90 with the instructions that later GPUs lack."""
    return re.sub(r"^(sm\d+)a$", r"\1", architecture)


@dataclass(frozen=True)
class Family:
    name: str  # Of its folder in kernels/, and of its namespace in `dsa`.
    # Every build compiles these, whatever its targets.
    host_sources: tuple[str, ...]
    # nvcc compiles these as they are, HIP after hipify, and the emulator as plain C++.
    device_sources: tuple[str, ...]
    # Limits the device sources to these targets, as in ("sm90a",), and keeps them out of the
    # emulator. Without it they are portable.
    only_for: tuple[str, ...] = ()
    # For the device sources, after the flags that CMakeLists.txt gives to all.
    cuda_flags: tuple[str, ...] = ()
    rocm_flags: tuple[str, ...] = ()
    # For some targets, the most inline machine code that a kernel may have, in bytes.
    code_budgets: tuple[tuple[str, int], ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(map(target_of, self.only_for)) - {target.name for target in TARGETS}:
            raise ValueError(f"{self.name} names unknown targets: {', '.join(sorted(unknown))}")

    def architecture(self, target: str) -> str | None:
        """What the device sources are compiled as for a target. None if they are left out."""
        if not self.only_for:
            return target
        return next((each for each in self.only_for if target_of(each) == target), None)


FAMILIES = (
    Family(
        "indexer",
        host_sources=("ops/indexer.cc", "kernels/indexer/indexer.cc", "kernels/indexer/cpu.cc"),
        device_sources=("kernels/indexer/sm90/score.cu",),
        only_for=("sm90a",),
    ),
    Family(
        "metadata_copy",
        host_sources=("ops/metadata_copy.cc", "kernels/metadata_copy/cpu.cc"),
        device_sources=("kernels/metadata_copy/metadata_copy.cu",),
    ),
    Family(
        "rotary",
        host_sources=("ops/rotary.cc", "kernels/rotary/cpu.cc"),
        device_sources=("kernels/rotary/rotary.cu",),
    ),
    Family(
        "topk",
        host_sources=("ops/topk.cc", "kernels/topk/cpu/cpu.cc"),
        device_sources=("kernels/topk/topk.cu",),
        # A server starts each kernel with cold instruction caches. On an H100, 60 KiB of inline
        # code is about as fast as 46, and about 100 doubles a short row's time.
        code_budgets=(("sm90", 64 * KIB),),
    ),
)

# A build has one of the two entries, and all the shared host sources.
ENTRY = "common_extension.cc"
ROCM_ENTRY = "common_extension_rocm.cc"
SHARED_HOST_SOURCES = (
    "ops/arguments.cc",
    "ops/context.cc",
)
# What launches kernels on a GPU, and what does so in the emulator.
GPU_RUNTIME_SOURCES = ("platform/runtime.cu",)
EMULATOR_SOURCES = ("platform/emulator/fibres.cc", "platform/emulator/runtime.cc")

# How every path starts. A file includes only from its own layer and later ones.
LAYERS = ("common_extension", "ops/", "kernels/", "select/", "platform/")
