"""Reads the GPU targets that a user asks for into names from the target table."""

import os
import re
import sys
import warnings

import torch

from build_scripts import manifest

# The names that torch accepts in TORCH_CUDA_ARCH_LIST, as far as the table has them.
CUDA_GENERATIONS = {
    "ampere": ["sm80", "sm86"],
    "ampere+tegra": ["sm87"],
    "ada": ["sm89"],
    "hopper": ["sm90"],
    "blackwell": ["sm100", "sm103", "sm120", "sm121"],
    "blackwell+tegra": ["sm110"],
}
# The kernels need sm80's instructions.
TOO_OLD_FOR_CUDA = re.compile(r"sm[3-7]\d|(kepler|maxwell|pascal|volta|turing)(\+\w+)?")
DEFAULT_CUDA_TARGETS = ["sm90"]


def known(platform: str) -> list[str]:
    return [target.name for target in manifest.TARGETS if target.platform == platform]


def visible_gpus() -> list[str]:
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    if torch.version.hip:
        return [gpu.gcnArchName.partition(":")[0] for gpu in gpus]
    return [f"sm{gpu.major}{gpu.minor}" for gpu in gpus]


def entries(variable: str) -> list[str]:
    return re.findall(r"""[^;,\s"']+""", os.environ.get(variable, "").lower())


def checked(names: list[str], platform: str, variable: str) -> list[str]:
    """In the table's order, each once."""
    for name in names:
        if name not in known(platform):
            sys.exit(
                f"Unknown GPU target {name!r}. "
                f"Set {variable} to one or more of: {', '.join(known(platform))}"
            )
    return [name for name in known(platform) if name in names]


def target_for(gpu: str) -> str:
    """A GPU that the table lacks runs the code of the latest earlier one of its family."""
    earlier = [
        target.name
        for target in manifest.TARGETS
        if target.name[:-1] == gpu[:-1] and target.name < gpu and not target.is_tegra
    ]
    return earlier[-1] if earlier and gpu not in known("cuda") else gpu


def cuda_entry_targets(entry: str) -> list[str]:
    # Neither suffix changes the build: the manifest says which family needs `a`, and PTX would be
    # compiled at run time.
    entry = entry.removesuffix("+ptx")
    if entry == "native":
        return list(map(target_for, visible_gpus()))
    if number := re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)[af]?", entry):
        return [target_for(f"sm{number[1]}{number[2]}")]
    return CUDA_GENERATIONS.get(entry, [entry])


def cuda_targets() -> list[str]:
    variable = "TORCH_CUDA_ARCH_LIST"
    names = [name for entry in entries(variable) for name in cuda_entry_targets(entry)]
    # Containers set this variable to every GPU that their torch serves, old ones included.
    too_old = list(filter(TOO_OLD_FOR_CUDA.fullmatch, names))
    if 0 < len(too_old) < len(names):
        warnings.warn(f"Leaving out {', '.join(too_old)}: older than sm80", stacklevel=1)
        names = [name for name in names if name not in too_old]
    return checked(names or DEFAULT_CUDA_TARGETS, "cuda", variable)


def rocm_targets() -> list[str]:
    # Code built without a feature such as ":xnack-" runs with that feature on or off.
    names = [entry.partition(":")[0] for entry in entries("AMDGPU_TARGET")]
    if not names and torch.version.hip:
        # A server may also show a GPU that is not meant for compute.
        visible = visible_gpus()
        names = [name for name in visible if name in known("rocm")] or visible
    return checked(names or known("rocm"), "rocm", "AMDGPU_TARGET")
