"""Waiting for a run that has been handed over, through all of its attempts; and cancelling it."""

import contextlib
import itertools

from rayinfra.applying.results import ResourceResult, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.job import waiting
from rayinfra.kinds.job.changes import RunChange
from rayinfra.kinds.job.handing_over import delegating
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.errors import Conflict, Forbidden, Gone
from rayinfra.lifecycle.live import JOB, JobState
from rayinfra.lifecycle.records import Outcome, run_of
from rayinfra.lifecycle.waiting import outcome_of, withdraw
from rayinfra.protocols import Obstacle

# After these many pauses, and then ever more seldom, apply does what the reaper seems not to.
_FIRST_NUDGE, _MOST_BETWEEN_NUDGES = 8, 120


def follow(step: Step, change: RunChange) -> tuple[ResourceResult, Outcome]:
    """Its last outcome; with `no_wait`, how it stands now."""
    backend, wait = step.backend, step.wait("it to start", None)
    followed: Outcome | None = None
    url, nudge_at = "", _FIRST_NUDGE
    for pauses in itertools.count():
        record = waiting.record_of(step)
        if record is None or run_of(record).key != change.run.key:
            raise changed_meanwhile("another apply changed or removed it")
        outcome = outcome_of(record)
        seen = followed if followed and followed.name == outcome.name else None
        job = None if seen or outcome.state is JobState.WAITING else backend.get(JOB, outcome.name)
        if job and not outcome.state.finished and step.settings.no_wait:
            outcome, url = Outcome.of_job(job), job.job.dashboard_url
        elif job and not outcome.state.finished:
            job, followed = waiting.follow(step, job, swept=True)
            url = job.job.dashboard_url if job else ""
            wait = step.wait("it to start", None)
            continue
        if outcome.state is JobState.NOT_STARTED and not seen:
            raise changed_meanwhile("another apply took it over")
        ended = outcome.state.finished or outcome.state in (JobState.SKIPPED, JobState.NOT_STARTED)
        outcome = seen if seen and ended else outcome
        step.report(result := waiting.job_result(step.address, outcome, url))
        if ended or step.settings.no_wait:
            break
        troubles = [outcome.message] if outcome.message else []
        if pauses >= nudge_at:
            nudge_at += min(nudge_at, _MOST_BETWEEN_NUDGES)
            troubles += _nudge(step)
        wait.check(map(Obstacle, troubles))
        step.tracker.pause()
    return result, outcome


def _nudge(step: Step) -> list[str]:
    backend = delegating(step.backend)
    with step.holds.turn("advance"):
        with contextlib.suppress(Forbidden):  # then it is for an apply with more rights
            backend.grant_templates()
        return [str(each) for each in advance(backend, stack=step.stack) if each.failed]


def cancel(step: Step) -> None:
    """See that nothing more of it starts. A job that exists by then is the caller's to stop."""
    wait = step.wait("its start to end", None)
    while record := waiting.record_of(step):
        with contextlib.suppress(Conflict, Gone):
            if withdraw(step.backend, record, "it was cancelled before it started"):
                return
        wait.check()
        step.tracker.pause()
