"""The steps of clusters and manifests."""

from __future__ import annotations

import time
from collections.abc import Sequence

from rayinfra.applying import guard, inventory, waits
from rayinfra.applying.events import EventKind
from rayinfra.applying.holds import Ticket
from rayinfra.applying.results import ResourceResult, StepFailed
from rayinfra.applying.session import DELETION_SECONDS, Session
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import CLUSTER, JOB, STAMP, JobState, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning import body_trees
from rayinfra.planning.changes import Action, Change, Work, work_of
from rayinfra.planning.diff import Diff, compare, shrinks
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.planning.owned import clusters_of

_RESTOP_SECONDS = 5


def changed_meanwhile(what: str) -> StepFailed:
    return StepFailed(f"{what} after the plan was made. Plan again.")


def cluster_result(address: str, cluster: Live) -> ResourceResult:
    status = cluster.cluster
    return ResourceResult(
        address,
        JobState.SUCCEEDED,
        cluster.name,
        cluster_name=cluster.name,
        dashboard_url=status.dashboard_url or None,
    )


def admit_reaper(session: Session, work: Work) -> None:
    if work.swept and work.rendered and session.backend.reaper:
        session.backend.reaper.admit(work.rendered.name, work.rendered.body)


def build(session: Session, change: Change) -> None:
    work, address = work_of(change), change.address
    assert work.rendered
    live, ticket = work.live, None
    if work.kind == CLUSTER and work.swept:
        admit_reaper(session, work)
        # It must not expire while it starts, or while its jobs wait for others.
        ticket = Ticket(
            change.name, "jobs of its apply" if session.unsubmitted[address] else "its start"
        )
    if change.action in (Action.CREATE, Action.REPLACE):
        live = _create(session, change, ticket)
    else:
        if change.action is Action.UPDATE:
            live = update(session, change)
        if ticket and (session.unsubmitted[address] or work.wait):
            session.holds.take(ticket)
        else:
            ticket = None
    assert live
    if work.kind != CLUSTER:
        return
    resized = work.after is not None and (
        work.after != work.before or change.action is not Action.UPDATE
    )
    if (resized or work.wait) and not session.settings.no_wait:
        live = waits.until_ready(session, address, live, bool(work.after and work.after.suspended))
    session.results[address] = cluster_result(address, live)
    if ticket and session.unsubmitted[address]:
        session.tickets[address] = ticket
    elif ticket:
        session.holds.drop(ticket)


def _create(session: Session, change: Change, ticket: Ticket | None) -> Live:
    work, backend = work_of(change), session.backend
    assert work.rendered and work.stamp
    marks = {STAMP: work.stamp.encode()}
    while True:
        with session.writing():
            if work.kind != CLUSTER:
                inventory.note_kind(session, work.kind)
            held = session.holds.marks(Claims(), ticket) if ticket else {}
            try:
                live: Live | None = backend.create(work.rendered, {**marks, **held})
            except Conflict:
                live = backend.get(work.kind, change.name)
        if live and live.deleting:
            waits.until_gone(session, change.address, live)
        elif live and live.marks.get(STAMP) != marks[STAMP]:
            raise changed_meanwhile("someone else created it")
        elif live:  # made just now, or by a request whose response was lost
            if ticket:
                session.holds.keep(ticket)
            return live


def reread(session: Session, planned: Live) -> Live:
    live = session.backend.get(planned.kind, planned.name)
    if live is None or live.uid != planned.uid or live.deleting:
        raise changed_meanwhile("it was deleted")
    return live


def _planned_diff(session: Session, work: Work) -> tuple[Live, Diff]:
    """The object as it is now, and what is still to do, which has to be what the plan showed."""
    assert work.live and work.rendered and work.resource and work.stamp
    live = reread(session, work.live)
    if live.marks.get(STAMP) not in (work.live.marks.get(STAMP), work.stamp.encode()):
        raise changed_meanwhile("another apply changed it")
    if not work.diff.edits:
        return live, Diff()
    diff = compare(session.backend.dialect, work.rendered, live, Ignored(work.resource))
    if any(work.diff.edits.get(root) != edit for root, edit in diff.edits.items()):
        raise changed_meanwhile("it was edited")
    return live, diff


def update(session: Session, change: Change) -> Live:
    work, backend = work_of(change), session.backend
    removed = (
        [g for g in work.before.workers if g not in work.after.workers]
        if work.before and work.after
        else []
    )
    if removed:
        _empty_groups(session, change, removed)

    def attempt() -> Live:
        assert work.rendered and work.stamp
        live, diff = _planned_diff(session, work)
        marks = {STAMP: work.stamp.encode()}
        if not diff.edits:
            return backend.annotate(live, marks)
        if diff.shape and shrinks(live.cluster.shape, diff.shape):
            guard.require_idle(session, change.address, live)
        desired = backend.dialect.comparable(live.kind, work.rendered.body)
        return backend.update(live, body_trees.carried(live.body, desired, diff.edits), marks)

    with session.writing():
        if "/" in work.kind:
            inventory.note_kind(session, work.kind)
        return retry_conflicts(attempt)


def _empty_groups(session: Session, change: Change, groups: Sequence[str]) -> None:
    """KubeRay forgets the pods of a group that leaves the spec, so they are ended first."""
    work, backend = work_of(change), session.backend

    def stop() -> Live:
        live, diff = _planned_diff(session, work)
        if diff.shape and shrinks(live.cluster.shape, diff.shape):
            guard.require_idle(session, change.address, live)
        backend.stop_workers(live, groups)
        return live

    session.emit(EventKind.PROGRESS, change.address, f"ending the workers of {', '.join(groups)}")
    wait = session.wait(change.address, "its removed workers to end", DELETION_SECONDS)
    stopped_at = None
    while True:
        if stopped_at is None or time.monotonic() - stopped_at > _RESTOP_SECONDS:
            with session.writing():
                cluster, stopped_at = retry_conflicts(stop), time.monotonic()
        session.tracker.pause()
        if not backend.count_workers(cluster, groups):
            return
        wait.check()


def delete(session: Session, address: str, planned: Live) -> None:
    """Delete that very object, if it is still this stack's and, for a cluster, idle."""

    def attempt() -> None:
        live = session.backend.get(planned.kind, planned.name)
        if live is None or live.uid != planned.uid or live.deleting:
            return
        if live.stamp is None or live.stamp.stack != session.stack:
            raise changed_meanwhile("it was given up")
        # The plan has judged the protection that it saw: a protected job's failed run does go.
        if live.stamp.prevent_destroy and not stamp_of(planned).prevent_destroy:
            raise changed_meanwhile("it was protected")
        if live.kind == CLUSTER:
            guard.require_idle(session, address, live)
        elif live.kind != JOB and "spec" in live.body:
            for cluster in clusters_of(live, session.backend.list(CLUSTER)):
                guard.require_idle(session, address, cluster)
        try:
            session.backend.delete(live)
        except Gone:
            return

    with session.writing():
        retry_conflicts(attempt)


def tear_down(session: Session, change: Change) -> None:
    live = work_of(change).live
    assert live
    delete(session, change.address, live)
    see_gone(session, change.address, live)


def see_gone(session: Session, address: str, deleted: Live) -> None:
    """Most objects go at once, which one read shows sooner than a wait would."""
    live = None if session.settings.no_wait else session.backend.get(deleted.kind, deleted.name)
    if live and live.uid == deleted.uid:
        waits.until_gone(session, address, live)
