"""Carrying out the steps of a plan, and saying what became of each."""

from __future__ import annotations

import time

from attrs import evolve

from rayinfra.applying import jobs, objects, sharing, submitting, waits
from rayinfra.applying.events import EventKind
from rayinfra.applying.results import (
    ApplyError,
    ApplyResult,
    Detached,
    Interrupted,
    JobFailedError,
    ResourceResult,
    StepFailed,
)
from rayinfra.applying.scheduler import Ending, Scheduler
from rayinfra.applying.session import START_SECONDS, Session
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import CLUSTER, JOB, JobState
from rayinfra.planning import steps
from rayinfra.planning.changes import REAPER, SHARED, Action, Change, work_of
from rayinfra.planning.plan import Plan, basis_of
from rayinfra.planning.steps import Step
from rayinfra.resources.base import Resource
from rayinfra.resources.jobs import Job
from rayinfra.resources.units import seconds

# What each step says when it starts, and when it is done.
_WORDS = {
    Action.CREATE: ("creating", "created"),
    Action.REPLACE: ("creating", "replaced"),
    Action.UPDATE: ("updating", "updated"),
    Action.DELETE: ("deleting", "deleted"),
    Action.REUSE: ("claiming", "claimed"),
    Action.RELEASE: ("releasing", "released"),
    Action.NO_OP: ("waiting", "ready"),
}
_SUBMITS = (Action.CREATE, Action.REPLACE)
# Jobs that run already count against the parallelism first. Deletions free capacity.
_RUNNING, _TEARDOWN, _BUILD = range(3)


def has_work(change: Change) -> bool:
    work = work_of(change)
    unrecorded = work.kind == JOB and jobs.is_unrecorded(change)
    return change.action is not Action.NO_OP or work.wait or unrecorded


