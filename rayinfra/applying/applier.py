"""One apply, from the lock to the tidying up."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rayinfra.applying import inventory
from rayinfra.applying.events import EventKind
from rayinfra.applying.execution import Execution, has_work
from rayinfra.applying.lock import lock_name
from rayinfra.applying.results import ApplyError, ApplyResult
from rayinfra.applying.session import Session
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, LOCK, RECORD
from rayinfra.observing import Planner, ending_with
from rayinfra.planning.changes import REAPER, SHARED, Action, Change, work_of
from rayinfra.planning.plan import Approval, Plan, basis_of, refuse_unforced
from rayinfra.resources.clusters import Cluster

_VERBS = {
    Action.CREATE: ("create",),
    Action.UPDATE: ("update",),
    Action.REPLACE: ("delete", "create"),
    Action.DELETE: ("delete",),
}


def apply(session: Session, planner: Planner, approval: Approval | None) -> ApplyResult:
    """Plan, and carry that out. With an approval, the plan has to be the one that was approved."""

    def checked_plan() -> Plan:
        plan = planner.plan()
        if approval:
            approval.verify(plan)
        if not session.settings.force:
            refuse_unforced(plan)
        return plan

    # The first plan finds all that can be refused before anything is written, the lock included.
    plan = checked_plan()
    writes = plan.has_changes or basis_of(plan).untidy
    _authorize(session, plan)
    locks = not session.settings.unlocked
    if locks and (writes or session.backend.get(LOCK, lock_name(session.stack))):
        with session.writing():
            plan = checked_plan()
    session.emit(EventKind.PLANNED, "", "the plan is made", plan)
    changes = basis_of(plan).changes
    session.ending.update(ending_with(changes))
    manifests = any("/" in work_of(change).kind and has_work(change) for change in changes)
    try:
        result = Execution(session, plan).run()
    except ApplyError as error:
        # A server's refusal may quote what it refused.
        for cause in error.errors.values():
            cause.args = tuple(session.secrets.mask(a) if type(a) is str else a for a in cause.args)
        with contextlib.suppress(RayInfraError):  # the failure matters more
            inventory.tidy(session, manifests)
        raise
    inventory.tidy(session, manifests or basis_of(plan).untidy)
    return result


def _authorize(session: Session, plan: Plan) -> None:
    backend = session.backend
    needs = {need for change in plan.changes for need in _needs(change)}
    if plan.has_changes:
        backend.authorize(needs | {(verb, LOCK) for verb in ("create", "update", "delete")})
    if backend.reaper and any(work_of(change).kind == REAPER for change in plan.changes):
        backend.reaper.authorize()


def _needs(change: Change) -> Iterator[tuple[str, str]]:
    work = work_of(change)
    if work.kind == SHARED:
        yield "update", CLUSTER
        if change.action is Action.CREATE:
            yield "create", CLUSTER
    elif work.kind != REAPER:
        yield from ((verb, work.kind) for verb in _VERBS[change.action])
    if work.kind == JOB:
        yield "update", RECORD
        if work.code and change.action is not Action.UPDATE:
            yield "create", BUNDLE
        if isinstance(getattr(work.resource, "cluster", None), Cluster):
            yield "update", CLUSTER
