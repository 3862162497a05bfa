"""Translates a copy of the sources to HIP. CMake runs this, again after any source changes.

python hipify_sources.py CSRC COPY
"""

import shutil
import sys
from pathlib import Path

from torch.utils.hipify.hipify_python import hipify


def translate(sources: Path, copy: Path) -> None:
    """Leaves `x.hip` in the copy for each `x.cu`."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(sources, copy)
    device_sources = sorted(copy.rglob("*.cu"))
    # Headers need no translation: platform/ has one for each vendor, and no other names a vendor.
    hipify(
        project_directory=str(copy),
        output_directory=str(copy),
        includes=(),
        extra_files=[str(source) for source in device_sources],
        hipify_extra_files_only=True,
        is_pytorch_extension=True,
        hip_clang_launch=True,
        show_progress=False,
    )
    for source in device_sources:
        # hipify writes nothing for a file that it would not change.
        if not source.with_suffix(".hip").exists():
            source.rename(source.with_suffix(".hip"))


if __name__ == "__main__":
    translate(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
