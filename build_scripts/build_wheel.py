"""Builds wheels into dist/, and audits them.

python -m build_scripts.build_wheel [--release] sm90 gfx942 gfx950 cuda

A GPU target gives a wheel for that target. `cuda` gives one wheel with every NVIDIA target that
nvcc knows. A wheel is tagged manylinux_2_34 if this machine's headers allow it. With --release,
they must.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from build_scripts import audit, manifest, targets, toolchains

ROOT = Path(__file__).resolve().parent.parent
ROCM_FALLBACK = ROOT / "build" / "rocm-fallback"
EVERY_NVIDIA_TARGET = "cuda"
# The glibc of RHEL 9, on which SGLang's own wheels install.
PLATFORM_TAG = f"manylinux_2_34_{platform.machine()}"


def rocm_or_fallback() -> toolchains.Rocm:
    if rocm := toolchains.find_rocm():
        return rocm
    if torch.version.hip:
        sys.exit(f"Found no ROCm for this torch's HIP {torch.version.hip}. Set ROCM_PATH.")
    print(f"Found no ROCm. Using the fallback toolchain in {ROCM_FALLBACK}", flush=True)
    script = ROOT / "build_scripts" / "install_rocm_fallback.sh"
    subprocess.run(["bash", script, ROCM_FALLBACK], check=True)
    return toolchains.Rocm(ROCM_FALLBACK, ROCM_FALLBACK / "llvm/bin/clang++")


def tagged(wheel: Path, folder: Path, is_release: bool) -> Path:
    """auditwheel refuses the tag to a library that needs a newer glibc, libstdc++ or libgcc."""
    repair = [sys.executable, "-m", "auditwheel", "repair", "--exclude=libtorch_cpu.so"]
    repair += [f"--plat={PLATFORM_TAG}", "--only-plat", f"--wheel-dir={folder}", str(wheel)]
    finished = subprocess.run(repair, stderr=subprocess.PIPE, text=True)
    if finished.returncode == 0:
        [repaired] = folder.iterdir()
        return repaired
    if is_release:
        sys.exit(f"{finished.stderr}A release wheel must be {PLATFORM_TAG}. Use an older system.")
    reason = finished.stderr.splitlines()[-1]
    print(f"{wheel.name} is for machines like this one, and not for release.\n  {reason}")
    return wheel


def every_nvidia_target(is_release: bool) -> list[str]:
    compilable = toolchains.nvcc_targets()
    if too_new := [name for name in targets.known("cuda") if name not in compilable]:
        if is_release:
            sys.exit(f"A release wheel needs an nvcc that knows {', '.join(too_new)}.")
        print(f"Leaving out {', '.join(too_new)}, which this nvcc does not know.", flush=True)
    return [name for name in targets.known("cuda") if name in compilable]


def build(name: str, destination: Path, is_release: bool) -> Path:
    built = every_nvidia_target(is_release) if name == EVERY_NVIDIA_TARGET else [name]
    if name in targets.known("rocm"):
        rocm = rocm_or_fallback()
        script, toolkit, release = "setup_rocm.py", "hip", rocm.hip_version
        settings = {"ROCM_PATH": str(rocm.root), "AMDGPU_TARGET": name}
    else:
        script, toolkit, release = "setup.py", "cuda", toolchains.cuda_version()
        settings = {"DSA_KERNELS_PLATFORM": "cuda", "TORCH_CUDA_ARCH_LIST": ";".join(built)}
    label = toolkit if name == EVERY_NVIDIA_TARGET else f"{name}.{toolkit}"

    with tempfile.TemporaryDirectory() as scratch:
        version = ["egg_info", f"--tag-build=+{label}{release}", f"--egg-base={scratch}"]
        setup = [sys.executable, script, "--quiet", *version, "bdist_wheel", "-d", scratch]
        subprocess.run(setup, cwd=ROOT, env=os.environ | settings, check=True)
        [untagged] = Path(scratch).glob("*.whl")
        wheel = tagged(untagged, Path(scratch, "tagged"), is_release)
        audit.require_sound(wheel, built, is_release)
        destination.mkdir(exist_ok=True)
        for outdated in destination.glob(f"dsa_kernels-*+{label}*.whl"):
            outdated.unlink()
        return Path(shutil.move(wheel, destination))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*(target.name for target in manifest.TARGETS), EVERY_NVIDIA_TARGET]
    parser.add_argument("targets", nargs="+", choices=choices)
    parser.add_argument("--release", action="store_true")
    chosen = parser.parse_args()
    wheels = [build(name, ROOT / "dist", chosen.release) for name in chosen.targets]
    print(*wheels, sep="\n")
