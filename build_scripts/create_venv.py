"""Creates the Makefile's virtual environment, with a torch in it.

python -m build_scripts.create_venv FOLDER TORCH_REQUIREMENT
"""

import importlib.metadata
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

OLDEST_TORCH = (2, 10)


def has_usable_torch() -> bool:
    try:
        release = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return False
    return tuple(map(int, release.split(".")[:2])) >= OLDEST_TORCH


def share_packages_with(folder: Path) -> None:
    """--system-site-packages would miss them where this interpreter is itself in a venv."""
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
    shared = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    shared += site.getsitepackages()
    lines = [f"import site; site.addsitedir({path!r})\n" for path in shared]
    (packages / "shared-packages.pth").write_text("".join(lines))


def create(folder: Path, torch_requirement: str) -> None:
    """Shares this interpreter's packages if torch is among them: that torch suits this GPU.

    pip is then never asked for torch. Servers' images replace packages that torch pins, such as
    NCCL and Triton, and pip would fetch the pinned ones, or fail where no index has them.
    """
    venv.create(folder, symlinks=True, with_pip=True)
    pip_install = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    pip_install.append("--no-warn-conflicts")
    subprocess.run([*pip_install, "pip>=25.3"], check=True)
    if has_usable_torch():
        share_packages_with(folder)
    else:
        subprocess.run([*pip_install, torch_requirement], check=True)
    # Without numpy, torch warns on every import.
    subprocess.run([*pip_install, "numpy"], check=True)


if __name__ == "__main__":
    create(Path(sys.argv[1]), sys.argv[2])
