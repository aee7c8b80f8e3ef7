"""Acquiring and releasing shared clusters."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rayinfra.applying import admission
from rayinfra.applying.events import EventKind
from rayinfra.applying.holds import Ticket
from rayinfra.applying.results import StepFailed
from rayinfra.applying.step import Step
from rayinfra.kinds.cluster.steps import cluster_result, until_ready
from rayinfra.kinds.shared_cluster.identity import shared_name
from rayinfra.kinds.shared_cluster.planning import (
    Acquisition,
    SharedChange,
    Slot,
    claim_for,
    no_slot,
    shared_stamp,
    slots,
    stale_claims,
)
from rayinfra.lifecycle.activity import activity, known_activity
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import CLUSTER, JOB, STAMP, Live
from rayinfra.lifecycle.store import Store, gone_is_conflict, retry_conflicts, write_if_there
from rayinfra.resources.clusters import SharedCluster


def usable_slots(step: Step, shared: SharedCluster) -> list[Slot]:
    backend = step.backend
    usable, notes = slots(shared, step.stack, backend.dialect, partial(backend.get, CLUSTER))
    if not usable:
        raise StepFailed(f"{shared.address}: {no_slot(notes)}")
    return usable


def acquire(
    step: Step,
    shared: SharedCluster,
    needs: tuple[str, ...],
    purpose: str,
    *,
    for_job: bool = False,
    is_session: bool = False,
) -> tuple[Live, Ticket]:
    """Claim and hold one of the clusters, creating it if need be. It may not be ready yet."""
    backend, holds, step = step.backend, step.holds, step.at(shared.address)

    def attempt() -> tuple[Live, Ticket | None]:
        usable = usable_slots(step, shared)
        slot = _least_busy(step, usable) if for_job or is_session else _warmest(usable)
        rendered = slot.rendered
        if slot.live and slot.live.deleting:
            return slot.live, None
        if backend.reaper:
            backend.reaper.admit(rendered.name, rendered.body)
        ticket = Ticket(rendered.name, purpose, is_session)
        claim = claim_for(step.stack, shared, needs, backend.now())
        for other, held in stale_claims((each for each in usable if each is not slot), claim):
            with contextlib.suppress(Gone):
                holds.write(other, Claims.of(other).claimed(replace(claim, at=held.at)).marks())
        marks = holds.marks(Claims.of(slot.live) if slot.live else Claims(), ticket, claim)
        if slot.live is None:
            stamp = shared_stamp(shared, backend.dialect, rendered)
            cluster = admission.create(step, rendered, {STAMP: stamp.encode(), **marks})
            step.emit(EventKind.PROGRESS, f"created {cluster.name}")
            return cluster, holds.keep(ticket)
        marks = {**marks, **(slot.inferred.marks() if slot.inferred else {})}
        with gone_is_conflict():
            return holds.write(slot.live, marks), holds.keep(ticket)

    while True:
        with holds.turn(shared_name(shared, 0)):
            cluster, ticket = retry_conflicts(attempt)
        if ticket:
            step.report(cluster_result(shared.address, cluster))
            return cluster, ticket
        step.emit(EventKind.WAITING, f"{cluster.name} is being deleted")
        step.until_gone(cluster)


def _warmest(usable: Sequence[Slot]) -> Slot:
    return min(usable, key=lambda slot: (slot.warm is None, slot.live is not None))


def _least_busy(step: Step, usable: Sequence[Slot]) -> Slot:
    """An idle cluster; else a new one; else the one with the least work."""
    if len(usable) == 1:
        return usable[0]
    jobs, now = step.tracker.seen(JOB), step.backend.now()
    load: Counter[str] = Counter()
    for slot in usable:
        if slot.warm:
            # Ray lists every job that it ever ran, so it is asked only if the cluster seems idle.
            work = known_activity(slot.warm, jobs, now).work
            load[slot.warm.name] = len(work or activity(step.backend, slot.warm, jobs).work)
            if not load[slot.warm.name]:
                return slot
    return min(
        usable,
        key=lambda slot: (slot.live is not None, slot.warm is None, load[slot.rendered.name]),
    )


def build(step: Step, change: Acquisition) -> None:
    cluster, ticket = acquire(step, change.cluster, change.needed, "its start")
    if not step.settings.no_wait:
        cluster = until_ready(step, cluster)
    step.report(cluster_result(change.address, cluster))
    step.holds.drop(ticket)


def tear_down(step: Step, change: SharedChange) -> None:
    with step.writing():
        release(step.backend, step.stack, change.address, change.name)


def release(store: Store, stack: str, address: str, name: str) -> None:
    def drop_claim(cluster: Live) -> None:
        if (claims := Claims.of(cluster)).find(stack, address):
            store.annotate(cluster, claims.released(stack, address).marks())

    write_if_there(store, CLUSTER, name, drop_claim)
