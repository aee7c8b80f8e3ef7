"""A job's log, and stopping it."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from rayinfra.applying import following, objects, waits
from rayinfra.applying.results import Detached, ResourceResult
from rayinfra.applying.session import Session
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import JOB, RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, remember
from rayinfra.planning.errors import PlanError
from rayinfra.planning.jobs import History


def history(session: Session, address: str) -> History:
    runs = session.backend.list(JOB, session.stack)
    record = session.backend.get(RECORD, record_name(session.stack, address))
    stamped = [o for o in (*runs, record) if o and o.stamp and o.stamp.address == address]
    found = History.of(stamped)
    if found.outcome is None or found.outcome.state is JobState.NOT_STARTED:
        raise PlanError(
            f"{address} has not been submitted by stack {session.stack} on "
            f"{session.backend.target.description}. `rayinfra status` lists its jobs."
        )
    return found


def log_lines(session: Session, address: str, follow: bool) -> Iterator[str]:
    """The whole log while the job exists, and its end after that."""
    found = history(session, address)
    job, empty = found.job, True
    if job:
        until = _when_finished(session, job) if follow and not job.job.state.finished else None
        for line in session.backend.logs(job, until):
            empty = False
            yield line
    recorded = Outcome.of_record(found.record) if found.record else None
    if empty and recorded and (job is None or recorded.name == job.name):
        yield from recorded.log_tail.splitlines()


def _when_finished(session: Session, job: Live) -> threading.Event:
    finished = threading.Event()

    def wait() -> None:
        try:
            any(current.job.state.finished for current in session.tracker.follow(job))
        except (Detached, RayInfraError):
            pass  # the log's own requests meet the same trouble, and report it
        finally:
            finished.set()

    threading.Thread(target=wait, daemon=True).start()
    return finished


def cancel(session: Session, address: str) -> ResourceResult:
    found = history(session, address)
    assert found.outcome
    if found.job is None:
        return following.job_result(address, found.outcome)
    job = stopping.abort(session.backend, found.job, "it was cancelled")
    waits.until_settled(session, address, job)
    queued = found.job.job.state is JobState.QUEUED
    remember(session.backend, job, create=queued)
    if queued:
        # It would keep its place in the queue, and get a cluster when its turn came.
        objects.delete(session, address, job)
    return following.job_result(address, Outcome.of_job(job), job.job.dashboard_url)
