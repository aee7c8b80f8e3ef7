"""What has run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import asdict, field, frozen

from rayinfra.lifecycle.clock import format_duration, parse_time
from rayinfra.lifecycle.live import JobState
from rayinfra.planning.presenting import FORMAT_VERSION, printable

_LONGEST_OUTPUTS = 200


@frozen
class HistoryEntry:
    """One run of a job, or one tick of a schedule."""

    address: str
    # For `logs --run`.
    name: str
    state: JobState
    # In UTC.
    started_at: str | None = None
    ended_at: str | None = None
    # Of a tick and its jobs: its time, with the offset of the schedule's zone.
    scheduled_at: str | None = None
    # Why it failed, or did not run.
    message: str = ""
    # Why it ran.
    why: str = ""
    applied_by: str | None = None
    outputs: Mapping[str, Any] = field(factory=dict)
    # Of a job's run: the name of the tick that it was part of.
    tick: str | None = None


@frozen
class History:
    """Newest first. `str(history)` is what `rayinfra history` prints."""

    stack: str
    target: str
    runs: Sequence[HistoryEntry]

    def __iter__(self) -> Iterator[HistoryEntry]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, index: int) -> HistoryEntry:
        return self.runs[index]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    def __str__(self) -> str:
        lines = [f"Stack {self.stack} on {self.target}", ""]
        width = max((len(run.address) for run in self), default=0)
        for run in self:
            lines.append(f"{run.address:<{width}}  {run.state:<11}  {run.name}")
            lines += [f"    {detail}" for detail in _details(run) if detail]
        if not self.runs:
            lines.append("Nothing has run.")
        return "\n".join(printable(line) for line in lines)


def _details(run: HistoryEntry) -> Iterator[str]:
    times = [run.scheduled_at and f"for {run.scheduled_at}"]
    times += [run.started_at and f"started {run.started_at}"]
    if run.started_at and run.ended_at:
        times.append(
            f"took {format_duration(parse_time(run.ended_at) - parse_time(run.started_at))}"
        )
    elif run.ended_at and not run.scheduled_at:
        times.append(f"ended {run.ended_at}")
    yield ", ".join(filter(None, times))
    causes = [run.why and f"why: {run.why}", run.applied_by and f"applied by {run.applied_by}"]
    yield "; ".join(filter(None, causes))
    yield run.message
    if run.outputs:
        text = json.dumps(run.outputs, ensure_ascii=False)
        yield f"outputs: {text[:_LONGEST_OUTPUTS]}{'...' * (len(text) > _LONGEST_OUTPUTS)}"
