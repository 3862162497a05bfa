"""Translates copies of the `.cu` files to HIP. CMake runs this.

python build_scripts/hipify_sources.py FOLDER SOURCE...

Headers are compiled from where they lie, so no copy of one can go stale. They need no translation:
platform/ has one for each vendor, and no other names a vendor.
"""

import shutil
import sys
from pathlib import Path

from torch.utils.hipify.hipify_python import hipify


def translate(folder: Path, sources: list[Path]) -> None:
    """Leaves `FOLDER/a/b.hip` for the source `a/b.cu`."""
    shutil.rmtree(folder, ignore_errors=True)
    copies = [folder / source for source in sources]
    for source, copy in zip(sources, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    hipify(
        project_directory=str(folder),
        output_directory=str(folder),
        extra_files=[str(copy) for copy in copies],
        hipify_extra_files_only=True,
        is_pytorch_extension=True,
        hip_clang_launch=True,
        show_progress=False,
    )
    for copy in copies:
        # hipify writes nothing for a file that it would not change.
        if not copy.with_suffix(".hip").exists():
            copy.rename(copy.with_suffix(".hip"))


if __name__ == "__main__":
    translate(Path(sys.argv[1]).resolve(), [Path(source) for source in sys.argv[2:]])
