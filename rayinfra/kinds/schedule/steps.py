"""Storing a schedule, ending its ticks, and removing it."""

import contextlib
import uuid
from collections.abc import Callable, Collection
from dataclasses import replace

from attrs import evolve

from rayinfra.applying import bookkeeping
from rayinfra.applying.holders import author
from rayinfra.applying.results import ResourceResult, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.job import handing_over, submitting
from rayinfra.kinds.schedule.changes import ScheduleChange, ScheduleRemoval
from rayinfra.kinds.schedule.planning import unended
from rayinfra.lifecycle import history, tick_removal, ticks
from rayinfra.lifecycle.errors import Forbidden, Gone, PlanError
from rayinfra.lifecycle.live import JOB, SCHEDULE, STAMP, JobState, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.schedules import Stored, all_ticks, past_ticks, rewrite
from rayinfra.lifecycle.store import delete_if_there, put_record, refreshed, retry_conflicts
from rayinfra.lifecycle.ticking import keep_ticking
from rayinfra.planning.plan import busy_error


def check(step: Step, change: ScheduleChange | ScheduleRemoval) -> None:
    if isinstance(change, ScheduleChange) and change.jobs:
        handing_over.check(step, change.jobs)


def build(step: Step, change: ScheduleChange) -> None:
    backend, name = step.backend, change.name

    def attempt() -> None:
        record, now = backend.get(SCHEDULE, name), backend.now()
        if change.live and (record is None or record.uid != change.live.uid):
            raise changed_meanwhile("another apply removed it")
        if record is None:
            own_name = step.address.partition(".")[2]
            stored = Stored(step.stack, own_name, uuid.uuid4().hex, definition, now)
        else:
            stored = Stored.of(record)
            kept = replace(definition, templates=fresh or stored.definition.templates)
            stored = ticks.edited(stored, kept, past_ticks(backend, record), now)
        marks = {STAMP: change.stamp.encode(), **stored.marks()}
        put_record(backend, SCHEDULE, name, record, marks)

    with step.writing():
        bookkeeping.note_kind(step, SCHEDULE)
        fresh = tuple(handing_over.store_templates(step, change.jobs)) if change.jobs else ()
        definition = replace(change.definition, templates=fresh, applied_by=author(backend))
        retry_conflicts(attempt)


def end_ticks(step: Step, record: Live, edit: Callable[[Stored], Stored]) -> Collection[str]:
    """Make an edit that cancels the unended ticks, and wait until they have ended. Their names."""
    backend, wait = handing_over.delegating(step.backend), step.wait("its ticks to end", 300)
    current: Live | None = rewrite(backend, record, edit)
    assert current
    ending = {tick.name for tick in Stored.of(current).ticks}
    pause = 0.0
    while current and ending & {tick.name for tick in Stored.of(current).ticks}:
        wait.check()
        step.tracker.pause(pause)
        with contextlib.suppress(Forbidden):  # to read a template, which the reaper may
            keep_ticking(backend, current, backend.now())
        current, pause = backend.get(SCHEDULE, record.name), min(pause + 0.05, 1)
    return ending


def tear_down(step: Step, change: ScheduleChange | ScheduleRemoval) -> None:
    assert change.live

    def close(stored: Stored) -> Stored:
        if (running := unended(stored)) and not step.settings.force:
            raise busy_error({step.address: list(running)})
        closed = replace(stored, removing=True)
        return ticks.cancelled(closed, "its schedule was removed", step.backend.now())

    with contextlib.suppress(Gone):
        with step.writing():
            rewrite(step.backend, change.live, close)
        end_ticks(step, change.live, lambda stored: stored)
        with step.writing():
            jobs = remove(step, change.live, lambda step, job: submitting.delete_runs(step, [job]))
        for job in jobs if not step.settings.no_wait else ():
            if step.backend.get(JOB, job.name):
                step.until_gone(job)


def cancel(step: Step, record: Live) -> ResourceResult:
    """The result is that of the latest tick that it ended."""
    now = step.backend.now()
    ended = end_ticks(step, record, lambda stored: ticks.cancelled(stored, "it was cancelled", now))
    found = [tick for tick in past_ticks(step.backend, record) if tick.name in ended]
    if stopped := [tick for tick in found if tick.state is JobState.STOPPED]:
        said = f"stopped the tick for {' and for '.join(tick.scheduled_at for tick in stopped)}"
        return ResourceResult(step.address, JobState.STOPPED, stopped[-1].name, said)
    return ResourceResult(step.address, JobState.NOT_STARTED, record.name, "no tick was running")


def forget(step: Step, record: Live, let_go: Callable[[Step, Live], None]) -> None:
    """It is only rayinfra's own, so it goes. Its ticks' jobs stay, with no owner."""

    def close(stored: Stored) -> Stored:
        if stored.ticks:
            raise PlanError(
                f"{step.address} has a tick under way, which only it can finish. Forget it once "
                f"that has ended, or run `rayinfra cancel {step.address}` first."
            )
        return replace(stored, removing=True)

    rewrite(step.backend, record, close)
    remove(step, record, let_go)


def remove(step: Step, planned: Live, dispose: Callable[[Step, Live], None]) -> list[Live]:
    """Under the lock, once no tick is left. The record goes last, so a repeat finds the rest."""
    backend = step.backend
    if (record := refreshed(backend, planned)) is None:
        return []
    if not Stored.of(record).emptied:
        raise changed_meanwhile("another apply declared it again")
    begun = [tick for tick in all_ticks(backend, record) if tick.started_at is not None]
    jobs = [job for tick in begun if tick.has_jobs for job in backend.list(JOB, tick.name)]
    jobs = [job for job in jobs if job.stamp]
    for job in jobs:
        dispose(evolve(step, stack=stamp_of(job).stack), job)
    for tick in begun:
        tick_removal.delete_records(backend, tick.name)
    history.erase(backend, step.stack, step.address)
    delete_if_there(backend, record)
    return jobs
