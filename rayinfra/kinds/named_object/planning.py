"""Planning one object that a stack owns under its declared name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from attrs import evolve, field, frozen

from rayinfra.capacity.usage import Use
from rayinfra.kinds.overdue import ends_cluster
from rayinfra.kinds.references import replaced_volume
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import CLUSTER, STAMP, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning import body_trees
from rayinfra.planning.changes import CREATES, Action, Planned, policies
from rayinfra.planning.context import Context
from rayinfra.planning.diff import (
    Diff,
    compare,
    flat_fields,
    newly_declared,
    shrinks,
    with_policies,
)
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.planning.stack_labels import with_pod_labels
from rayinfra.planning.write_checks import check_write
from rayinfra.protocols import Body, Dialect, Rendered


# Without slots, so that a job's change can be this as well.
@frozen(kw_only=True, repr=False, slots=False)
class Editable(Planned):
    """A change of a rendered object, which can be made in place."""

    rendered: Rendered
    stamp: Stamp
    ignored: Ignored
    diff: Diff = field(factory=Diff)

    def data(self) -> Mapping[str, Any]:
        return {"policies": policies(self.stamp)}


class ObjectChange(Editable):
    @classmethod
    def as_declared(
        cls, context: Context, rendered: Rendered, stamp: Stamp, ignored: Ignored, **more: Any
    ) -> Self:
        """As a no-op, with its live object: what `decide` starts from."""
        live = context.snapshot.find(rendered.kind, rendered.name)
        more.update(live=live, rendered=rendered, stamp=stamp, ignored=ignored)
        return cls(stamp.address, Action.NO_OP, rendered.name, **more)

    def permissions(self) -> Iterable[tuple[str, str]]:
        return self.writes_to(self.rendered.kind)

    def fingerprint(self) -> object:
        uid = self.live.uid if self.live and self.action is not Action.CREATE else None
        edits = sorted(self.diff.edits.values())
        return [self.action, uid, self.stamp.encode(), self.rendered.body, edits]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return flat_fields(dialect, self.rendered.kind, self.rendered.body)

    def footprint(self, context: Context) -> Iterable[Use]:
        live, diff = self.live, self.diff
        before = [live] if live else []
        if live is None or self.action in CREATES:
            return [Use(before, [self.rendered])]
        if not diff.edits or (live.cluster_status and diff.shape == live.cluster.shape):
            return [Use(before, before)]
        desired = context.dialect.comparable(live.kind, self.rendered.body)
        body = body_trees.carried(live.body, desired, diff.edits)
        # KubeRay moves a RayService to a second cluster before it ends the first.
        moves = any("rayClusterConfig" in root for root in diff.edits)
        edited = evolve(self.rendered, body=body, shape=diff.shape)
        return [Use(before, [edited], meanwhile=before * moves)]

    def documents(self, dialect: Dialect, bundle_sizes: dict[str, int]) -> Iterable[Body]:
        return dialect.export(self.rendered, {STAMP: self.stamp.encode()})

    def left_undone(self) -> Iterable[str]:
        return [*super().left_undone(), *waits_for_a_job(self.stamp)]


@frozen(kw_only=True, repr=False)
class ObjectRemoval(Planned):
    live: Live

    def permissions(self) -> Iterable[tuple[str, str]]:
        return self.writes_to(self.live.kind)

    def fingerprint(self) -> object:
        return [self.action, self.live.uid, None, None, []]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return flat_fields(dialect, self.live.kind, self.live.body)


C = TypeVar("C", bound=ObjectChange)
D = TypeVar("D", bound=ObjectRemoval)


def waits_for_a_job(stamp: Stamp) -> list[str]:
    waits = any(need.startswith("job.") for need in stamp.depends_on)
    return ["depends on a job, which kubectl does not wait for"] * waits


def decide(context: Context, change: C, adopt: bool) -> C:
    """Find what it really takes to have the object as it is declared."""
    dialect, rendered, live, address = context.dialect, change.rendered, change.live, change.address

    def written(action: Action, reason: str, **more: Any) -> C:
        if action in CREATES:
            more["rendered"] = with_pod_labels(dialect, rendered, context.graph.pod_labels(address))
        check_write(context, more.get("rendered", rendered), change.stamp)
        notes, fields = rendered.notes, more.get("diff", change.diff).fields
        return evolve(change, action=action, reason=reason, fields=fields, notes=notes, **more)

    def overdue(live: Live) -> Live | None:
        return live if ends_cluster(live, change.stamp, context.snapshot.now) else None

    if live is None or live.deleting:
        reason = "the earlier one is still being deleted" if live else ""
        return written(Action.CREATE, reason, after=rendered.shape)
    diff = compare(dialect, rendered, live, change.ignored)
    if not context.owns(live):
        check_adoption(context, address, adopt, live, [field.name for field in diff.fields])
        return written(Action.UPDATE, "adopt: it is only stamped", guards=overdue(live))
    old, shape = stamp_of(live), live.cluster_status and live.cluster_status.shape
    diff, stamp = with_policies(diff, change.stamp, old, change.ignored)
    change = evolve(change, stamp=stamp, diff=diff, needed=old.depends_on)
    volume = replaced_volume(context, _cluster_behind(context, live))
    if diff.restarts or volume or address in context.options.replace:
        reason = f"it mounts {volume}, which is replaced" if volume else "--replace"
        reason = f"{_listing(diff.restarts)} cannot change in place" if diff.restarts else reason
        context.refuse_if_protected(address, old, f"replace it ({reason})")
        guards = _cluster_behind(context, live)
        return written(Action.REPLACE, reason, guards=guards, before=shape, after=rendered.shape)
    if diff.fields:
        guards = live if shape and diff.shape and shrinks(shape, diff.shape) else overdue(live)
        return written(Action.UPDATE, "", guards=guards, before=shape, after=diff.shape)
    if stamp.fields != old.fields and (new := tuple(newly_declared(dialect, rendered, live))):
        reason = "it is only stamped: these are declared now"
        return written(Action.UPDATE, reason, diff=evolve(diff, fields=new))
    if stamp.kind != old.kind:
        return written(Action.UPDATE, "it is only stamped: its apiVersion has changed")
    if diff.inferred:
        return written(Action.UPDATE, "it is only stamped: the server changed it at its creation")
    return change


def _listing(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def check_adoption(
    context: Context, address: str, adopt: bool, live: Live, differing: list[str]
) -> None:
    if live.unreadable:
        problem = f"{live.unreadable}."
    elif live.controller:
        problem = "it belongs to another object, such as a RayJob. Choose another name."
    elif live.stamp and live.stamp.stack:
        problem = (
            f"it belongs to stack {live.stamp.stack}. Choose another name, or run `rayinfra forget "
            f"{live.stamp.address}` in that stack, and then set adopt=True here."
        )
    elif live.stamp:
        problem = "it is a shared cluster. Choose another name."
    elif not adopt:
        problem = "no stack owns it. Set adopt=True to take it over, or choose another name."
    elif differing:
        problem = (
            f"adopt=True only stamps, and {_listing(differing)} would change too. Declare it as it "
            "is (`rayinfra import --live` prints that), adopt it, and then change it."
        )
    elif address in context.options.replace:
        problem = "--replace would have no effect: this plan adopts it. Apply without that first."
    else:
        return
    raise PlanError(f"{address} exists already, but {problem}")


def plan_removals(context: Context, objects: Iterable[Live], removal: type[D]) -> Iterator[D]:
    """Delete these objects of the stack, but for any that its address still stands for."""
    for live in objects:
        stamp = stamp_of(live)
        planned = context.planned.get(stamp.address)
        if planned and planned.live and planned.live.uid == live.uid:
            continue
        if not live.deleting:
            context.refuse_if_protected(stamp.address, stamp, "delete it")
        running = None if live.deleting else _cluster_behind(context, live)
        yield removal(
            stamp.address,
            Action.DELETE,
            live.name,
            context.removal_reason,
            live=live,
            needed=stamp.depends_on,
            guards=running,
        )


def _cluster_behind(context: Context, live: Live) -> Live | None:
    """The cluster that goes with an object: itself, or a RayService's."""
    if live.kind == CLUSTER:
        return live
    return next(clusters_of(live, context.snapshot.all(CLUSTER)), None)


def clusters_of(manifest: Live, clusters: Iterable[Live]) -> Iterator[Live]:
    return (c for c in clusters if c.is_kept_by(manifest))
