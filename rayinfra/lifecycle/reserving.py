"""The clusters of waiting runs. A named one is held for them, and a shared one is made again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from rayinfra.lifecycle.claims import HOLD_SECONDS, Claim, Claims, Hold
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import CLAIMS, CLUSTER, Live
from rayinfra.lifecycle.stamps import digest
from rayinfra.lifecycle.store import Launcher, Store, gone_is_conflict, write_if_there
from rayinfra.lifecycle.templates import Pool
from rayinfra.lifecycle.waiting import Waiting

# A hold, because every release that sweeps knows those. It outlasts an outage of the reaper.
_RESERVED_SECONDS = 86400
_RESERVATION = "waiting-"


def reserve(store: Store, stack: str, name: str) -> None:
    """Hold a cluster for a stack's waiting runs, whose records have to be written first."""

    def take(cluster: Live) -> None:
        if cluster.stamp and not cluster.deleting:
            now = store.now()
            hold = Hold(stack, "a job that has been handed over", now + _RESERVED_SECONDS)
            store.annotate(cluster, Claims.of(cluster).held(_token(stack), hold, now).marks())

    write_if_there(store, CLUSTER, name, take)


def keep_reservations(store: Launcher, cluster: Live, stacks: Collection[str]) -> None:
    """Have the cluster held for these stacks and no others. Both arguments may be out of date."""
    now, holds = store.now(), Claims.of(cluster).holds
    for stack in stacks:
        hold = holds.get(_token(stack))
        if hold is None or hold.until < now + _RESERVED_SECONDS / 2:
            reserve(store, stack, cluster.name)
    for token, hold in holds.items():
        if token.startswith(_RESERVATION) and hold.stack not in stacks:
            # Read after the cluster, so a newer run is in this list or has changed that version.
            runs = map(Waiting.of, store.waiting(hold.stack))
            if not any(waiting and waiting.cluster == cluster.name for waiting in runs):
                cluster = store.annotate(cluster, Claims.of(cluster).let_go(token, now).marks())


def release(store: Store, stack: str, cluster: Live) -> None:
    """For a stack that will have no more waiting runs."""
    if _token(stack) in cluster.marks.get(CLAIMS, ""):
        let_go(store, cluster.name, _token(stack))


def _token(stack: str) -> str:
    return _RESERVATION + digest(stack, 12)


class Slot(NamedTuple):
    stored: Mapping[str, Any]
    live: Live | None

    @property
    def takes_jobs(self) -> bool:
        """A job's deadlines must not start while its cluster is in a queue."""
        if self.live is None or self.live.deleting:
            return self.live is None
        return self.live.cluster.asleep or not self.live.cluster.shape.suspended


def least_busy(store: Store, pool: Pool, load: Counter[str]) -> Slot:
    """An idle cluster; else a new one; else the one with the least work."""
    slots = [Slot(stored, store.get(CLUSTER, stored["name"])) for stored in pool.slots]
    usable = [slot for slot in slots if slot.live is None or slot.live.shared]
    if not usable:
        raise RayInfraError(f"cluster {slots[0].stored['name']} is no longer a shared one")

    def rank(slot: Slot) -> tuple[bool, float]:
        return not slot.takes_jobs, load[slot.live.name] if slot.live else 0.5

    return min(usable, key=rank)


def load_of(jobs: Iterable[Live]) -> Counter[str]:
    return Counter(job.job.cluster for job in jobs if not job.job.state.finished)


def claim(store: Launcher, pool: Pool, slot: Slot, token: str, purpose: str) -> Live:
    """Claim and hold the cluster as it was read, or create it. `Conflict` if that has changed."""
    now, name = store.now(), slot.stored["name"]
    wanted = Claim(**{**pool.claim, "at": now})
    claims = (Claims.of(slot.live) if slot.live else Claims()).claimed(wanted)
    marks = claims.held(token, Hold(wanted.stack, purpose, now + HOLD_SECONDS), now).marks()
    if slot.live is None:
        marks = {**slot.stored["marks"], **marks}
        return store.create_from(CLUSTER, name, slot.stored["template"], marks)
    with gone_is_conflict():
        return store.annotate(slot.live, marks)


def let_go(store: Store, name: str, token: str) -> None:
    def end(cluster: Live) -> None:
        if token in (claims := Claims.of(cluster)).holds:
            store.annotate(cluster, claims.let_go(token, store.now()).marks())

    write_if_there(store, CLUSTER, name, end)


def keep_in_queue(store: Launcher, pool: Pool, slot: Slot, token: str, purpose: str) -> None:
    """Keep a shared cluster that waits in a queue from expiring there."""
    assert slot.live
    if not Claims.of(slot.live).fresh(store.now() + HOLD_SECONDS / 2):
        claim(store, pool, slot, token, purpose)
