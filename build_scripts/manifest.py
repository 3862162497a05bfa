"""What is built: the GPU targets, the kernel families and the sources that they share.

The build, the audit and the layout test all read these tables. Paths are relative to csrc/.
"""

import re
from dataclasses import dataclass

VERSION = "0.2.0"
KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    platform: str
    products: str
    warp_size: int
    # sm110, sm120 and sm121 have clusters too. SGLang and vLLM turn them off there, for speed and
    # for launches that fail, and so do we until they are measured.
    uses_clusters: bool
    block_shared_bytes: int  # The most that the hardware gives one block.
    topk_shared_bytes: int  # What a top-k block may ask for. It changes speed, never results.
    # A name of Fp8Products in platform/context.h. From sm90 to sm110 the assembler makes an FP8
    # `mma.sync` from conversions and fp16 products, which is slower than to widen each key once.
    fp8_products: str = "kWidened"
    is_tegra: bool = False  # It runs no other target's code, and no other GPU runs its code.


TARGETS = (
    Target("sm80", "cuda", "A100", 32, False, 163 * KIB, 160 * KIB),
    Target("sm86", "cuda", "A10, RTX 30", 32, False, 99 * KIB, 96 * KIB),
    Target("sm87", "cuda", "Jetson Orin", 32, False, 163 * KIB, 160 * KIB, is_tegra=True),
    Target("sm89", "cuda", "L40, RTX 40", 32, False, 99 * KIB, 96 * KIB, "kE4m3"),
    Target("sm90", "cuda", "H100, H200, H20, GH200", 32, True, 227 * KIB, 224 * KIB),
    Target("sm100", "cuda", "B200, GB200", 32, True, 227 * KIB, 224 * KIB),
    Target("sm103", "cuda", "B300, GB300", 32, True, 227 * KIB, 224 * KIB),
    Target("sm110", "cuda", "Jetson Thor", 32, False, 227 * KIB, 224 * KIB, is_tegra=True),
    Target("sm120", "cuda", "RTX 50, RTX PRO 6000", 32, False, 99 * KIB, 96 * KIB, "kE4m3"),
    Target("sm121", "cuda", "DGX Spark", 32, False, 99 * KIB, 96 * KIB, "kE4m3"),
    Target("gfx942", "rocm", "MI300X, MI308X, MI325X", 64, False, 64 * KIB, 48 * KIB, "kE4m3Fnuz"),
    Target("gfx950", "rocm", "MI350X, MI355X", 64, False, 160 * KIB, 128 * KIB, "kE4m3"),
)


def target_of(architecture: str) -> str:
    """sm90a is sm90 with the instructions that later GPUs lack."""
    return re.sub(r"^(sm\d+)a$", r"\1", architecture)


EVERY_TARGET = tuple(target.name for target in TARGETS)
# With sm90's own instructions, such as those that move registers between warps.
NVIDIA_TARGETS = tuple(
    "sm90a" if target.name == "sm90" else target.name
    for target in TARGETS
    if target.platform == "cuda"
)


@dataclass(frozen=True)
class Implementation:
    """Device code for some targets. platform/implementation.h chooses among a family's."""

    # Its kernels are in the namespace `dsa::<family>::<name>`, which "portable" may leave out.
    name: str
    # nvcc compiles these as they are, HIP after hipify, and the emulator as plain C++.
    sources: tuple[str, ...]
    # Names from TARGETS, or ones such as "sm90a".
    architectures: tuple[str, ...] = EVERY_TARGET

    def __post_init__(self) -> None:
        if unknown := set(self.targets) - set(EVERY_TARGET):
            raise ValueError(f"{self.name} names unknown targets: {', '.join(sorted(unknown))}")

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(map(target_of, self.architectures))

    @property
    def is_portable(self) -> bool:
        """One that is named after a target may use that GPU's own instructions, in a folder of
        that name. Any other asks only for what platform/ gives everywhere, so the emulator runs it.
        """
        return self.name not in EVERY_TARGET

    def architecture(self, target: str) -> str | None:
        """What the sources are compiled as for a target. None if they are left out."""
        return next((each for each in self.architectures if target_of(each) == target), None)


@dataclass(frozen=True)
class Family:
    name: str  # Of its folder in kernels/, and of its namespace in `dsa`.
    # Every build compiles these, whatever its targets. The CPU backend is among them.
    host_sources: tuple[str, ...]
    implementations: tuple[Implementation, ...]
    # For some targets, the most inline machine code that a kernel may have, in bytes.
    code_budgets: tuple[tuple[str, int], ...] = ()


FAMILIES = (
    Family(
        "attention",
        host_sources=(
            "ops/attention.cc",
            "kernels/attention/attention.cc",
            "kernels/attention/cpu/cpu.cc",
        ),
        implementations=(
            Implementation("portable", ("kernels/attention/portable/attend.cu",), NVIDIA_TARGETS),
        ),
    ),
    Family(
        "indexer",
        host_sources=("ops/indexer.cc", "kernels/indexer/indexer.cc", "kernels/indexer/cpu/cpu.cc"),
        implementations=(
            Implementation("sm90", ("kernels/indexer/sm90/score.cu",), ("sm90a",)),
            Implementation(
                "portable", ("kernels/indexer/portable/score.cu", "kernels/indexer/portable/pad.cu")
            ),
        ),
    ),
    Family(
        "metadata_copy",
        host_sources=("ops/metadata_copy.cc", "kernels/metadata_copy/cpu.cc"),
        implementations=(Implementation("portable", ("kernels/metadata_copy/metadata_copy.cu",)),),
    ),
    Family(
        "quantize",
        host_sources=("ops/quantize.cc", "kernels/quantize/cpu.cc"),
        implementations=(Implementation("portable", ("kernels/quantize/quantize.cu",)),),
    ),
    Family(
        "rotary",
        host_sources=("ops/rotary.cc", "kernels/rotary/cpu.cc"),
        implementations=(Implementation("portable", ("kernels/rotary/rotary.cu",)),),
    ),
    Family(
        "topk",
        host_sources=("ops/topk.cc", "kernels/topk/cpu/cpu.cc"),
        implementations=(Implementation("portable", ("kernels/topk/topk.cu",)),),
        # A server starts each kernel with cold instruction caches. On an H100, 60 KiB of inline
        # code is about as fast as 46, and about 100 doubles a short row's time.
        code_budgets=(("sm90", 64 * KIB),),
    ),
)


def implementations() -> list[tuple[Family, Implementation]]:
    return [(family, each) for family in FAMILIES for each in family.implementations]


# A build has one of the two entries, and all the shared host sources.
ENTRY = "common_extension.cc"
ROCM_ENTRY = "common_extension_rocm.cc"
SHARED_HOST_SOURCES = (
    "ops/argument.cc",
    "ops/caches.cc",
    "ops/context.cc",
    "ops/faults.cc",
    "ops/overlap.cc",
    "ops/upstream.cc",
)
# What launches kernels on a GPU, and what does so in the emulator.
GPU_RUNTIME_SOURCES = ("platform/runtime.cu",)
EMULATOR_SOURCES = ("platform/emulator/fibres.cc", "platform/emulator/runtime.cc")

# How every path starts. A file includes only from its own layer and later ones.
LAYERS = ("common_extension", "ops/", "kernels/", "cache/", "select/", "platform/")
