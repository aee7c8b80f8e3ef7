"""Carrying out the steps of a plan, and saying what became of each."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Generic

from attrs import evolve, frozen

from rayinfra.applying.events import EventKind
from rayinfra.applying.results import (
    ApplyError,
    ApplyResult,
    Detached,
    Interrupted,
    JobFailedError,
    Overtaken,
    ResourceResult,
    StepFailed,
)
from rayinfra.applying.step import Step
from rayinfra.applying.worker_pool import Ending, WorkerPool
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import JobState
from rayinfra.planning.changes import CREATES, Action
from rayinfra.planning.order import Phase, order
from rayinfra.planning.plan import Plan, basis_of
from rayinfra.planning.walk import C, D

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
# Jobs that run already count against the parallelism first. Deletions free capacity.
_RUNNING, _TEARDOWN, _BUILD = range(3)


@frozen
class Steps(Generic[C, D]):
    """How a kind's changes are carried out."""

    handles: tuple[type[C | D], ...]
    build: Callable[[Step, C], None]
    tear_down: Callable[[Step, C | D], None]
    # What is known of a resource whether or not a step runs.
    standing: Callable[[C | D], ResourceResult | None] = lambda _: None
    # Before the first step of an apply that has several.
    prepare: Callable[[Step, C | D], None] = lambda _, __: None
    # Before anything is written: refuse what only the target can tell will not work.
    check: Callable[[Step, C | D], None] = lambda _, __: None


Kinds = Sequence[Steps[Any, Any]]


