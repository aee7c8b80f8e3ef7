"""Waiting for a job: its log, why it waits, and its outcome."""

from __future__ import annotations

import contextlib
import re
import threading
from collections import deque
from dataclasses import replace

from rayinfra.applying import waits
from rayinfra.applying.events import EventKind
from rayinfra.applying.results import ResourceResult, StepFailed
from rayinfra.applying.session import Session
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.errors import Gone, ProviderError, RayInfraError
from rayinfra.lifecycle.live import CLUSTER, RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, remember

_TAIL_LINES = 100
_LOG_END_SECONDS = 15
# Only the job's log says that a task can never be scheduled.
_INFEASIBLE = re.compile(
    r"No available node types can fulfill (?:resource requests?|cluster constraint|placement group)"
    r"|There are tasks with infeasible resource requests"
)
_RESOURCES = re.compile(r"\{[^{}]*\}")


def job_result(address: str, outcome: Outcome, dashboard_url: str = "") -> ResourceResult:
    return ResourceResult(
        address,
        outcome.state,
        outcome.name,
        outcome.message,
        outcome.job_id or None,
        outcome.cluster_name or None,
        dashboard_url or None,
        outcome.log_tail,
    )


def note_status(session: Session, address: str, job: Live) -> None:
    session.results[address] = job_result(address, Outcome.of_job(job), job.job.dashboard_url)


def recorded(session: Session, address: str, name: str) -> Outcome | None:
    record = session.backend.get(RECORD, record_name(session.stack, address))
    outcome = Outcome.of_record(record) if record else None
    return outcome if outcome and outcome.name == name and outcome.state.finished else None


def admit_to_own_cluster(session: Session, job: Live) -> bool:
    """The operator names a job's own cluster, so the reaper can be let in only once it exists."""
    reaper, name = session.backend.reaper, job.job.cluster
    if reaper is None or job.job.own_shape is None:
        return True
    cluster = session.backend.get(CLUSTER, name) if name else None
    if cluster:
        reaper.admit(cluster.name, cluster.body)
    return cluster is not None


def follow(session: Session, address: str, job: Live, swept: bool) -> tuple[Live | None, Outcome]:
    """Wait for the job's end, and record it. The outcome comes from its status, never its log."""
    log = _Log(session, address, job)
    try:
        job, causes = _until_finished(session, address, job, swept)
    finally:
        log.stop.set()
    if not job.job.state.finished:
        outcome = recorded(session, address, job.name)
        if outcome is None:
            raise StepFailed(f"{job.name} was deleted before it finished. Apply again to rerun it.")
        return None, outcome
    tail = log.tail(job)
    if not job.job.ended_in_ray:
        with contextlib.suppress(StepFailed, ProviderError):  # a rerun would try again first
            waits.until_settled(session, address, job)
    remember(session.backend, job, tail)
    outcome = Outcome.of_job(job, tail)
    if causes and not job.job.ended_in_ray:
        outcome = replace(outcome, message=f"{outcome.message.rstrip('.')} ({'; '.join(causes)})")
    return job, outcome


def _until_finished(
    session: Session, address: str, job: Live, swept: bool
) -> tuple[Live, list[str]]:
    """The job as it was last seen, and what last kept it from starting."""
    backend, wait = session.backend, session.wait(address, "it to finish", None)
    state, admitted = JobState.PENDING, ""
    for job in session.tracker.follow(job):  # noqa: B020
        note_status(session, address, job)
        if missed := stopping.missed_deadline(job, backend.now()):
            with contextlib.suppress(Gone):
                job = stopping.abort(backend, job, missed, timed_out=True)
        elif _seems_homeless(session, job) and stopping.has_lost_its_cluster(backend, job):
            job = stopping.abort(backend, job, stopping.CLUSTER_LOST, failed=True)
        status = job.job
        if status.state.finished:
            break
        if status.state is not state:
            state = status.state
            where = f" on {status.cluster}" if status.cluster and state is JobState.RUNNING else ""
            session.emit(EventKind.PROGRESS, address, f"{state}{where}")
            wait.causes = []
        if swept and status.cluster != admitted and admit_to_own_cluster(session, job):
            admitted = status.cluster
        obstacles = backend.obstacles(job)
        if fatal := next((obstacle for obstacle in obstacles if obstacle.fatal), None):
            return stopping.abort(
                backend, job, session.secrets.mask(fatal.message), failed=True
            ), []
        wait.check(obstacles)
    return job, wait.causes


def _seems_homeless(session: Session, job: Live) -> bool:
    selects = job.job.state is JobState.RUNNING and job.job.own_shape is None
    return selects and session.tracker.lacks(CLUSTER, job.job.cluster)


class _Log:
    """Streams a job's log as events, if anyone listens."""

    def __init__(self, session: Session, address: str, job: Live) -> None:
        self._session, self._address = session, address
        self._lines: deque[str] = deque(maxlen=_TAIL_LINES)
        self._whole = False
        self.stop = threading.Event()
        self._thread = threading.Thread(target=self._stream, args=(job,), daemon=True)
        if session.settings.on_event:
            self._thread.start()

    def _stream(self, job: Live) -> None:
        session, told = self._session, set()
        try:
            for line in session.backend.logs(job, self.stop):
                if session.interrupted.is_set():
                    return
                self._lines.append(line)
                session.emit(EventKind.LOG, self._address, line)
                if (
                    _INFEASIBLE.search(line)
                    and (asked := " ".join(_RESOURCES.findall(line))) not in told
                ):
                    told.add(asked)
                    message = f"its tasks ask for resources that no group has {asked}".rstrip()
                    session.emit(EventKind.WAITING, self._address, message)
            self._whole = True
        except RayInfraError as error:
            session.emit(EventKind.WAITING, self._address, f"cannot show its log: {error}")

    def tail(self, job: Live) -> str:
        if self._thread.ident is not None:
            self._thread.join(_LOG_END_SECONDS)
        if self._whole:
            return "".join(f"{line}\n" for line in self._lines)
        try:
            return self._session.backend.log_tail(job)
        except ProviderError:
            return ""
