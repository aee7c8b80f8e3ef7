"""Planning a cluster."""

from collections.abc import Iterable

from attrs import evolve, fields

from rayinfra.kinds.named_object import planning as named_object
from rayinfra.kinds.named_object.planning import ObjectChange, ObjectRemoval
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.live import CLUSTER, Shape
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning import summaries
from rayinfra.planning.changes import CREATES, Action
from rayinfra.planning.context import Context
from rayinfra.planning.expiry_rules import KEPT, needs_sweep
from rayinfra.planning.ignore_changes import NOT_FIELDS, ROLE_FIELDS, Ignored
from rayinfra.protocols import Dialect
from rayinfra.resources.clusters import Cluster, ClusterSpec
from rayinfra.resources.units import seconds

CLUSTER_FIELDS = {
    *ROLE_FIELDS,
    *(field.name for kind in (Cluster, ClusterSpec) for field in fields(kind)),
    *("metadata", "headGroupSpec", "workerGroupSpecs", "autoscalerOptions"),
} - NOT_FIELDS


class ClusterChange(ObjectChange):
    def builds(self, used: bool) -> bool:
        """One that can expire is held for the jobs that are about to run on it."""
        return super().builds(used) or (used and self.swept)


def plan(context: Context, cluster: Cluster) -> ClusterChange:
    ignored, live = Ignored(cluster, CLUSTER_FIELDS), context.snapshot.find(CLUSTER, cluster.name)
    current = None if live is None or live.deleting else live
    rendered = context.dialect.render_cluster(cluster, cluster.name, current)
    ttl, idle_ttl = seconds(cluster.ttl), seconds(cluster.idle_ttl)
    stamp = context.stamp(
        cluster, rendered, ttl=ttl, idle_ttl=idle_ttl, force_ttl=cluster.force_ttl
    )
    swept = needs_sweep(stamp, rendered)
    declared = ClusterChange.as_declared(context, rendered, stamp, ignored, swept=swept)
    change = named_object.decide(context, declared, cluster.adopt)
    if live and change.action is Action.NO_OP:
        status = live.cluster
        started = status.provisioned or status.ready or status.shape.suspended
        return change if started else evolve(change, wait=True, reason="it is still starting")
    shows_rules = change.action in CREATES or swept or (rendered.shape and rendered.shape.when_idle)
    return evolve(
        change,
        summary=summaries.of_spec(cluster.spec) if change.action is Action.CREATE else {},
        rules=cluster_rules(change.stamp, context.dialect, rendered.shape) if shows_rules else (),
    )


def plan_removals(context: Context, address: str) -> Iterable[ObjectRemoval]:
    owned = context.owned.get(address, ())
    return named_object.plan_removals(
        context, (o for o in owned if o.kind == CLUSTER), ObjectRemoval
    )


def cluster_rules(stamp: Stamp, dialect: Dialect, shape: Shape | None) -> tuple[str, ...]:
    rules = []
    if stamp.idle_ttl is not None:
        rules.append(f"deleted after {format_duration(stamp.idle_ttl)} idle")
    if stamp.ttl is not None:
        busy = "even while busy" if stamp.force_ttl else "once idle"
        rules.append(f"deleted {format_duration(stamp.ttl)} after its creation, {busy}")
    rules = [f"{rule} (by {dialect.sweeper})" for rule in rules]
    when_idle = shape and shape.when_idle
    if not rules and not (when_idle and when_idle[0] == "deleted"):
        rules.append(KEPT)
    return (*rules, f"{idle_rule(when_idle)} (by {dialect.platform})") if when_idle else (*rules,)


def idle_rule(when_idle: tuple[str, int]) -> str:
    fate, after = when_idle
    resumed = ", and resumed when it is needed" * (fate == "suspended")
    return f"{fate} after {format_duration(after)} with no driver{resumed}"