class StepRunner:
    def __init__(self, step: Step, kinds: Kinds, plan: Plan) -> None:
        changes = self._changes = basis_of(plan).changes
        self._steps = {handled: steps for steps in kinds for handled in steps.handles}
        self._order, self._events = order(changes, basis_of(plan).needs), step.events
        self._errors: dict[str, Exception] = {}
        self._results: dict[str, ResourceResult] = {}
        self._users: dict[str, dict[str, float]] = defaultdict(dict)
        ending = frozenset(run for change in changes for run in change.ends)
        self._step = evolve(step, report=self._report, ending=ending)
        several = sum(change.action is not Action.NO_OP or change.wait for change in changes) > 1
        for change in changes:
            for address, patience in change.uses.items():
                self._users[address][change.address] = patience
            if standing := self._steps[type(change)].standing(change):
                self._report(standing)
            if several:
                self._steps[type(change)].prepare(self._step, change)

    def _report(self, result: ResourceResult) -> None:
        self._results[result.address] = result

    def run(self) -> ApplyResult:
        events, parallelism = self._events, self._step.settings.parallelism
        pool = WorkerPool(self._order, self._perform, self._priority, parallelism)
        try:
            pool.run()
        except KeyboardInterrupt:
            events.interrupted.set()
            message = (
                "starting nothing more; jobs keep running. Press Ctrl-C again to leave at once."
            )
            events.emit(EventKind.INTERRUPTED, "", message)
        result = self._result(pool.finish())
        if events.interrupted.is_set():
            raise events.listener_error or Interrupted(result)
        if self._errors:
            raise self._error(result)
        return result

    def _priority(self, phase: Phase) -> int | None:
        change = self._changes[phase.position]
        if phase.tears_down:
            return _TEARDOWN
        if change.is_run and change.wait:
            return _RUNNING
        return _BUILD if change.builds(change.address in self._users) else None

    def _perform(self, phase: Phase) -> Ending:
        events, change = self._events, self._changes[phase.position]
        if events.interrupted.is_set():
            return Ending.NOT_STARTED
        clears_the_way = phase.tears_down and change.action is Action.REPLACE
        action = Action.DELETE if clears_the_way else change.action
        starting, done = _WORDS[action]
        kind, began = self._steps[type(change)], time.monotonic()
        runs = change.is_run and not phase.tears_down and (action in CREATES or change.wait)
        quiet = action is Action.NO_OP and (change.sweeps or not change.wait)
        if runs and self._step.settings.detach:
            runs, quiet = False, True
        step = evolve(self._step, address=change.address, users=self._users.get(change.address, {}))
        try:
            if action is not Action.NO_OP:
                with step.writing():
                    pass  # it may have been overtaken, and not all that a step does takes the lock
            if not quiet:
                said = "submitting" if runs and action in CREATES else starting
                events.emit(EventKind.STARTED, change.address, said)
            (kind.tear_down if phase.tears_down else kind.build)(step, change)
            state = self._results[change.address].state if runs else JobState.SUCCEEDED
            if not state.finished:
                events.emit(EventKind.DONE, change.address, f"left {state}")
                return Ending.UNFINISHED
            if not quiet:
                took = format_duration(time.monotonic() - began)
                said = f"{state if runs else done} after {took}"
                if change.action is Action.DELETE and change.address in self._results:
                    said = self._results[change.address].message or said
                events.emit(EventKind.DONE, change.address, said)
        except Detached:
            return Ending.UNFINISHED
        except Exception as error:  # the other branches go on, whatever this was
            self._errors[change.address] = error
            events.emit(EventKind.FAILED, change.address, _explain(error).partition("\n")[0])
            return Ending.FAILED
        return Ending.DONE

    def _result(self, endings: dict[Phase, Ending]) -> ApplyResult:
        events, results = self._events, {}
        # An address's build comes last, so it has the last word, unless its teardown failed.
        for phase in sorted(endings, key=lambda phase: (not phase.tears_down, phase.position)):
            change, ending = self._changes[phase.position], endings[phase]
            address, error = change.address, self._errors.get(change.address)
            known, changes = self._results.get(address), change.action is not Action.NO_OP
            result = known or ResourceResult(address, JobState.SUCCEEDED, change.name)
            if error:
                job = error.job if isinstance(error, StepFailed) else None
                state = JobState.SKIPPED if isinstance(error, Overtaken) else JobState.FAILED
                result = job or evolve(result, state=state, message=_explain(error))
            elif ending is Ending.UNFINISHED and not (known and change.is_run):
                result = evolve(result, state=JobState.PENDING)
            elif changes and ending in (Ending.SKIPPED, Ending.NOT_STARTED):
                skipped = ending is Ending.SKIPPED
                result = evolve(result, state=JobState.SKIPPED if skipped else JobState.NOT_STARTED)
            elif ending is Ending.SKIPPED and result.state is JobState.WAITING:
                result = evolve(result, state=JobState.SKIPPED)
            elif known is None and change.action is Action.DELETE:
                result = evolve(result, message="it was removed")
            elif known is None and self._is_left_to_users(phase):
                left = JobState.WAITING if self._step.settings.detach else JobState.NOT_STARTED
                result = evolve(result, state=left)
            results[address] = evolve(result, message=events.mask(result.message))
        for address, result in results.items():
            if result.state is JobState.SKIPPED and address not in self._errors:
                events.emit(EventKind.SKIPPED, address, "skipped: a step that it waits for failed")
            elif result.state is JobState.NOT_STARTED:
                events.emit(EventKind.NOT_STARTED, address, "not started: the next apply does it")
        return ApplyResult(results)

    def _is_left_to_users(self, phase: Phase) -> bool:
        """It has no step of its own: whatever first uses it makes it."""
        change = self._changes[phase.position]
        return change.action in CREATES and self._priority(phase) is None

    def _error(self, result: ApplyResult) -> ApplyError:
        messages = [f"{address}: {_explain(error)}" for address, error in self._errors.items()]
        jobs_only = all(isinstance(e, StepFailed) and e.job for e in self._errors.values())
        kind = JobFailedError if jobs_only else ApplyError
        return kind(self._events.mask("\n".join(messages)), result, self._errors)


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, RayInfraError) else f"unexpected {error!r}"
