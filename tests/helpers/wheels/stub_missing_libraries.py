"""Lets a library load without those that it needs but that the tests never call.

python stub_missing_libraries.py LIBRARY

PyPI's torch needs gigabytes of NVIDIA's libraries, and ROCm 10's LLVM needs AMD's own zlib and
zstd. This puts one stub under each missing name, in the library's folder, which both search. A call
of any of its functions ends the process.
"""

import re
import subprocess
import sys
from pathlib import Path


def stub(library: Path) -> None:
    report = subprocess.run(["ldd", "-r", library], capture_output=True, text=True, check=True)
    missing = re.findall(r"(\S+) => not found", report.stdout)
    # The interpreter supplies Python's own symbols.
    undefined = re.findall(r"undefined symbol: (?!_?Py)(\w+)(?:, version (\S+))?", report.stdout)
    source, versions, stubs = (library.with_name(f"stubs.{kind}") for kind in ("c", "map", "so"))
    source.write_text(
        "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in dict(undefined))
    )
    names_of = {version: "" for _, version in undefined if version}
    for name, version in dict(undefined).items():
        if version:
            names_of[version] += f"{name}; "
    versions.write_text("".join(f"{each} {{ {names} }};\n" for each, names in names_of.items()))
    link = ["-shared", "-fPIC", f"-Wl,--version-script={versions.name}"]
    subprocess.run(["gcc", *link, source.name, "-o", stubs.name], cwd=library.parent, check=True)
    for name in set(missing):
        library.with_name(name).symlink_to(stubs.name)


if __name__ == "__main__":
    stub(Path(sys.argv[1]))
