"""The steps of jobs."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from rayinfra.applying import following, objects, submitting
from rayinfra.applying.events import EventKind
from rayinfra.applying.results import ResourceResult, StepFailed
from rayinfra.applying.session import Session
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, remember, write_record
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning.changes import Action, Change, Work, work_of
from rayinfra.planning.identity import job_name
from rayinfra.resources.base import Resource
from rayinfra.resources.jobs import Job

_SHOWN_LINES = 20
_NAMING_SECONDS = 5


def build(session: Session, change: Change) -> None:
    work, address = work_of(change), change.address
    assert isinstance(work.resource, Job) and work.stamp
    stamp = work.stamp
    current: Live | Outcome | None = work.live
    if change.action is Action.UPDATE:
        current = _update(session, change)
    if change.action in (Action.CREATE, Action.REPLACE):
        current = submitting.submit(session, work, stamp, work.doomed)
        session.emit(EventKind.PROGRESS, address, f"submitted as {current.name}")
        _count_submission(session, work.resource)
    elif not work.wait:
        return
    if current is None:
        current = following.recorded(session, address, change.name)
    while current is not None:
        if (
            isinstance(current, Live)
            and session.settings.no_wait
            and not current.job.state.finished
        ):
            _leave_running(session, work, current)
            return
        job, outcome = (
            following.follow(session, address, current, work.swept)
            if isinstance(current, Live)
            else (None, current)
        )
        url = job.job.dashboard_url if job else ""
        session.results[address] = following.job_result(address, outcome, url)
        if outcome.state is JobState.SUCCEEDED:
            return
        retry = _next_attempt(stamp, work.resource, outcome)
        if retry is None:
            raise StepFailed(_failure(work.resource, outcome), session.results[address])
        stamp = retry
        assert stamp.run
        left = f"{stamp.run.retries_left} left"
        session.emit(EventKind.PROGRESS, address, f"failed; retrying as {stamp.name} ({left})")
        current = submitting.submit(session, work, stamp, [job] if job else [])
    raise objects.changed_meanwhile("it was deleted")


def _count_submission(session: Session, job: Job) -> None:
    if isinstance(job.cluster, Resource):
        with session.holds.turn(job.cluster.address):
            session.unsubmitted[job.cluster.address] -= 1
            last = not session.unsubmitted[job.cluster.address]
        if last and (ticket := session.tickets.pop(job.cluster.address, None)):
            session.holds.drop(ticket)


def _leave_running(session: Session, work: Work, job: Live) -> None:
    assert work.stamp
    following.note_status(session, work.stamp.address, job)
    if not (work.swept and work.stamp.timeout):
        return
    # Only through Ray can the reaper stop a job whose cluster is kept after its timeout.
    wait = session.wait(job.name, "its cluster", None)
    for current in session.tracker.follow(job):
        if following.admit_to_own_cluster(session, current) or wait.elapsed > _NAMING_SECONDS:
            return


def _next_attempt(stamp: Stamp, job: Job, outcome: Outcome) -> Stamp | None:
    """A stop and a timeout are final, as they are for KubeRay's own retries."""
    run = stamp.run
    if not (run and run.retries_left) or outcome.state is not JobState.FAILED or outcome.timed_out:
        return None
    run = replace(run, attempt=run.attempt + 1, retries_left=run.retries_left - 1)
    return replace(stamp, run=run, name=job_name(stamp.stack, job.name, run))


def _failure(job: Job, outcome: Outcome) -> str:
    verb = "failed" if outcome.state is JobState.FAILED else "was stopped"
    lines = [f"{outcome.name} {verb}" + (f": {outcome.message}" if outcome.message else ".")]
    if tail := outcome.log_tail.splitlines()[-_SHOWN_LINES:]:
        lines += ["  The end of its log:", *(f"  | {line}" for line in tail)]
    more = f" `rayinfra logs {job.name}` shows its log." if tail else ""
    return "\n".join([*lines, f"  The next apply runs it again.{more}"])


def _update(session: Session, change: Change) -> Live | None:
    """The record comes first: if this is cut short, the job's own stamp still shows the change."""
    work, backend = work_of(change), session.backend

    def restamp_record() -> None:
        assert work.stamp
        record = backend.get(RECORD, record_name(session.stack, change.address))
        if record and (outcome := Outcome.of_record(record)).name == change.name:
            with contextlib.suppress(Gone):
                write_record(backend, work.stamp, outcome, record)

    with session.writing():
        retry_conflicts(restamp_record)
    return objects.update(session, change) if work.live else None


def record_unrecorded(session: Session, change: Change) -> None:
    """A job that finished with nobody waiting has not been recorded yet."""
    work = work_of(change)
    if work.live and work.live.job.state.finished:
        remember(session.backend, work.live, create=True)


def is_unrecorded(change: Change) -> bool:
    work = work_of(change)
    if work.live is None or work.live.job.state is not JobState.SUCCEEDED:
        return False
    return work.record is None or not Outcome.of_record(work.record).state.finished


def standing_result(change: Change) -> ResourceResult | None:
    """The result of a job that is not submitted by this apply."""
    work = work_of(change)
    outcome = Outcome.of_record(work.record) if work.record else None
    if work.live:
        outcome = Outcome.of_job(work.live, outcome.log_tail if outcome else "")
    url = work.live.job.dashboard_url if work.live else ""
    return following.job_result(change.address, outcome, url) if outcome else None
