"""Waiting for a job: its log, why it waits, and its outcome."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from dataclasses import replace

from rayinfra.applying.events import EventKind
from rayinfra.applying.progress_bars import without_ticks
from rayinfra.applying.results import ResourceResult, StepFailed, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.job.unschedulable import Unschedulable
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.attempts import recorded_end
from rayinfra.lifecycle.errors import Gone, ProviderError, RayInfraError, Unanswered
from rayinfra.lifecycle.live import CLUSTER, RECORD, JobState, Live
from rayinfra.lifecycle.records import (
    Outcome,
    owes_outputs,
    read_outputs,
    record_name,
    remember,
    run_of,
    stamp_of,
)
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import refreshed
from rayinfra.lifecycle.supervising import supervise
from rayinfra.protocols import Obstacle

_STOP_SECONDS = 120
_TAIL_LINES = 100
_LOG_END_SECONDS = 15
_SKIPPED = "[rayinfra] Lines may be missing here: the job has ended, and this is its log's end."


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
        dict(outcome.outputs or {}),
    )


def note_status(step: Step, job: Live) -> None:
    step.report(job_result(step.address, Outcome.of_job(job), job.job.dashboard_url))


def record_of(step: Step) -> Live | None:
    return step.backend.get(RECORD, record_name(step.stack, step.address))


def recorded(step: Step, stamp: Stamp) -> Outcome | None:
    return recorded_end(stamp, record_of(step))


def admit_to_own_cluster(step: Step, job: Live) -> bool:
    """The operator names a job's own cluster, so the reaper can be let in only once it exists."""
    reaper, name = step.backend.reaper, job.job.cluster
    if reaper is None or job.job.own_shape is None:
        return True
    cluster = step.backend.get(CLUSTER, name) if name else None
    if cluster:
        reaper.admit(cluster.name, cluster.body)
    return cluster is not None


def until_settled(step: Step, job: Live) -> Live:
    """Stop what a finished job may still be running, and wait until that is known to have ended."""
    wait = step.wait(f"{job.name} to end in Ray", _STOP_SECONDS)
    current: Live | None = job
    while current:
        try:
            if stopping.settle(step.backend, current):
                return current
            wait.check()
        except Unanswered as error:
            wait.check([Obstacle(f"Ray does not say whether {job.name} has ended ({error})")])
        step.tracker.pause()
        current = refreshed(step.backend, job)
    return job


def follow(step: Step, job: Live, swept: bool) -> tuple[Live | None, Outcome]:
    """Wait for the job's end, and record it. The outcome comes from its status, never its log."""
    log = _Log(step, job)
    try:
        job, causes = _until_finished(step, job, swept, log.unschedulable)
    finally:
        log.stop.set()
    if not job.job.state.finished:
        return None, _unseen_end(step, job)
    tail = log.tail(job)
    if not job.job.ended_in_ray:
        with contextlib.suppress(StepFailed, ProviderError):  # a rerun would try again first
            job = until_settled(step, job)
    causes = [] if job.job.ended_in_ray else list(map(step.events.mask, causes))
    kept = remember(step.backend, job, tail, causes=causes)
    if kept and kept.state is not job.job.state:
        return None, kept
    outcome = Outcome.of_job(job, tail or (kept.log_tail if kept else ""))
    if owes_outputs(job, None):
        values = kept.outputs if kept else read_outputs(step.backend, job)
        outcome = replace(outcome, outputs=values)
    message = stopping.explained(step.backend, job, outcome.message, causes)
    return job, replace(outcome, message=message)


def _unseen_end(step: Step, job: Live) -> Outcome:
    """Of a job that is gone. Whoever else saw it end has written the record before deleting it."""
    record = record_of(step)
    if outcome := recorded_end(stamp_of(job), record):
        return outcome
    if record and run_of(record).order > run_of(job).order:
        raise changed_meanwhile("another apply submitted it")
    raise StepFailed(f"{job.name} was deleted before it finished. Apply again to rerun it.")


def _until_finished(
    step: Step, job: Live, swept: bool, unschedulable: Unschedulable
) -> tuple[Live, list[str]]:
    """The job as it was last seen, and what last kept it from starting."""
    backend, wait = step.backend, step.wait("it to finish", None)
    state, admitted = JobState.PENDING, ""
    for job in step.tracker.follow(job):  # noqa: B020
        note_status(step, job)
        with contextlib.suppress(Gone):
            job, _ = supervise(backend, job, backend.now(), _cluster_seen(step, job))
        status = job.job
        if status.state.finished:
            break
        if status.state is not state:
            state = status.state
            where = f" on {status.cluster}" if status.cluster and state is JobState.RUNNING else ""
            step.emit(EventKind.PROGRESS, f"{state}{where}")
            wait.causes = []
        if swept and status.cluster != admitted and admit_to_own_cluster(step, job):
            admitted = status.cluster
        for message in unschedulable.judge(status.cluster):
            step.emit(EventKind.WAITING, message)
        obstacles = backend.obstacles(job)
        if fatal := next((obstacle for obstacle in obstacles if obstacle.fatal), None):
            with contextlib.suppress(Gone):
                job = stopping.abort(backend, job, step.events.mask(fatal.message), failed=True)
            return job, []
        wait.check([*obstacles, *_unfollowed(job)])
    return job, wait.causes


def _unfollowed(job: Live) -> list[Obstacle]:
    message = (
        f"its platform has lost sight of it ({job.job.message.rstrip('.')}). Ray has not ended "
        "it, so apply waits for Ray's word, and then shows the end of its log."
    )
    return [Obstacle(message)] * job.job.abandoned


def _cluster_seen(step: Step, job: Live) -> bool:
    selects = job.job.state is JobState.RUNNING and job.job.own_shape is None
    return not (selects and step.tracker.lacks(CLUSTER, job.job.cluster))


class _Log:
    """Streams a job's log as events, if anyone listens."""

    def __init__(self, step: Step, job: Live) -> None:
        self._step, self.unschedulable = step, Unschedulable(step.backend)
        self._lines: deque[str] = deque(maxlen=_TAIL_LINES)
        self._whole = self._cut = False
        self.stop = threading.Event()
        self._thread = threading.Thread(target=self._stream, args=(job,), daemon=True)
        if step.settings.on_event:
            self._thread.start()

    def _stream(self, job: Live) -> None:
        step = self._step
        try:
            for line in without_ticks(step.backend.logs(job, self.stop)):
                if self._cut or step.events.interrupted.is_set():
                    return
                self._lines.append(line)
                step.emit(EventKind.LOG, line)
                for message in self.unschedulable.read(line):
                    step.emit(EventKind.WAITING, message)
            self._whole = True
        except RayInfraError as error:
            step.emit(EventKind.WAITING, f"cannot show its log: {error}")

    def tail(self, job: Live) -> str:
        if self._thread.ident is not None:
            self._thread.join(_LOG_END_SECONDS)
        if self._whole:
            return "".join(f"{line}\n" for line in self._lines)
        self._cut = self._thread.is_alive()
        try:
            tail = self._step.backend.log_tail(job)
        except ProviderError:
            return ""
        for line in (_SKIPPED, *tail.splitlines()) if self._cut else ():
            self._step.emit(EventKind.LOG, line)
        return tail
