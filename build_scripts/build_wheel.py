"""Builds release wheels into dist/, and audits them.

python -m build_scripts.build_wheel sm90 gfx942 gfx950 cuda

A GPU target gives a wheel for that target. `cuda` gives one wheel with every NVIDIA target.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build_scripts import audit, manifest, targets, toolchains

ROOT = Path(__file__).resolve().parent.parent
ROCM_FALLBACK = ROOT / "build" / "rocm-fallback"
EVERY_NVIDIA_TARGET = "cuda"
# The glibc of RHEL 9, on which SGLang's own wheels install.
PLATFORM_TAG = f"manylinux_2_34_{platform.machine()}"


def rocm_or_fallback() -> toolchains.Rocm:
    if rocm := toolchains.find_rocm():
        return rocm
    print(f"Found no ROCm. Using the fallback toolchain in {ROCM_FALLBACK}", flush=True)
    script = ROOT / "build_scripts" / "install_rocm_fallback.sh"
    subprocess.run(["bash", script, ROCM_FALLBACK], check=True)
    return toolchains.Rocm(ROCM_FALLBACK, ROCM_FALLBACK / "llvm/bin/clang++")


def tag_for_manylinux(wheel: Path, folder: Path) -> Path:
    """Fails if the library needs a newer glibc, libstdc++ or libgcc than the tag promises."""
    repair = [sys.executable, "-m", "auditwheel", "repair", "--exclude=libtorch_cpu.so"]
    subprocess.run(
        [*repair, f"--plat={PLATFORM_TAG}", "--only-plat", "-w", folder, wheel], check=True
    )
    [tagged] = folder.iterdir()
    return tagged


def build(name: str, destination: Path) -> Path:
    built = targets.known("cuda") if name == EVERY_NVIDIA_TARGET else [name]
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
        wheel = tag_for_manylinux(untagged, Path(scratch, "tagged"))
        audit.require_sound(wheel, built)
        destination.mkdir(exist_ok=True)
        for outdated in destination.glob(f"dsa_kernels-*+{label}*.whl"):
            outdated.unlink()
        return Path(shutil.move(wheel, destination))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*(target.name for target in manifest.TARGETS), EVERY_NVIDIA_TARGET]
    parser.add_argument("targets", nargs="+", choices=choices)
    wheels = [build(name, ROOT / "dist") for name in parser.parse_args().targets]
    print(*wheels, sep="\n")
