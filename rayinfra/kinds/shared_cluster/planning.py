"""Planning claims on shared clusters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from attrs import frozen

from rayinfra.capacity.overlap import heaviest_moment
from rayinfra.capacity.usage import Use
from rayinfra.kinds.cluster.planning import CLUSTER_FIELDS, cluster_rules
from rayinfra.kinds.references import replaced_volume
from rayinfra.kinds.shared_cluster.identity import shared_name
from rayinfra.lifecycle.claims import Claim, Claims
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import PlanError, RayInfraError
from rayinfra.lifecycle.live import CLUSTER, STAMP, Live
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning import summaries
from rayinfra.planning.admitted import Admitted
from rayinfra.planning.changes import CREATES, Action, Planned, policies
from rayinfra.planning.context import Context
from rayinfra.planning.diff import (
    Diff,
    FieldChange,
    changed_fields,
    compare,
    declared_keys,
    flat_fields,
)
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.planning.write_checks import check_write
from rayinfra.protocols import Body, Dialect, Effect, Rendered
from rayinfra.resources.base import address_of
from rayinfra.resources.clusters import SharedCluster
from rayinfra.resources.units import seconds


@frozen(kw_only=True, repr=False)
class SharedChange(Planned):
    """As it is, the release of a claim."""

    body: Body

    def permissions(self) -> Iterable[tuple[str, str]]:
        return [("update", CLUSTER), *[("create", CLUSTER)] * (self.action is Action.CREATE)]

    def fingerprint(self) -> object:
        return [self.name.rpartition("-")[0], None, None]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return flat_fields(dialect, CLUSTER, self.body)

    def footprint(self, context: Context) -> Iterable[Use]:
        """A released cluster holds its room until it expires."""
        released = [live for live, _ in context.claims[self.address] if live.name == self.name]
        return [Use(released, meanwhile=released)]

    def headline(self, usual: str) -> str:
        return usual and f"{usual}{' as' * (self.action is Action.CREATE)} {self.name}"


@frozen(kw_only=True, repr=False)
class Acquisition(SharedChange):
    cluster: SharedCluster
    stamp: Stamp
    # It is acquired for itself. Else each job that runs on it does that, when its turn comes.
    direct: bool

    def fingerprint(self) -> object:
        """Create against reuse is settled at apply."""
        claim = [self.cluster.prevent_destroy, self.needed, dict(self.cluster.annotations)]
        facts = [self.name.rpartition("-")[0], self.stamp.idle_ttl, claim]
        return None if self.action is Action.NO_OP else facts

    def footprint(self, context: Context) -> Iterable[Use]:
        claimed = {live.name for live, _ in context.claims.get(self.address, ())}
        if self.action is Action.NO_OP and self.name not in claimed:
            return ()
        users = (context.planned.get(a) for a in context.graph.dependents[self.address])
        jobs = [change.address for change in users if change and self.address in change.uses]
        return [pool_use(context, self.cluster, jobs)]

    def data(self) -> Mapping[str, Any]:
        return {
            "policies": {**policies(self.stamp), "prevent_destroy": self.cluster.prevent_destroy}
        }

    def documents(self, dialect: Dialect, bundle_sizes: dict[str, int]) -> Iterable[Body]:
        return dialect.export(Rendered(CLUSTER, self.name, self.body), {STAMP: self.stamp.encode()})

    def builds(self, used: bool) -> bool:
        return self.direct and super().builds(used)


@frozen
class Slot:
    """A name that a shared cluster may use. `live` is healthy, dying or None."""

    rendered: Rendered
    live: Live | None
    # What the server made of its creation, if that has yet to be remembered.
    inferred: Admitted | None = None

    @property
    def warm(self) -> Live | None:
        return None if self.live is None or self.live.deleting else self.live


def slots(
    cluster: SharedCluster, stack: str, dialect: Dialect, find: Callable[[str], Live | None]
) -> tuple[list[Slot], list[str]]:
    """The first `count` names that no drifted cluster has, and notes on those passed over.

    Whatever makes one cluster drift may do so to each, so there is a last name. None may be left.
    """
    usable: list[Slot] = []
    notes = []
    for index in range(2 * cluster.count + 1):
        name = shared_name(cluster, index, stack)
        live = find(name)
        warm = None if live is None or live.deleting else live
        rendered, diff = dialect.render_cluster(cluster, name, warm), Diff()
        if warm and not (obstacle := _not_shared(warm)):
            ignored = Ignored(cluster, CLUSTER_FIELDS)
            diff = compare(dialect, rendered, warm, ignored, as_created=True)
            obstacle = _drift(diff)
        if warm and obstacle:
            notes.append(f"{name} is not reused: {obstacle}")
            continue
        usable.append(Slot(rendered, live, diff.inferred))
        if len(usable) == cluster.count:
            break
    return usable, notes


def no_slot(notes: list[str]) -> str:
    return (
        f"all {len(notes)} clusters of its spec are unfit ({notes[-1]}), so no more are started. "
        "Stop what edits them, or declare what it sets. Then delete them, or let them expire."
    )


def _not_shared(live: Live) -> str:
    if not live.shared:
        return live.unreadable or "it is no shared cluster"
    try:
        Claims.of(live)
    except RayInfraError:
        return "its claims are damaged, or come from a newer rayinfra"
    return ""


def _drift(diff: Diff) -> str:
    drifted = [
        change.name
        for change in diff.fields
        # Annotations are not in the hash, so they may differ between its users.
        if not (change.name.startswith("annotations.") and change.effect is Effect.IN_PLACE)
    ]
    return f"its {drifted[0]} has drifted" if drifted else ""


def shared_stamp(cluster: SharedCluster, dialect: Dialect, rendered: Rendered) -> Stamp:
    """No stack owns a shared cluster."""
    keys = declared_keys(dialect, rendered)
    return Stamp(
        "", "shared", CLUSTER, rendered.name, idle_ttl=seconds(cluster.idle_ttl), fields=keys
    )


def claim_for(stack: str, cluster: SharedCluster, needs: tuple[str, ...], now: float) -> Claim:
    idle_ttl = seconds(cluster.idle_ttl)
    return Claim(stack, cluster.address, idle_ttl, now, cluster.prevent_destroy, needs)


def _slots_now(context: Context, cluster: SharedCluster) -> tuple[list[Slot], list[str]]:
    return slots(cluster, context.stack, context.dialect, partial(context.snapshot.find, CLUSTER))


def first_slot(context: Context, cluster: SharedCluster) -> tuple[Slot, list[str]]:
    found, notes = _slots_now(context, cluster)
    # With none left, a plan that starts nothing on it can still be made.
    found = found or slots(cluster, context.stack, context.dialect, lambda _: None)[0]
    return next((slot for slot in found if slot.warm), found[0]), notes


def pool_use(context: Context, cluster: SharedCluster, jobs: Collection[str]) -> Use:
    """It has as many clusters at the start as those jobs can keep busy at once."""
    pool, _ = _slots_now(context, cluster)
    warm = [slot.warm for slot in pool if slot.warm]
    cold = [slot.rendered for slot in pool if not slot.warm]
    busy = heaviest_moment(dict.fromkeys(jobs, Decimal(1)), context.graph.needs, len(pool))
    starting = max(0, max(1, int(busy)) - len(warm))
    return Use(warm, [*warm, *cold[:starting]], spare=cold[starting:])


def _wanted(context: Context, address: str) -> tuple[bool, bool]:
    """Whether it is wanted for itself, and whether a job has to run on it."""
    graph = context.graph
    planned = (context.planned[a] for a in graph.dependents[address] if a in context.planned)
    new = [change for change in planned if change.action in CREATES]
    named = (address_of(need) for c in new for need in graph.resources[c.address].depends_on)
    direct = address in graph.listed or address in context.options.target or address in named
    return direct, any(address in change.uses for change in new)


def plan(context: Context, cluster: SharedCluster) -> Acquisition:
    direct, for_jobs = _wanted(context, cluster.address)
    slot, notes = first_slot(context, cluster)
    rendered, live, name = slot.rendered, slot.warm, slot.rendered.name
    if volume := replaced_volume(context, live):
        live, notes = None, [*notes, f"{name} mounts {volume}, which is replaced"]
    stamp = shared_stamp(cluster, context.dialect, rendered)
    needs = context.graph.stored_needs(cluster.address)
    wanted = claim_for(context.stack, cluster, needs, context.snapshot.now)
    held = Claims.of(live).find(context.stack, cluster.address) if live else None
    stale = stale_claims(_slots_now(context, cluster)[0], wanted) if live else []
    fields = _claim_changes(stale[0][1], wanted) if stale else ()
    status = live.cluster if live else None
    starting = bool(status and not (status.provisioned or status.ready or status.asleep))

    def change(action: Action, reason: str = "") -> Acquisition:
        acquires = action is not Action.NO_OP
        return Acquisition(
            cluster.address,
            action,
            name,
            reason,
            fields,
            summaries.of_spec(cluster.spec) if action is Action.CREATE else {},
            cluster_rules(stamp, context.dialect, rendered.shape) if acquires else (),
            (*notes, *rendered.notes) if acquires else (),
            live=live,
            needed=needs,
            wait=direct and starting,
            swept=acquires or bool(held),
            after=rendered.shape if action is Action.CREATE else None,
            body=rendered.body,
            cluster=cluster,
            stamp=stamp,
            direct=direct or not for_jobs,
        )

    if not (for_jobs or fields or (direct and not held)):
        return change(Action.NO_OP)
    if slot.live is None and context.snapshot.find(CLUSTER, name):
        raise PlanError(f"{cluster.address}: {no_slot(notes)}")
    if cluster.count > 1:
        notes.append(f"up to {cluster.count} such clusters: another starts when all are busy")
    if live:
        if cluster.annotations and not held:
            notes.append("it keeps the annotations of its first user")
        return change(Action.REUSE, _users(context, live))
    if any(type(c) is Acquisition and c.name == name and c.after for c in context.planned.values()):
        return change(Action.REUSE, "this plan creates it")
    check_write(context, rendered, stamp)
    dying = slot.live and not volume
    return change(Action.CREATE, "the earlier one is still being deleted" if dying else "")


def stale_claims(pool: Iterable[Slot], wanted: Claim) -> list[tuple[Live, Claim]]:
    """The clusters that the stack has claimed under other policies than it wants now."""
    warm = (slot.warm for slot in pool if slot.warm)
    held = ((live, Claims.of(live).find(wanted.stack, wanted.address)) for live in warm)
    return [(live, claim) for live, claim in held if claim and _claim_changes(claim, wanted)]


def _claim_changes(held: Claim, wanted: Claim) -> tuple[FieldChange, ...]:
    return changed_fields(_claim_fields(held), _claim_fields(wanted))


def _claim_fields(claim: Claim) -> dict[str, Any]:
    return {
        "idle_ttl": format_duration(claim.idle_ttl),
        "prevent_destroy": claim.prevent_destroy,
        "depends_on": list(claim.depends_on),
    }


def _others(context: Context, live: Live) -> list[str]:
    return sorted({claim.stack for claim in Claims.of(live).claims} - {context.stack})


def _users(context: Context, live: Live) -> str:
    age = format_duration(context.snapshot.now - live.created_at, units=2)
    others = _others(context, live)
    return f"{age} old, " + (f"also used by {', '.join(others)}" if others else "no other users")


def plan_removals(context: Context, address: str) -> Iterable[SharedChange]:
    """Release this stack's claims under an address, except on clusters of the spec to keep."""
    planned = context.planned.get(address)
    keep = planned.cluster if isinstance(planned, Acquisition) else None
    kept = shared_name(keep, 0, context.stack).removesuffix("0") if keep else None
    for live, claim in context.claims.get(address, ()):
        if kept and live.name.startswith(kept):
            continue
        context.refuse_if_protected(address, claim, "release it")
        others = _others(context, live)
        fate = f"{', '.join(others)} still use it" if others else "it is left to expire"
        cause = "its spec changed; " if keep else ""
        reason, needed = cause + fate, claim.depends_on
        yield SharedChange(
            address, Action.RELEASE, live.name, reason, needed=needed, body=live.body
        )
