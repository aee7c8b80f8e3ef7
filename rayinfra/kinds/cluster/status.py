"""Where a cluster stands, who uses it, and when it goes."""

from typing import Any

from rayinfra.applying.step import held_up
from rayinfra.kinds.cluster.planning import idle_rule
from rayinfra.lifecycle import expiry
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.planning.expiry_rules import KEPT
from rayinfra.status import ResourceStatus, View, is_overdue, when


def describe(view: View, address: str) -> list[ResourceStatus]:
    owned = view.context.owned.get(address, ())
    return [of_cluster(view, address, live) for live in owned if live.kind == CLUSTER]


def cluster_state(cluster: Live) -> str:
    status = cluster.cluster
    if cluster.deleting:
        return "deleting"
    if status.shape.suspended:
        return "suspended"
    return "ready" if status.ready else "degraded" if status.provisioned else "starting"


def of_cluster(view: View, address: str, cluster: Live) -> ResourceStatus:
    backend, jobs = view.backend, view.jobs
    seen, now = activity(backend, cluster, jobs), backend.now()
    due, stamp = expiry.due(cluster, seen, now), cluster.stamp
    holders = {claim.stack for claim in Claims.of(cluster).claims} | {stamp.stack if stamp else ""}
    fields: dict[str, Any] = {"expiry": KEPT if stamp else ""}
    if (when_idle := cluster.cluster.shape.when_idle) is not None:
        fields = {"expiry": idle_rule(when_idle)}
    if due:
        unless = "" if due.even_if_busy else ", unless it is used"
        fields = {"expires_at": format_time(due.at), "expiry": f"goes {when(due.at, now)}{unless}"}
        fields["overdue"] = is_overdue(due.at, now) and not cluster.deleting
    elif (idle_ttl := expiry.idle_ttl(cluster)) is not None:
        fields = {"expiry": f"goes {format_duration(idle_ttl)} after its work ends"}
    elif stamp and stamp.ttl is not None:
        fields = {"expiry": f"goes once idle, after {format_time(cluster.created_at + stamp.ttl)}"}
    state = cluster_state(cluster)
    remarks = [
        view.causes(cluster) if state in ("starting", "degraded") else "",
        held_up(cluster) if cluster.deleting else "",
        "Ray was not asked what runs there: that is forbidden" if seen.forbidden else "",
    ]
    return ResourceStatus(
        address,
        state,
        cluster.name,
        "; ".join(filter(None, remarks)),
        cluster.name,
        dashboard_url=cluster.cluster.dashboard_url or None,
        ready_workers=cluster.cluster.ready_workers,
        holders=tuple(sorted(holders - {""})),
        busy=seen.work,
        **fields,
    )