class Execution:
    def __init__(self, session: Session, plan: Plan) -> None:
        self._session, self._changes = session, basis_of(plan).changes
        self._order = steps.order(self._changes, basis_of(plan).needs)
        self._errors: dict[str, Exception] = {}
        self._has_several_steps = sum(map(has_work, self._changes)) > 1
        for change in self._changes:
            self._prepare(change)

    def run(self) -> ApplyResult:
        session = self._session
        scheduler = Scheduler(
            self._order, self._perform, self._priority, session.settings.parallelism
        )
        try:
            scheduler.run()
        except KeyboardInterrupt:
            session.interrupted.set()
            message = (
                "starting nothing more; jobs keep running. Press Ctrl-C again to leave at once."
            )
            session.emit(EventKind.INTERRUPTED, "", message)
        result = self._result(scheduler.finish())
        if session.interrupted.is_set():
            raise session.listener_error or Interrupted(result)
        if self._errors:
            raise self._error(result)
        return result

    def _prepare(self, change: Change) -> None:
        session, work = self._session, work_of(change)
        job = work.resource
        if work.kind == SHARED and work.resource:
            session.stored_needs[change.address] = work.needed
        if work.kind in (CLUSTER, SHARED) and work.live and work.resource:
            session.results[change.address] = objects.cluster_result(change.address, work.live)
        if not isinstance(job, Job):
            return
        waits_long = change.action in _SUBMITS and not session.settings.no_wait
        if waits_long and work.code and work.submission and self._has_several_steps:
            # Its files may well be edited before its turn comes.
            name = work.submission.bundle
            session.zips[name] = session.zips.get(name) or work.code.zip()
        if change.action not in _SUBMITS:
            if standing := jobs.standing_result(change):
                session.results[change.address] = standing
        elif isinstance(job.cluster, Resource):
            address, limit = job.cluster.address, seconds(job.start_timeout) or START_SECONDS
            session.unsubmitted[address] += 1
            session.start_limits[address] = max(limit, session.start_limits.get(address, 0))

    def _priority(self, step: Step) -> int | None:
        change = self._changes[step.position]
        work = work_of(change)
        if step.tears_down:
            return _TEARDOWN
        if work.kind == SHARED and not work.direct:
            return None
        if work.kind == JOB and work.wait:
            return _RUNNING
        held = work.kind == CLUSTER and work.swept and self._session.unsubmitted[change.address]
        return _BUILD if held or has_work(change) else None

    def _perform(self, step: Step) -> Ending:
        session, change = self._session, self._changes[step.position]
        if session.interrupted.is_set():
            return Ending.NOT_STARTED
        action = (
            Action.DELETE if step.tears_down and change.action is Action.REPLACE else change.action
        )
        starting, done = _WORDS[action]
        work, began = work_of(change), time.monotonic()
        runs = work.kind == JOB and not step.tears_down and (action in _SUBMITS or work.wait)
        quiet = action is Action.NO_OP and (work.kind == REAPER or not work.wait)
        try:
            if not quiet:
                session.emit(
                    EventKind.STARTED,
                    change.address,
                    "submitting" if runs and action in _SUBMITS else starting,
                )
            self._dispatch(step, change)
            state = session.results[change.address].state if runs else JobState.SUCCEEDED
            if not state.finished:
                session.emit(EventKind.DONE, change.address, f"left {state}")
                return Ending.UNFINISHED
            if not quiet:
                took = format_duration(time.monotonic() - began)
                session.emit(
                    EventKind.DONE, change.address, f"{state if runs else done} after {took}"
                )
        except Detached:
            return Ending.UNFINISHED
        except Exception as error:  # the other branches go on, whatever this was
            self._errors[change.address] = error
            session.emit(EventKind.FAILED, change.address, _explain(error).partition("\n")[0])
            return Ending.FAILED
        return Ending.DONE

    def _dispatch(self, step: Step, change: Change) -> None:
        session, work = self._session, work_of(change)
        if work.kind == REAPER:
            assert session.backend.reaper
            if change.action is not Action.NO_OP:
                session.backend.reaper.install()
            waits.until_reaper_ready(session, change.address, session.backend.reaper)
        elif work.kind == SHARED and step.tears_down:
            with session.writing():
                sharing.release(session.backend, session.stack, change.address, change.name)
        elif work.kind == SHARED:
            sharing.build(session, change)
        elif work.kind == JOB and step.tears_down:
            submitting.remove(session, change.address, work, forget=change.action is Action.DELETE)
        elif work.kind == JOB:
            if jobs.is_unrecorded(change):
                jobs.record_unrecorded(session, change)
            jobs.build(session, change)
        elif step.tears_down:
            objects.tear_down(session, change)
        else:
            objects.build(session, change)

    def _result(self, endings: dict[Step, Ending]) -> ApplyResult:
        session, results = self._session, {}
        # An address's build comes last, so it has the last word, unless its teardown failed.
        for step in sorted(endings, key=lambda step: (not step.tears_down, step.position)):
            change, ending = self._changes[step.position], endings[step]
            address, error = change.address, self._errors.get(change.address)
            known = session.results.get(address)
            result = known or ResourceResult(address, JobState.SUCCEEDED, change.name)
            if error:
                job = error.job if isinstance(error, StepFailed) else None
                result = job or evolve(result, state=JobState.FAILED, message=_explain(error))
            elif ending is Ending.UNFINISHED and not (known and work_of(change).kind == JOB):
                result = evolve(result, state=JobState.PENDING)
            elif (
                ending in (Ending.SKIPPED, Ending.NOT_STARTED) and change.action is not Action.NO_OP
            ):
                skipped = ending is Ending.SKIPPED
                result = evolve(result, state=JobState.SKIPPED if skipped else JobState.NOT_STARTED)
            results[address] = evolve(result, message=session.secrets.mask(result.message))
        for address, result in results.items():
            if result.state is JobState.SKIPPED:
                session.emit(EventKind.SKIPPED, address, "skipped: a step that it waits for failed")
            elif result.state is JobState.NOT_STARTED:
                session.emit(EventKind.NOT_STARTED, address, "not started: the next apply does it")
        return ApplyResult(results)

    def _error(self, result: ApplyResult) -> ApplyError:
        messages = [f"{address}: {_explain(error)}" for address, error in self._errors.items()]
        jobs_only = all(isinstance(e, StepFailed) and e.job for e in self._errors.values())
        kind = JobFailedError if jobs_only else ApplyError
        return kind(self._session.secrets.mask("\n".join(messages)), result, self._errors)


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, RayInfraError) else f"unexpected {error!r}"
