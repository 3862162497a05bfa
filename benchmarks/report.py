"""Rewrites the figures in the README and docs/benchmarks.md, and the chart, from the runs.

The runs are all the files in benchmarks/runs/, with those of whole engines in engine/.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import chart, headlines, summaries
from benchmarks.engine.results import EngineRun
from benchmarks.results import Run

README, PAGE, CHART = "README.md", "docs/benchmarks.md", "docs/benchmarks.png"
RUNS = "benchmarks/runs"


def recorded(root: Path) -> tuple[dict[str, Run], dict[str, EngineRun]]:
    """By the names of their files. A GPU's runs come before the CPU's."""
    runs = [(path.name, Run.load(path)) for path in sorted((root / RUNS).glob("*.json"))]
    runs.sort(key=lambda each: each[1].environment["device"] == "cpu")
    engines = sorted((root / RUNS).glob("engine/*.json"))
    return dict(runs), {f"engine/{path.name}": EngineRun.load(path) for path in engines}


def filled(page: Path, **contents: str) -> str:
    """The page, with each content between the markers of its name."""
    text = page.read_text()
    for marker, content in contents.items():
        opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
        before, _, rest = text.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            sys.exit(f"{page} must hold {opening} and, after it, {closing}")
        text = f"{before}{opening}\n\n{content}\n\n{closing}{after}"
    return text


def pages_of(root: Path) -> dict[str, str]:
    runs, engines = recorded(root)
    return {
        README: filled(
            root / README,
            reasons=headlines.reasons([*runs.values()], [*engines.values()]),
            speed=headlines.speed([*runs.values()], [*engines.values()]),
        ),
        PAGE: filled(
            root / PAGE, kernels=summaries.of_kernels(runs), engines=summaries.of_engines(engines)
        ),
    }


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(), help="the repository")
    root: Path = parser.parse_args(arguments).root
    chartable = [run for run in recorded(root)[0].values() if chart.panels_of(run)]
    if not chartable:
        parser.error(f"no run in {root / RUNS} has a case to chart")

    pages = pages_of(root)
    chart.draw(
        next((run for run in chartable if run.method == "layer"), chartable[0]), root / CHART
    )
    for name, text in pages.items():
        (root / name).write_text(text)
    print("Wrote", *pages, CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
