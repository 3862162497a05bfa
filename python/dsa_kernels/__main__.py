"""`python -m dsa_kernels`: the demo, `check` and `info`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from dsa_kernels._cli import check, demo, info, layer_demo, saved_scores
from dsa_kernels._cli.saved_scores import UnusableFile
from dsa_kernels._families.topk.functions import MAX_K

PEER_SECONDS = 30


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m dsa_kernels",
        description="Runs a step through a whole sparse layer, or saved scores through the paged "
        "top-k, and checks and times it.",
    )
    parser.add_argument(
        "command",
        nargs="?",
        choices=["check", "info"],
        help="in place of the demo: check every kernel on this machine and time it beside the "
        "installed peers, or print the versions and settings that a bug report needs",
    )
    parser.add_argument(
        "--peer-seconds",
        type=int,
        metavar="N",
        help=f"how long check waits for a peer to load and compile (default: {PEER_SECONDS})",
    )
    parser.add_argument(
        "--scores",
        type=Path,
        metavar="FILE",
        help="from torch.save, or .npy, .npz or .safetensors: scores [..., keys], alone or beside "
        "their lengths and starts",
    )
    parser.add_argument("--key", help="the entry of FILE that holds the scores")
    parser.add_argument(
        "--lengths", metavar="KEY", help="the entry of FILE that holds the lengths, or none"
    )
    parser.add_argument(
        "--starts", metavar="KEY", help="the entry of FILE that holds the starts, or none"
    )
    parser.add_argument("-k", type=int, help=f"winners a row (default: {MAX_K})")
    options = parser.parse_args(arguments)
    keys = {"--key": options.key, "--lengths": options.lengths, "--starts": options.starts}
    flags = {"--scores": options.scores, **keys, "-k": options.k}
    given = [flag for flag, value in flags.items() if value is not None]
    if options.command and given:
        parser.error(f"{options.command} does not take {', '.join(given)}")
    if options.peer_seconds is not None:
        if options.command != "check":
            parser.error("--peer-seconds is for check")
        if not 1 <= options.peer_seconds <= 86_400:
            parser.error(f"--peer-seconds must be from 1 to 86400, but is {options.peer_seconds}")
    if options.command == "check":
        return 0 if check.run(options.peer_seconds or PEER_SECONDS) else 1
    if options.command == "info":
        print(info.report())
        return 0
    k = MAX_K if options.k is None else options.k
    if not 1 <= k <= MAX_K:
        parser.error(f"-k must be from 1 to {MAX_K}, but is {k}")
    for flag in keys:
        if flag in given and options.scores is None:
            parser.error(f"{flag} needs --scores")

    try:
        if options.scores is None:
            return 0 if layer_demo.run(k) else 1
        saved = saved_scores.load(options.scores, options.key, options.lengths, options.starts)
        for note in saved.notes:
            print(f"note      {note}")
        return 0 if demo.run(saved.scores, saved.lengths, saved.starts, k) else 1
    except UnusableFile as error:
        print(f"--scores {options.scores}: {error}", file=sys.stderr)
    except (RuntimeError, ValueError) as error:  # An op's refusal, which says what it expected.
        print(error, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
