"""Records a release of SGLang or vLLM as checked, once its code has been read and tested.

The plugin then takes a route in any installation whose code for it is this release's. After the
wheel, name each route to record and its adapter, as in `--indexer 1.0.1`.
"""

import argparse
import importlib
import json
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from dsa_kernels.integrations.source import Source

INTEGRATIONS = Path(__file__).parents[1] / "python/dsa_kernels/integrations"


def entry(releases: ModuleType, source: Source, route: str, adapter: str) -> dict[str, object]:
    """`releases` is the package that has a server's adapters."""
    digests = {part: source.digest(part) for part in releases.ADAPTERS[adapter].relies_on[route]}
    if missing := [part for part, digest in digests.items() if digest is None]:
        sys.exit(f"This release needs an adapter of its own. It lacks {', '.join(missing)}")
    return {"adapter": adapter, "digests": digests}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m build_scripts.record_release", description=__doc__)
    parser.add_argument("wheel", type=Path, help="as `pip download --no-deps` gives it")
    parser.add_argument("--record", type=Path, help="default: the package's")
    path = parser.parse_known_args(arguments)[0].wheel
    server = path.name.partition("-")[0]
    record_path = INTEGRATIONS / server / "releases/checked.json"
    if not (record_path.is_file() and zipfile.is_zipfile(path)):
        parser.error(f"{path} is not a wheel of SGLang or vLLM")

    releases = importlib.import_module(f"dsa_kernels.integrations.{server}.releases")
    routes = sorted({route for each in releases.ADAPTERS.values() for route in each.relies_on})
    for route in routes:
        suitable = [name for name, each in releases.ADAPTERS.items() if route in each.relies_on]
        parser.add_argument(f"--{route}", choices=suitable)
    options = parser.parse_args(arguments)
    adapters = {route: getattr(options, route) for route in routes if getattr(options, route)}
    if not adapters:
        parser.error(f"name an adapter with --{' or --'.join(routes)}")

    release, record_path = path.name.split("-")[1], options.record or record_path
    record = json.loads(record_path.read_text())
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as wheel:
        wheel.extractall(
            folder, [each for each in wheel.namelist() if each.endswith((".py", ".cuh"))]
        )
        source = Source(Path(folder, server))
        for route, adapter in adapters.items():
            # The newest comes first, as the likeliest to match.
            record[route] = {release: None} | record.get(route, {})
            record[route][release] = entry(releases, source, route, adapter)
    record_path.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
