"""Withdrawing the waiting runs that a plan overtakes, before it writes anything else."""

from collections.abc import Callable

from rayinfra.applying.step import Step
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import JobState, Live
from rayinfra.lifecycle.store import Store
from rayinfra.lifecycle.waiting import Waiting, outcome_of, withdraw
from rayinfra.planning.plan import Plan, basis_of

_REASON = "a later apply or destroy overtook it"


def overtake(step: Step, plan: Plan, make_plan: Callable[[], Plan]) -> Plan:
    """A plan that overtakes nothing. It is made anew, as a run may have started meanwhile."""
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
        return withdraw(store, record, _REASON, JobState.SKIPPED)
    except (Conflict, Gone):
        current = store.get(record.kind, record.name)
        return current is None or outcome_of(current).state is JobState.SKIPPED
