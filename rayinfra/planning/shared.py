"""Planning claims on shared clusters."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from attrs import frozen

from rayinfra.lifecycle.claims import Claim, Claims
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning import rules, summaries
from rayinfra.planning.changes import SHARED, Action, Change, Work
from rayinfra.planning.context import Context
from rayinfra.planning.diff import FieldChange, compare, declared_keys
from rayinfra.planning.identity import shared_name
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.protocols import Dialect, Effect, Rendered
from rayinfra.resources.clusters import SharedCluster
from rayinfra.resources.units import seconds


@frozen
class Slot:
    """A name that a shared cluster may use. `live` is healthy, dying or None."""

    rendered: Rendered
    live: Live | None

    @property
    def warm(self) -> Live | None:
        return None if self.live is None or self.live.deleting else self.live


def slots(
    cluster: SharedCluster, dialect: Dialect, find: Callable[[str], Live | None]
) -> tuple[list[Slot], list[str]]:
    """The first `count` names that no drifted cluster has, and notes on those passed over."""
    usable: list[Slot] = []
    notes = []
    for index in itertools.count():
        name = shared_name(cluster, index)
        live = find(name)
        warm = None if live is None or live.deleting else live
        rendered = dialect.render_cluster(cluster, name, warm)
        if warm and (drift := _drift(cluster, dialect, rendered, warm)):
            notes.append(f"{name} is not reused: {drift}")
            continue
        usable.append(Slot(rendered, live))
        if len(usable) == cluster.count:
            break
    return usable, notes


def _drift(cluster: SharedCluster, dialect: Dialect, rendered: Rendered, live: Live) -> str:
    if live.stamp is None or live.stamp.stack:
        return live.unreadable or "it is no shared cluster"
    try:
        Claims.of(live)
    except RayInfraError:
        return "its claims are damaged, or come from a newer rayinfra"
    drifted = [
        change.name
        for change in compare(dialect, rendered, live, Ignored(cluster)).fields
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


def first_slot(context: Context, cluster: SharedCluster) -> tuple[Slot, list[str]]:
    found, notes = slots(cluster, context.dialect, lambda n: context.snapshot.find(CLUSTER, n))
    return next((slot for slot in found if slot.warm), found[0]), notes


def plan_shared(context: Context, cluster: SharedCluster, direct: bool, for_jobs: bool) -> Change:
    """`direct`: it is wanted for itself. `for_jobs`: a job has to run on it."""
    slot, notes = first_slot(context, cluster)
    rendered, live, name = slot.rendered, slot.warm, slot.rendered.name
    stamp = shared_stamp(cluster, context.dialect, rendered)
    needs = context.graph.stored_needs(cluster.address)
    wanted = claim_for(context.stack, cluster, needs, context.snapshot.now)
    held = Claims.of(live).find(context.stack, cluster.address) if live else None
    fields = _claim_changes(held, wanted) if held else ()

    def change(action: Action, reason: str = "") -> Change:
        acquires = action is not Action.NO_OP
        work = Work(
            SHARED,
            cluster,
            rendered,
            stamp,
            live,
            needed=needs,
            wait=bool(direct and live and not (live.cluster.provisioned or live.cluster.ready)),
            swept=acquires or bool(held),
            after=rendered.shape if action is Action.CREATE else None,
            direct=direct or not for_jobs,
        )
        summary = summaries.of_spec(cluster.spec) if action is Action.CREATE else {}
        expiry = rules.cluster_rules(stamp, context.dialect) if acquires else ()
        all_notes = (*notes, *rendered.notes) if acquires else ()
        return Change(
            cluster.address, action, name, work, reason, fields, summary, expiry, all_notes
        )

    if not (for_jobs or fields or (direct and not held)):
        return change(Action.NO_OP)
    if cluster.count > 1:
        notes.append(f"up to {cluster.count} such clusters: another starts when all are busy")
    if live:
        if cluster.annotations and not held:
            notes.append("it keeps the annotations of its first user")
        return change(Action.REUSE, _users(context, live))
    if name in context.starting:
        return change(Action.REUSE, "this plan creates it")
    context.starting.add(name)
    context.dialect.check(rendered)
    return change(Action.CREATE, "the earlier one is still being deleted" if slot.live else "")


def _claim_changes(held: Claim, wanted: Claim) -> tuple[FieldChange, ...]:
    pairs = {
        "idle_ttl": (format_duration(held.idle_ttl), format_duration(wanted.idle_ttl)),
        "prevent_destroy": (held.prevent_destroy, wanted.prevent_destroy),
        "depends_on": (list(held.depends_on), list(wanted.depends_on)),
    }
    return tuple(FieldChange(name, old, new) for name, (old, new) in pairs.items() if old != new)


def _others(context: Context, live: Live) -> list[str]:
    return sorted({claim.stack for claim in Claims.of(live).claims} - {context.stack})


def _users(context: Context, live: Live) -> str:
    age = format_duration(context.snapshot.now - live.created_at, units=2)
    others = _others(context, live)
    return f"{age} old, " + (f"also used by {', '.join(others)}" if others else "no other users")


def plan_releases(context: Context, address: str, keep: SharedCluster | None) -> list[Change]:
    """Release this stack's claims under an address, except on clusters of the spec to keep."""
    kept = shared_name(keep, 0).removesuffix("0") if keep else None
    changes = []
    for live, claim in context.claims.get(address, ()):
        if kept and live.name.startswith(kept):
            continue
        context.refuse_if_protected(address, [claim], "release it")
        others = _others(context, live)
        fate = f"{', '.join(others)} still use it" if others else "it is left to expire"
        cause = "its spec changed; " if keep else ""
        work = Work(SHARED, live=live, needed=claim.depends_on)
        changes.append(Change(address, Action.RELEASE, live.name, work, cause + fate))
    return changes
