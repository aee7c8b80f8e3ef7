"""Reading what has run: each job's record and earlier runs, and each schedule's ticks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from rayinfra.history import History, HistoryEntry
from rayinfra.kinds.job.runs import Runs
from rayinfra.lifecycle import history
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.history import PastRun
from rayinfra.lifecycle.live import APPLIED_BY, HISTORY, JOB, RECORD, SCHEDULE, WHY, JobState, Live
from rayinfra.lifecycle.records import past_run, record_name
from rayinfra.lifecycle.schedules import Stored, Tick, all_ticks
from rayinfra.lifecycle.waiting import outcome_of
from rayinfra.planning.graph import Graph, suggest
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend

_THREADS = 8


class FoundRun(NamedTuple):
    address: str
    run: PastRun
    # While it exists.
    job: Live | None
    tick: Tick | None

    @property
    def time(self) -> float:
        """What has neither started nor ended is the newest."""
        return self.run.started_at or self.run.ended_at or float("inf")


def stack_history(
    backend: Backend, stack: str, graph: Graph, secrets: Secrets, of: str | None
) -> History:
    schedules = schedules_of(backend, stack)
    address = of and _address(backend, stack, graph, schedules, of)
    timed = [
        ((tick.started_at or tick.created_at, tick.at), tick_entry(owner, tick, secrets))
        for owner, record in schedules.items()
        if address in (None, owner)
        for tick in all_ticks(backend, record)
    ]
    if address is None or address.startswith("job."):
        runs = job_runs(backend, stack, schedules.values(), address)
        timed += [((found.time, 0), _run_entry(found, secrets)) for found in runs]
    entries = [entry for _, entry in sorted(timed, key=lambda pair: pair[0])]
    return History(stack, backend.target.description, entries[::-1])


def schedules_of(backend: Backend, stack: str) -> dict[str, Live]:
    return {live.stamp.address: live for live in backend.list(SCHEDULE, stack) if live.stamp}


def _address(
    backend: Backend, stack: str, graph: Graph, schedules: Iterable[str], name: str
) -> str:
    jobs = [address for address in graph.resources if address.startswith("job.")]
    known = {*jobs, *schedules, *graph.deferred}
    for address in (name, f"job.{name}", f"schedule.{name}"):
        if address in known or backend.get(RECORD, record_name(stack, address)):
            return address
    raise PlanError(f"stack {stack} has no job or schedule {name}. {suggest(name, known)}")


def job_runs(
    backend: Backend, stack: str, schedules: Iterable[Live], address: str | None
) -> list[FoundRun]:
    """Of one job or of all, at apply and at ticks, oldest first."""
    ticks = [tick for record in schedules for tick in all_ticks(backend, record)]
    begun = [tick for tick in ticks if tick.started_at is not None]
    with ThreadPoolExecutor(_THREADS) as pool:
        found = pool.map(lambda tick: _runs_in(backend, stack, tick, address), [None, *begun])
        return sorted((run for runs in found for run in runs), key=lambda run: run.time)


def _runs_in(
    backend: Backend, stack: str, tick: Tick | None, address: str | None
) -> list[FoundRun]:
    scope = tick.name if tick else stack
    objects: list[Live | None] = [*backend.list(JOB, scope)] if not tick or tick.has_jobs else []
    if address:
        objects.append(backend.get(RECORD, record_name(scope, address)))
        objects.append(backend.get(HISTORY, history.history_name(scope, address)))
    else:
        objects += [*backend.list(RECORD, scope), *backend.list(HISTORY, scope)]
    by_address: dict[str, list[Live]] = defaultdict(list)
    for live in objects:
        owner = live.stamp.address if live and live.stamp else ""
        if live and owner.startswith("job.") and address in (None, owner):
            by_address[owner].append(live)
    return [
        FoundRun(
            owner, run, next((o for o in own if (o.kind, o.name) == (JOB, run.name)), None), tick
        )
        for owner, own in by_address.items()
        for run in _runs_of(own)
    ]


def _runs_of(objects: Sequence[Live]) -> Iterable[PastRun]:
    archive = next((live for live in objects if live.kind == HISTORY), None)
    runs = {run.name: run for run in history.entries(archive, PastRun.decode)}
    current = Runs.of(list(objects))
    if current.record:
        run, outcome = past_run(current.record), outcome_of(current.record)
        if not run.state.finished:
            run = replace(run, state=outcome.state, message=outcome.message)
        if run.state is not JobState.NOT_STARTED:
            runs[run.name] = run
    for job in current.jobs:
        if job.name not in runs or not runs[job.name].state.finished:
            status, why, by = job.job, job.marks.get(WHY, ""), job.marks.get(APPLIED_BY, "")
            times = (status.started_at or job.created_at, status.ended_at)
            runs[job.name] = PastRun(job.name, status.state, status.message, *times, why, by)
    return runs.values()


def _time(moment: float | None) -> str | None:
    return None if moment is None else format_time(moment)


def _run_entry(found: FoundRun, secrets: Secrets) -> HistoryEntry:
    run, tick = found.run, found.tick
    quiet = run.state in (JobState.RUNNING, JobState.SUCCEEDED)
    return HistoryEntry(
        found.address,
        run.name,
        run.state,
        _time(run.started_at),
        _time(run.ended_at),
        tick.scheduled_at if tick else None,
        "" if quiet else secrets.mask(run.message),
        run.why or ("its first run" if run.applied_by else ""),
        run.applied_by or None,
        run.outputs or {},
        tick.name if tick else None,
    )


def tick_entry(address: str, tick: Tick, secrets: Secrets) -> HistoryEntry:
    return HistoryEntry(
        address,
        tick.name,
        tick.state,
        _time(tick.started_at),
        _time(tick.ended_at),
        tick.scheduled_at,
        secrets.mask(tick.message),
        tick.why,
        tick.applied_by or None,
    )


def find_run(backend: Backend, stack: str, address: str, name: str | None) -> FoundRun | None:
    """A job's run, by its name or its tick's. Without a name, the latest that has started."""
    schedules = [
        record
        for record in schedules_of(backend, stack).values()
        if name or address in Stored.of(record).definition.parts
    ]
    for found in reversed(job_runs(backend, stack, schedules, address)):
        named = name in (found.run.name, found.tick and found.tick.name)
        if named if name else found.run.started_at is not None:
            return found
    return None
