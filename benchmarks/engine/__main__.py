"""Starts an installed server with the plugin and without, and times the two in turn."""

import argparse
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks import environment
from benchmarks.engine.results import EngineRun, as_table
from benchmarks.engine.rounds import measure
from benchmarks.engine.setups import SERVERS, SETUPS, VARIANTS, Setup

SHORTEST_CONTEXT = 16384  # A quarter of it must be long enough to select from.


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("--server", choices=SERVERS, default="sglang", help="default: %(default)s")
    models = parser.add_mutually_exclusive_group()
    models.add_argument(
        "--setup",
        nargs="+",
        choices=SETUPS,
        default=["rank", "spec", "glm"],
        help="models with random weights (default: %(default)s)",
    )
    models.add_argument("--model", type=Path, metavar="FOLDER", help="a model of your own")
    parser.add_argument("--case", nargs="+", choices=VARIANTS, help="default: those of the setup")
    parser.add_argument(
        "--context", type=int, default=2**17, metavar="TOKENS", help="default: %(default)s"
    )
    parser.add_argument(
        "--engine-arguments",
        type=json_object,
        default={},
        metavar="JSON",
        help="""more arguments of sglang.Engine or vllm.LLM, such as '{"tp_size": 8}'""",
    )
    parser.add_argument(
        "--at-once",
        type=int,
        default=3,
        metavar="ENGINES",
        help="the most small models on the GPU, of about 10 GiB each (default: %(default)s)",
    )
    parser.add_argument(
        "--json",
        type=Path,
        default=Path("build/engine/run.json"),
        metavar="FILE",
        help="the engines' logs go beside it (default: %(default)s)",
    )
    parser.add_argument("--note", metavar="TEXT", help="recorded beside the versions")
    chosen = parser.parse_args(arguments)
    if chosen.model and not (chosen.model / "config.json").is_file():
        parser.error(f"--model must be a folder with a config.json, but is {chosen.model}")
    if chosen.context < SHORTEST_CONTEXT or chosen.context % 1024:
        parser.error(f"--context must be a multiple of 1024, from {SHORTEST_CONTEXT}")
    if chosen.json.is_dir():
        parser.error(f"--json must name a file, but {chosen.json} is a folder")
    return chosen


def setups_of(chosen: argparse.Namespace) -> list[Setup]:
    setups = [SETUPS[name] for name in chosen.setup]
    if chosen.model:
        folder = chosen.model.resolve()
        setups = [Setup("model", folder.name, ("repeat", "prefill", "extend", "decode"), folder)]
    return [
        replace(
            setup, cases=tuple(chosen.case or setup.cases), engine_arguments=chosen.engine_arguments
        )
        for setup in setups
    ]


def settings_of(chosen: argparse.Namespace) -> dict[str, str]:
    settings = {
        name: value for name, value in os.environ.items() if name.startswith("DSA_KERNELS_")
    }
    if chosen.engine_arguments:
        settings["engine arguments"] = json.dumps(chosen.engine_arguments)
    return settings | ({"note": chosen.note} if chosen.note else {})


def main(arguments: Sequence[str]) -> None:
    chosen = parse(arguments)
    if not (importlib.util.find_spec(chosen.server) and torch.cuda.is_available()):
        server = SERVERS[chosen.server]
        sys.exit(f"This needs a GPU, and {server} and the wheel installed in this Python.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the engines end too.
    run = EngineRun(environment.describe("cuda") | settings_of(chosen))
    measure(chosen.server, setups_of(chosen), chosen.context, chosen.at_once, chosen.json, run)
    print(as_table(run.figures), "", *run.remarks, f"Wrote {chosen.json}", sep="\n")
    if run.failures:
        sys.exit("\n".join(f"Failed in {failure}" for failure in run.failures))


if __name__ == "__main__":
    main(sys.argv[1:])
