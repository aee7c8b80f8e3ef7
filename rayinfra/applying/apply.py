"""One apply, from the lock to the tidying up."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from rayinfra.applying import bookkeeping
from rayinfra.applying.events import EventKind
from rayinfra.applying.results import ApplyError, ApplyResult
from rayinfra.applying.step import Step
from rayinfra.applying.step_runner import Kinds, StepRunner
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.errors import Conflict, Gone, RayInfraError
from rayinfra.lifecycle.live import LOCK, JobState, Live
from rayinfra.lifecycle.store import Store
from rayinfra.lifecycle.waiting import Waiting, outcome_of, withdraw
from rayinfra.planning.changes import Action
from rayinfra.planning.plan import Approval, Plan, basis_of, refuse_unforced
from rayinfra.planning.snapshot import is_inventoried
from rayinfra.protocols import Backend

_OVERTAKEN = "a later apply or destroy overtook it"


def apply(
    step: Step, kinds: Kinds, make_plan: Callable[[], Plan], approval: Approval | None
) -> ApplyResult:
    """Plan, and carry that out. With an approval, the plan has to be the one that was approved."""

    def checked_plan() -> Plan:
        plan = make_plan()
        if approval:
            approval.verify(plan)
        if not step.settings.force:
            refuse_unforced(plan)
        return plan

    # The first plan finds all that can be refused before anything is written, the lock included.
    plan = shown = checked_plan()
    writes = plan.has_changes or basis_of(plan).untidy
    _authorize(step.backend, plan)
    checks = {handled: steps.check for steps in kinds for handled in steps.handles}
    for change in basis_of(plan).changes:
        checks[type(change)](step, change)
    abilities.revive(step.backend)
    if not step.settings.unlocked and (writes or step.backend.list(LOCK, step.stack)):
        with step.writing():
            plan = checked_plan()
            shown, plan = plan, _overtake(step, plan, checked_plan)
            step.intent.declare(basis_of(plan))
    step.events.emit(EventKind.PLANNED, "", "the plan is made", shown)
    manifests = any(is_inventoried(kind) for _, kind in _needs(plan))
    try:
        result = StepRunner(step, kinds, plan).run()
    except ApplyError as error:
        # A server's refusal may quote what it refused.
        for cause in error.errors.values():
            cause.args = tuple(step.events.mask(a) if type(a) is str else a for a in cause.args)
        with contextlib.suppress(RayInfraError):  # the failure matters more
            bookkeeping.tidy(step, manifests)
        raise
    bookkeeping.tidy(step, manifests or basis_of(plan).untidy)
    return result


def _needs(plan: Plan) -> set[tuple[str, str]]:
    changes = (c for c in basis_of(plan).changes if c.action is not Action.NO_OP)
    return {need for change in changes for need in change.permissions()}


def _authorize(backend: Backend, plan: Plan) -> None:
    if plan.has_changes:
        backend.authorize(_needs(plan) | {(verb, LOCK) for verb in ("create", "update", "delete")})
    installs = any(c.sweeps and c.action is not Action.NO_OP for c in basis_of(plan).changes)
    if backend.reaper and installs:
        backend.reaper.authorize()


def _overtake(step: Step, plan: Plan, make_plan: Callable[[], Plan]) -> Plan:
    """Withdraw the waiting runs that it overtakes. It is made anew, as one may have started."""
    wait = step.wait("a run that is being started", None)
    while records := {r.name: r for change in basis_of(plan).changes for r in change.overtakes}:
        # The first to start comes first, so that a refusal finds the others untouched.
        in_turn = sorted(records.values(), key=_turn)
        if not all(_withdrawn(step.backend, record) for record in in_turn):
            wait.check()
            step.tracker.pause()
        plan = make_plan()
    return plan


def _turn(record: Live) -> list[float]:
    waiting = Waiting.of(record)
    return list(waiting.turn) if waiting else []


def _withdrawn(store: Store, record: Live) -> bool:
    try:
        return withdraw(store, record, _OVERTAKEN, JobState.SKIPPED)
    except (Conflict, Gone):
        current = store.get(record.kind, record.name)
        return current is None or outcome_of(current).state is JobState.SKIPPED
