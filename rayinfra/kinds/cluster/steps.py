"""Writing a cluster, and waiting until it is ready."""

import time
from collections.abc import Sequence

from rayinfra.applying.events import EventKind
from rayinfra.applying.holds import Ticket
from rayinfra.applying.results import ResourceResult, StepFailed
from rayinfra.applying.step import DELETION_SECONDS, Step
from rayinfra.kinds.cluster.planning import ClusterChange
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.lifecycle.abilities import awake
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.live import JobState, Live
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning.changes import CREATES, REMOVES, START_SECONDS, Action, Planned

_RESTOP_SECONDS = 5


def cluster_result(address: str, cluster: Live) -> ResourceResult:
    status = cluster.cluster
    return ResourceResult(
        address,
        JobState.SUCCEEDED,
        cluster.name,
        cluster_name=cluster.name,
        dashboard_url=status.dashboard_url or None,
    )


def standing(change: Planned) -> ResourceResult | None:
    live = None if change.action in REMOVES else change.live
    return cluster_result(change.address, live) if live else None


def build(step: Step, change: ClusterChange) -> None:
    live, before, after, ticket = change.live, change.before, change.after, None
    if change.swept:
        if step.backend.reaper:
            step.backend.reaper.admit(change.name, change.rendered.body)
        # It must not expire while it starts, or while its jobs wait for others.
        ticket = Ticket(change.name, "jobs of its apply" if step.users else "its start")
    if live is None or change.action in CREATES:
        live = named_object.create(
            step, change, lambda: step.holds.marks(Claims(), ticket) if ticket else {}
        )
        ticket = ticket and step.holds.keep(ticket)
    else:
        if change.action is Action.UPDATE:
            if before and after and (gone := [g for g in before.workers if g not in after.workers]):
                _empty_groups(step, change, live, gone)
            live = named_object.update(step, change, live)
        if ticket and (step.users or change.wait):
            step.holds.take(ticket)
        else:
            ticket = None
    resized = after is not None and (after != before or change.action is not Action.UPDATE)
    if (resized or change.wait) and not step.settings.no_wait:
        live = until_ready(step, live, bool(after and after.suspended))
    step.report(cluster_result(step.address, live))
    if ticket:
        step.holds.reserve(step.address, ticket, step.users)


def _empty_groups(step: Step, change: ClusterChange, planned: Live, groups: Sequence[str]) -> None:
    """KubeRay forgets the pods of a group that leaves the spec, so they are ended first."""
    backend = step.backend

    def stop() -> Live:
        live, _ = named_object.still_to_do(step, change, planned)
        backend.stop_workers(live, groups)
        return live

    step.emit(EventKind.PROGRESS, f"ending the workers of {', '.join(groups)}")
    wait = step.wait("its removed workers to end", DELETION_SECONDS)
    stopped_at = None
    while True:
        if stopped_at is None or time.monotonic() - stopped_at > _RESTOP_SECONDS:
            with step.writing():
                cluster, stopped_at = retry_conflicts(stop), time.monotonic()
        step.tracker.pause()
        if not backend.count_workers(cluster, groups):
            return
        wait.check()


def until_ready(step: Step, cluster: Live, suspended: bool = False) -> Live:
    limit = max(step.users.values(), default=START_SECONDS)
    wait = step.wait("it to be suspended" if suspended else "it to be ready", limit)
    for current in step.tracker.follow(cluster):
        status = current.cluster
        if current.deleting:
            break
        if status.ready and status.shape.suspended == suspended:
            return current
        if status.shape.suspended and not suspended:
            awake(step.backend, current)
            wait.restart()
        wait.check(step.backend.obstacles(current))
    raise StepFailed(f"cluster {cluster.name} was deleted before it was ready. Apply again.")
