"""`python -m dsa_kernels`: the demo, or with `info` what a bug report needs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from dsa_kernels import _demo, _info, _saved_scores
from dsa_kernels._topk import MAX_K


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m dsa_kernels",
        description="Runs a decode step through the paged top-k, checks it and times it.",
    )
    parser.add_argument(
        "command", nargs="?", choices=["info"], help="print what a bug report needs instead"
    )
    parser.add_argument(
        "--scores",
        type=Path,
        metavar="FILE",
        help="saved with torch.save: a tensor [..., keys], or a dict or list that holds one",
    )
    parser.add_argument("--key", help="the tensor to take, when FILE holds several")
    parser.add_argument("-k", type=int, default=MAX_K, help="winners a row (default: %(default)s)")
    options = parser.parse_args(arguments)
    if options.command == "info":
        print(_info.report())
        return 0
    if not 1 <= options.k <= MAX_K:
        parser.error(f"-k must be from 1 to {MAX_K}, but is {options.k}")
    if options.scores is None and options.key is not None:
        parser.error("--key needs --scores")

    try:
        if options.scores is None:
            scores, lengths = _demo.indexer_like_scores(), None
        else:
            scores, lengths = _saved_scores.load(options.scores, options.key)
        return 0 if _demo.run(scores, lengths, options.k) else 1
    except _saved_scores.UnusableFile as error:
        print(f"--scores {options.scores}: {error}", file=sys.stderr)
    except RuntimeError as error:  # An op's refusal, which says what it expected.
        print(error, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
