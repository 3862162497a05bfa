"""A benchmark run with a won case, a lost one, and a peer of each status."""

from benchmarks.results import Result, Run


def made_up_run():
    return Run(
        {"device": "cuda", "hardware": "GPU | <b>$1</b>", "threads": "1", "method": "loop"},
        [
            Result("serving", "won", "ours", "ok", 1.0),
            Result("serving", "won", "sglang", "ok", 8.0),
            Result("serving", "won", "deepselect", "wrong", 0.1),
            Result("serving", "won", "torch", "padded", 0.2, note="given 9 scores"),
            Result("serving", "behind", "ours", "ok", 4.0),
            Result("serving", "behind", "sglang", "ok", 6.0),
            Result("serving", "behind", "deepselect", "ok", 2.0),
            Result("serving", "behind", "sgl-kernel", "absent"),
        ],
    )
