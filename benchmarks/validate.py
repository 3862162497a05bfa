"""Tests and times the installed wheel, and writes one report to attach to a bug report.

Other arguments go to the benchmark.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import options, tables
from benchmarks.results import Run

DEFAULT_REPORT = Path("build/validation.md")


@dataclass(frozen=True)
class Step:
    title: str
    status: int
    output: str


def run_step(title: str, arguments: Sequence[str]) -> Step:
    """Runs Python in a process of its own, so that the report outlives a crash."""
    print(f"=== {title}", flush=True)
    command = [sys.executable, "-u", *arguments]
    pipe, lines = subprocess.PIPE, []
    with subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT) as process:
        for line in process.stdout or ():
            lines.append(line.decode(errors="replace"))
            print(lines[-1], end="", flush=True)
    return Step(title, process.returncode, "".join(lines))


def fenced(text: str) -> str:
    """The fence is longer than any inside, so the text cannot end it."""
    fence = "`" * (1 + max(map(len, re.findall("`{2,}", text)), default=2))
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def blocks(steps: Sequence[Step], times: Path) -> Iterator[str]:
    yield "# Validation of dsa-kernels"
    verdicts = ([s.title, f"FAILED with status {s.status}" if s.status else "ok"] for s in steps)
    yield tables.table(["Step", "Result"], verdicts)
    if times.exists():
        yield "Times are microseconds per call."
        yield from tables.section(Run.load(times), times.name)
    for step in steps:
        yield from (f"## Output: {step.title}", fenced(step.output))


def validate(commands: Mapping[str, Sequence[str]], times: Path, destination: Path) -> bool:
    """Runs every step, even after one has failed. Returns whether all passed."""
    times.unlink(missing_ok=True)
    steps = [run_step(title, arguments) for title, arguments in commands.items()]
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text("\n\n".join(blocks(steps, times)) + "\n")
    print(f"Wrote {destination}")
    return not any(step.status for step in steps)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.validate", description=__doc__, allow_abbrev=False
    )
    parser.add_argument(
        "--report", type=Path, default=DEFAULT_REPORT, metavar="FILE", help="default: %(default)s"
    )
    chosen, for_benchmark = parser.parse_known_args(arguments)
    commands = {
        "The wheel's own check": ["-m", "dsa_kernels", "check"],
        "Versions": ["-m", "torch.utils.collect_env"],
        "GPU tests": ["-m", "pytest", "-m", "gpu", "-q", "--tb=short", "--maxfail=20"],
        "Benchmark": ["-m", "benchmarks", *for_benchmark],
    }
    return int(not validate(commands, options.parse(for_benchmark).json, chosen.report))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
