"""Runs the measurements in a child process, which a peer's fault may kill, and resumes them."""

import subprocess
import sys

from benchmarks import options, targets
from benchmarks.results import OURS, Run


def main(arguments: list[str]) -> int:
    chosen = options.parse(arguments)
    runner = [sys.executable, "-u", "-m", "benchmarks.runner", *arguments]
    if chosen.compile_only:
        return subprocess.call(runner)

    chosen.json.unlink(missing_ok=True)
    progress = None
    while status := subprocess.call(runner):
        if not chosen.json.exists() or chosen.json.read_text() == progress:
            return status
        progress = chosen.json.read_text()
        print(f"The measuring process ended with status {status}. Resuming.", flush=True)

    run = Run.load(chosen.json)
    shown = run.borrowing(Run.load(chosen.baseline)) if chosen.baseline else run
    print("", *targets.summary(shown), f"Wrote {chosen.json}", sep="\n")
    return any(r.contender in OURS and r.status not in ("ok", "refused") for r in run.results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
