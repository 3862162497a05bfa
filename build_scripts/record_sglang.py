"""Records an SGLang release as checked, once its code has been read and tested.

The plugin then takes a route in any installation whose code for it is this release's.
"""

import argparse
import json
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from dsa_kernels.integrations.sglang import releases
from dsa_kernels.integrations.source import Source

RECORD = Path(__file__).parents[1] / "python/dsa_kernels/integrations/sglang/releases/checked.json"
ROUTES = sorted({route for adapter in releases.ADAPTERS.values() for route in adapter.relies_on})


def entry(source: Source, route: str, adapter: str) -> dict[str, object]:
    digests = {part: source.digest(part) for part in releases.ADAPTERS[adapter].relies_on[route]}
    if missing := [part for part, digest in digests.items() if digest is None]:
        sys.exit(f"This release needs an adapter of its own. It lacks {', '.join(missing)}")
    return {"adapter": adapter, "digests": digests}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m build_scripts.record_sglang", description=__doc__)
    parser.add_argument("wheel", type=Path, help="as `pip download --no-deps sglang` gives it")
    for route in ROUTES:
        suitable = [name for name, each in releases.ADAPTERS.items() if route in each.relies_on]
        parser.add_argument(f"--{route}", choices=suitable, help="the adapter for this route")
    parser.add_argument("--record", type=Path, default=RECORD, help="default: the package's")
    options = parser.parse_args(arguments)
    adapters = {route: getattr(options, route) for route in ROUTES if getattr(options, route)}
    if not adapters:
        parser.error(f"name an adapter with --{' or --'.join(ROUTES)}")
    if not (options.wheel.name.startswith("sglang-") and zipfile.is_zipfile(options.wheel)):
        parser.error(f"{options.wheel} is not a wheel of SGLang")

    release = options.wheel.name.split("-")[1]
    record = json.loads(options.record.read_text())
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(options.wheel) as wheel:
        wheel.extractall(
            folder, [each for each in wheel.namelist() if each.endswith((".py", ".cuh"))]
        )
        source = Source(Path(folder, "sglang"))
        for route, adapter in adapters.items():
            # The newest comes first, as the likeliest to match.
            record[route] = {release: None} | record.get(route, {})
            record[route][release] = entry(source, route, adapter)
    options.record.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
