"""The chart of docs/benchmarks.md: our top-k against the fastest peer that was right."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import PEERS, Run
from benchmarks.targets import mean_of

PANELS = {
    "layer": {"Through a page table": ["paged"], "To positions": ["raw"]},
    "loop": {"Serving shapes": ["serving"], "Hard distributions and k = 512": ["hard", "k512"]},
}
WON, LOST, INK = "#2a6fb0", "#d9772b", "#333333"


def _label(run: Run, case: str) -> str:
    ours, theirs = run.best(case, ["ours"]), run.best(case, PEERS)
    if ours is None or theirs is None:
        return "no right result to compare"
    peer = next(name for key, name in PEERS.items() if run.best(case, [key]) == theirs)
    return f"{ours:.1f} vs {theirs:.1f} µs, {peer}"


def _draw_panel(axes: Axes, run: Run, title: str, cases: Sequence[str]) -> None:
    ratios = [run.speedup(case) or 0.0 for case in cases]
    bars = axes.barh(cases, ratios, height=0.7, color=[WON if r >= 1 else LOST for r in ratios])
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8, color=INK, bbox=backing)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.set_xlim(0, 1.22 * max(1, *ratios))
    axes.set_title(f"{title}: geometric mean {mean_of(ratios):.2f}x", fontsize=10)
    axes.set_xlabel("Times the speed of the fastest correct peer", fontsize=9)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    times = axes.secondary_yaxis("right")
    times.set_ticks(range(len(cases)), [_label(run, case) for case in cases])
    times.tick_params(labelsize=7.5, length=0, labelcolor="#666666")
    times.spines["right"].set_visible(False)


def panels_of(run: Run) -> dict[str, list[str]]:
    sets = PANELS[run.method]
    cases = {title: [case for name in sets[title] for case in run.cases(name)] for title in sets}
    return {title: cases[title] for title in cases if cases[title]}


def draw(run: Run, path: Path) -> None:
    panels = panels_of(run)
    tallest = max(map(len, panels.values()))
    figure = Figure(figsize=(6 * len(panels), 1.4 + 0.19 * tallest), layout="constrained")
    figure.suptitle(
        f"Exact top-k in a {run.method}, on {run.environment['hardware']}", parse_math=False
    )
    grid = figure.add_gridspec(1, len(panels), wspace=0.06)
    for index, (title, cases) in enumerate(panels.items()):
        _draw_panel(figure.add_subplot(grid[index]), run, title, cases)
    figure.savefig(path, dpi=130)
