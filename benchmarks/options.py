"""The command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.results import CONTENDERS, SETS, Run

DEFAULT_JSON = Path("build/benchmark.json")


def file_of_a_run(text: str) -> Path:
    path = Path(text)
    if not path.is_file():
        raise argparse.ArgumentTypeError(f"no such file: {path}")
    try:
        _ = Run.load(path).method
    except (ValueError, LookupError, TypeError):
        raise argparse.ArgumentTypeError(f"not the JSON file of a run: {path}") from None
    return path


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Checks, then times, each kernel and its peers."
    )
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        choices=SETS,
        dest="sets",
        help="sets of cases (default: all)",
    )
    parser.add_argument(
        "--case",
        nargs="+",
        action="extend",
        metavar="TEXT",
        dest="cases",
        help="only cases whose name holds all the words of some TEXT, such as 'decode 8x128K'",
    )
    parser.add_argument(
        "--contender",
        nargs="+",
        action="extend",
        choices=CONTENDERS,
        dest="contenders",
        help="only these (default: all but flashinfer)",
    )
    parser.add_argument(
        "--flashinfer", action="store_true", help="add FlashInfer: 20 CPU minutes to compile"
    )
    parser.add_argument(
        "--method",
        choices=["layer", "loop"],
        help="on a GPU, time each call inside a layer (the default), or many in a row",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], help="default: the GPU, if any")
    parser.add_argument(
        "--json",
        type=Path,
        default=DEFAULT_JSON,
        metavar="FILE",
        help="rewritten after each measurement (default: %(default)s)",
    )
    parser.add_argument(
        "--baseline",
        type=file_of_a_run,
        metavar="FILE",
        help="an earlier run, shown for the peers and memory bound that this one leaves out",
    )
    parser.add_argument(
        "--compile-only", action="store_true", help="fill the peers' compile caches and stop"
    )
    parser.add_argument("--note", metavar="TEXT", help="recorded beside the versions")
    options = parser.parse_args(arguments)
    if options.baseline and options.baseline.resolve() == options.json.resolve():
        parser.error("--json would overwrite --baseline")
    return options
