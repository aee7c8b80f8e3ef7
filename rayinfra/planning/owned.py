"""Planning what a stack owns under a declared name: clusters and manifests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from attrs import evolve

from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.planning import rules, summaries
from rayinfra.planning.changes import EXISTING, Action, Change, Work, work_of
from rayinfra.planning.context import Context
from rayinfra.planning.diff import compare, newly_declared, shrinks, with_policies
from rayinfra.planning.errors import PlanError
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.resources.clusters import Cluster, ExistingCluster
from rayinfra.resources.manifests import Manifest
from rayinfra.resources.units import seconds


def plan_owned(context: Context, resource: Cluster | Manifest) -> Change:
    dialect, ignored = context.dialect, Ignored(resource)
    if isinstance(resource, Cluster):
        live = context.snapshot.find(CLUSTER, resource.name)
        current = None if live is None or live.deleting else live
        rendered = dialect.render_cluster(resource, resource.name, current)
        ttl, idle_ttl = seconds(resource.ttl), seconds(resource.idle_ttl)
        stamp = context.stamp(
            resource, rendered, ttl=ttl, idle_ttl=idle_ttl, force_ttl=resource.force_ttl
        )
    else:
        rendered = dialect.render_manifest(resource)
        live = context.snapshot.find(rendered.kind, rendered.name)
        stamp = context.stamp(resource, rendered)
    work = Work(
        rendered.kind, resource, rendered, stamp, live, swept=rules.needs_sweep(stamp, rendered)
    )

    if live is None or live.deleting:
        reason = "the earlier one is still being deleted" if live else ""
        return _written(context, Action.CREATE, evolve(work, after=rendered.shape), reason)

    diff = compare(dialect, rendered, live, ignored)
    shape = live.cluster.shape if live.kind == CLUSTER else None
    if not context.owns(live):
        _check_adoption(resource, live, [change.name for change in diff.fields])
        return _written(context, Action.UPDATE, work, "adopt: it is only stamped")

    old = stamp_of(live)
    diff, stamp = with_policies(diff, stamp, old, ignored)
    work = evolve(work, stamp=stamp, diff=diff, needed=old.depends_on, before=shape)
    if diff.restarts or resource.address in context.options.replace:
        reason = (
            f"{_listing(diff.restarts)} cannot change in place" if diff.restarts else "--replace"
        )
        context.refuse_if_protected(resource.address, [old], f"replace it ({reason})")
        work = evolve(work, guards=_cluster_behind(context, live), after=rendered.shape)
        return _written(context, Action.REPLACE, work, reason)
    if diff.fields:
        ends_nodes = shape and diff.shape and shrinks(shape, diff.shape)
        work = evolve(work, guards=live if ends_nodes else None, after=diff.shape)
        return _written(context, Action.UPDATE, work, "")
    if stamp.fields != old.fields and (new := tuple(newly_declared(dialect, rendered, live))):
        work = evolve(work, diff=evolve(diff, fields=new), before=None)
        return _written(context, Action.UPDATE, work, "it is only stamped: these are declared now")
    starting = shape and not (live.cluster.provisioned or live.cluster.ready or shape.suspended)
    return Change(
        resource.address,
        Action.NO_OP,
        live.name,
        evolve(work, wait=bool(starting), before=None),
        "it is still starting" if starting else "",
    )


def _written(context: Context, action: Action, work: Work, reason: str) -> Change:
    assert work.resource and work.rendered and work.stamp
    context.dialect.check(work.rendered)
    resource, new = work.resource, action in (Action.CREATE, Action.REPLACE)
    is_cluster = isinstance(resource, Cluster)
    return Change(
        resource.address,
        action,
        work.rendered.name,
        work,
        reason,
        work.diff.fields,
        summaries.of_spec(resource.spec)
        if isinstance(resource, Cluster) and action is Action.CREATE
        else {},
        rules.cluster_rules(work.stamp, context.dialect)
        if is_cluster and (new or work.swept)
        else (),
        work.rendered.notes,
    )


def _listing(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _check_adoption(resource: Cluster | Manifest, live: Live, differing: list[str]) -> None:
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
    elif not resource.adopt:
        problem = "no stack owns it. Set adopt=True to take it over, or choose another name."
    elif differing:
        problem = (
            f"adopt=True only stamps, and {_listing(differing)} would change too. Declare it as it "
            "is (`rayinfra import --live` prints that), adopt it, and then change it."
        )
    else:
        return
    raise PlanError(f"{resource.address} exists already, but {problem}")


def plan_existing(context: Context, cluster: ExistingCluster) -> Change:
    live = context.snapshot.find(CLUSTER, cluster.name)
    if live and context.owns(live):
        raise PlanError(
            f"{cluster.address} is declared as an ExistingCluster, but this stack owns it. Run "
            f"`rayinfra forget {cluster.address}` first, or declare it as a Cluster."
        )
    change = Change(cluster.address, Action.NO_OP, cluster.name, Work(EXISTING, cluster, live=live))
    if cluster.address in context.graph.listed:
        require_existing(context, change)
    return change


def require_existing(context: Context, change: Change) -> None:
    live = work_of(change).live
    if (live is None or live.deleting) and not context.offline:
        raise PlanError(
            f"{change.address} is an ExistingCluster, but there is no cluster named {change.name}. "
            "Check its name and the namespace."
        )


def plan_deletion(context: Context, live: Live) -> Change:
    stamp = stamp_of(live)
    if not live.deleting:
        context.refuse_if_protected(stamp.address, [stamp], "delete it")
    running = None if live.deleting else _cluster_behind(context, live)
    work = Work(
        live.kind,
        live=live,
        needed=stamp.depends_on,
        guards=running,
        before=running.cluster.shape if running else None,
    )
    return Change(stamp.address, Action.DELETE, live.name, work, removal_reason(context))


def _cluster_behind(context: Context, live: Live) -> Live | None:
    """The cluster that goes with an object: itself, or a RayService's."""
    if live.kind == CLUSTER:
        return live
    return next(clusters_of(live, context.snapshot.all(CLUSTER)), None)


def clusters_of(manifest: Live, clusters: Iterable[Live]) -> Iterator[Live]:
    return (c for c in clusters if c.controller == manifest.uid and not c.deleting)


def removal_reason(context: Context) -> str:
    return "" if context.options.destroy else "it is no longer declared"
