"""Builds release wheels into dist/, one for each GPU target, and audits them.

python -m build_scripts.build_wheel sm90 gfx942 gfx950
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build_scripts import audit, manifest, targets, toolchains

ROOT = Path(__file__).resolve().parent.parent
ROCM_FALLBACK = ROOT / "build" / "rocm-fallback"


def rocm_or_fallback() -> toolchains.Rocm:
    if rocm := toolchains.find_rocm():
        return rocm
    print(f"Found no ROCm. Using the fallback toolchain in {ROCM_FALLBACK}", flush=True)
    script = ROOT / "build_scripts" / "install_rocm_fallback.sh"
    subprocess.run(["bash", script, ROCM_FALLBACK], check=True)
    return toolchains.Rocm(ROCM_FALLBACK, ROCM_FALLBACK / "llvm/bin/clang++")


def build(target: str, destination: Path) -> Path:
    if target in targets.known("rocm"):
        rocm = rocm_or_fallback()
        script, toolkit = "setup_rocm.py", f"hip{rocm.hip_version}"
        settings = {"ROCM_PATH": str(rocm.root), "AMDGPU_TARGET": target}
    else:
        script, toolkit = "setup.py", f"cuda{toolchains.cuda_version()}"
        settings = {"DSA_KERNELS_PLATFORM": "cuda", "TORCH_CUDA_ARCH_LIST": target}

    with tempfile.TemporaryDirectory() as scratch:
        version = ["egg_info", f"--tag-build=+{target}.{toolkit}", f"--egg-base={scratch}"]
        setup = [sys.executable, script, "--quiet", *version, "bdist_wheel", "-d", scratch]
        subprocess.run(setup, cwd=ROOT, env=os.environ | settings, check=True)
        # Tags the wheel with the oldest manylinux that has the glibc and libstdc++ it needs.
        repair = [sys.executable, "-m", "auditwheel", "repair", "--exclude=libtorch_cpu.so"]
        [untagged] = Path(scratch).glob("*.whl")
        subprocess.run([*repair, "--only-plat", "-w", f"{scratch}/tagged", untagged], check=True)
        [wheel] = Path(scratch, "tagged").iterdir()
        audit.require_sound(wheel, [target])
        destination.mkdir(exist_ok=True)
        for outdated in destination.glob(f"dsa_kernels-*+{target}.*.whl"):
            outdated.unlink()
        return Path(shutil.move(wheel, destination))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=[each.name for each in manifest.TARGETS])
    wheels = [build(target, ROOT / "dist") for target in parser.parse_args().targets]
    print(*wheels, sep="\n")
