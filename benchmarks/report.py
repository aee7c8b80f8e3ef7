"""Figures, and the Markdown table of them."""

import json
import statistics
from dataclasses import asdict, dataclass

from benchmarks import machine


@dataclass(frozen=True)
class Figure:
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    # None if there is no target.
    met: bool | None = None
    runs: str = "1"


def comparison(work, ours, peer, theirs, *, speed_up=None, slowdown=None):
    """The target, if any, is the least `speed_up` or the most `slowdown`."""
    mine, other = (statistics.median(run.seconds for run in runs) for runs in (ours, theirs))
    ratio, target, met = f"{other / mine:.2f} times as fast", "none", None
    if speed_up:
        target, met = f"at least {speed_up}", other / mine >= speed_up
    elif slowdown:
        ratio = f"{mine / other:.2f} times the time"
        target, met = f"at most {slowdown}", mine / other <= slowdown
    runs = str(len(ours)) if len(ours) == len(theirs) else f"{len(ours)} and {len(theirs)}"
    return Figure(work, f"{mine:.2f} s", f"{peer}: {other:.2f} s", ratio, target, met, runs)


def append(path, figure):
    with path.open("a") as file:
        print(json.dumps(asdict(figure)), file=file)


def read(path):
    return [Figure(**json.loads(line)) for line in path.read_text().splitlines()]


def markdown(figures, quick):
    rows = [
        ["Work", "rayinfra", "Against", "Ratio", "Runs"],
        ["---"] * 5,
        *([f.work, f.ours, f.peer, f.ratio, f.runs] for f in figures),
    ]
    lines = [f"| {' | '.join(cells)} |" for cells in rows]
    lines += ["", "Times are medians of whole processes.", machine.hardware(), machine.versions()]
    if missed := [figure for figure in figures if figure.met is False]:
        lines += ["", *(f"MISSED: {figure.work} (target: {figure.target})" for figure in missed)]
    if quick:
        lines += ["", "A quick run: the targets are meant for the full sizes."]
    return "\n".join(lines)
