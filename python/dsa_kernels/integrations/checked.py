"""Compares an installed server with the releases whose code we have checked. Versions play no part.

A record is a JSON file. For each route that relies on private code, and each release in which it
was checked, it names the adapter and gives the digest of each part of that code.
"""

import json
from pathlib import Path
from typing import NamedTuple

from dsa_kernels.integrations.source import Source

_MOST_NAMED = 6


class Closest(NamedTuple):
    release: str
    adapter: str
    changed: list[str]

    @property
    def difference(self) -> str | None:
        if not self.changed:
            return None
        names = [
            Path(where).name if "/" in where else name
            for where, _, name in (part.partition(":") for part in self.changed)
        ]
        rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return (
            f"its code differs from the nearest checked release, {self.release}, in "
            f"{', '.join(names[:_MOST_NAMED])}{rest}"
        )


def closest(record: Path, route: str, source: Source) -> Closest:
    """The checked release that shares the most parts with `source`, or one that shares all."""
    shares = []
    for release, entry in json.loads(record.read_text())[route].items():
        digests = entry["digests"]
        changed = [part for part in digests if source.digest(part) != digests[part]]
        found = Closest(release, entry["adapter"], changed)
        if not changed:
            return found
        shares.append((len(changed) / len(digests), found))
    return min(shares, key=lambda pair: pair[0])[1]
