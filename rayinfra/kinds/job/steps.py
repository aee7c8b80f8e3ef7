"""The steps of jobs."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from rayinfra.applying.events import EventKind
from rayinfra.applying.progress_bars import without_ticks
from rayinfra.applying.results import ResourceResult, StepFailed, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.job import handed_over, renaming, submitting, waiting
from rayinfra.kinds.job.changes import JobChange, KeptRun, NewRun, RunChange
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.lifecycle.attempts import next_attempt
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import JobState, Live
from rayinfra.lifecycle.records import Outcome, remember, write_record
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.lifecycle.supervising import keep_word
from rayinfra.lifecycle.waiting import outcome_of
from rayinfra.planning.changes import Action
from rayinfra.resources.jobs import Job

_SHOWN_LINES = 20
_NAMING_SECONDS = 5


def prepare(step: Step, change: JobChange) -> None:
    """Its files may well be edited before its turn comes."""
    if isinstance(change, NewRun) and not step.settings.no_wait:
        change.zipped()


def build(step: Step, change: NewRun | KeptRun) -> None:
    stamp, address = change.stamp, change.address
    current: Live | Outcome | None = change.live
    if isinstance(change, NewRun):
        current = submitting.submit(step, change, stamp, change.runs.jobs)
        step.emit(EventKind.PROGRESS, f"submitted as {current.name}")
        for cluster in change.uses:
            step.holds.served(cluster, address)
    else:
        if change.moves_from:
            with step.writing():
                renaming.copy_records(step, change, change.moves_from)
        elif change.live and change.unrecorded:
            remember(step.backend, change.live, create=True)
            with contextlib.suppress(Gone):
                keep_word(step.backend, change.live)
            if kept := waiting.recorded(step, stamp):
                step.report(waiting.job_result(address, kept, change.live.job.dashboard_url))
        if change.action is Action.UPDATE:
            current = _update(step, change)
        if change.moves_from:
            renaming.remove_former(step, change, change.moves_from)
            if isinstance(current, Live) and current.job.state.finished:
                remember(step.backend, current, create=True)
        if not change.wait:
            return None
        if change.runs.waiting:
            return _follow_handed_over(step, change)
    if current is None:
        current = waiting.recorded(step, replace(stamp, name=change.name))
    while current is not None:
        if isinstance(current, Outcome) and not current.state.finished:
            return _follow_handed_over(step, change)
        if isinstance(current, Live) and step.settings.no_wait and not current.job.state.finished:
            _leave_running(step, change, current)
            return None
        if isinstance(current, Live):
            job, outcome = waiting.follow(step, current, change.swept)
        else:
            job, outcome = None, current
        url = job.job.dashboard_url if job else ""
        step.report(result := waiting.job_result(address, outcome, url))
        if outcome.state is JobState.SUCCEEDED:
            return None
        retry = next_attempt(stamp, outcome)
        if retry is None:
            raise StepFailed(_failure(change.job, outcome), result)
        stamp = retry
        assert stamp.run
        left = f"{stamp.run.retries_left} left"
        step.emit(EventKind.PROGRESS, f"failed; retrying as {stamp.name} ({left})")
        current = submitting.retry(step, change, stamp, [job] if job else [])
    raise changed_meanwhile("it was deleted")


def _follow_handed_over(step: Step, change: RunChange) -> None:
    result, outcome = handed_over.follow(step, change)
    if outcome.state is JobState.SKIPPED:
        raise StepFailed(f"it was skipped: {outcome.message}. The next apply runs it.", result)
    if outcome.state in (JobState.FAILED, JobState.STOPPED):
        raise StepFailed(_failure(change.job, outcome), result)


def _leave_running(step: Step, change: RunChange, job: Live) -> None:
    waiting.note_status(step, job)
    if not (change.swept and change.stamp.timeout):
        return
    # Only through Ray can the reaper stop a job whose cluster is kept after its timeout.
    wait = step.at(job.name).wait("its cluster", None)
    for current in step.tracker.follow(job):
        if waiting.admit_to_own_cluster(step, current) or wait.elapsed > _NAMING_SECONDS:
            return


def _failure(job: Job, outcome: Outcome) -> str:
    verb = "failed" if outcome.state is JobState.FAILED else "was stopped"
    lines = [f"{outcome.name} {verb}" + (f": {outcome.message}" if outcome.message else ".")]
    if tail := list(without_ticks(outcome.log_tail.splitlines()))[-_SHOWN_LINES:]:
        lines += ["  The end of its log:", *(f"  | {line}" for line in tail)]
    more = f" `rayinfra logs {job.name}` shows its log." if tail else ""
    return "\n".join([*lines, f"  The next apply runs it again.{more}"])


def _update(step: Step, change: KeptRun) -> Live | None:
    """The record comes first: if this is cut short, the job's own stamp still shows the change."""
    backend = step.backend

    def restamp_record() -> None:
        record = waiting.record_of(step)
        if record and (outcome := Outcome.of_record(record)).name == change.name:
            with contextlib.suppress(Gone):
                write_record(backend, change.stamp, outcome, record, change.record_marks)
        elif record is None and change.record_marks:
            write_record(backend, change.stamp, Outcome(change.name), None, change.record_marks)

    with step.writing():
        retry_conflicts(restamp_record)
    return named_object.update(step, change, change.live) if change.live else None


def standing(change: JobChange) -> ResourceResult | None:
    """The result of a job that is not submitted by this apply."""
    if not isinstance(change, KeptRun):
        return None
    live, record = change.live, change.runs.record
    outcome = outcome_of(record) if record else None
    if live:
        values = outcome.outputs if outcome else None
        outcome = replace(Outcome.of_job(live, outcome.log_tail if outcome else ""), outputs=values)
    url = live.job.dashboard_url if live else ""
    return waiting.job_result(change.address, outcome, url) if outcome else None
