"""What runs, who uses it, and when it goes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from attrs import asdict, frozen

from rayinfra.lifecycle import expiry
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, JobState, Live
from rayinfra.observing import observe
from rayinfra.planning.changes import REAPER
from rayinfra.planning.context import Context, Options
from rayinfra.planning.graph import Graph
from rayinfra.planning.identity import shared_name
from rayinfra.planning.jobs import History
from rayinfra.planning.presenting import FORMAT_VERSION, printable
from rayinfra.planning.rules import KEPT, describe_target
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend, Reaper
from rayinfra.resources.base import Resource, address_of
from rayinfra.resources.clusters import ExistingCluster, SharedCluster
from rayinfra.resources.jobs import Job


@frozen
class ResourceStatus:
    address: str
    # A job's state. Of a cluster: "starting", "ready", "degraded", "suspended" or "deleting".
    # Else "present", or "absent".
    state: str
    # The live name.
    name: str | None = None
    message: str = ""
    cluster_name: str | None = None
    job_id: str | None = None
    dashboard_url: str | None = None
    ready_workers: int | None = None
    # The stacks that hold the cluster, and why it is busy.
    holders: tuple[str, ...] = ()
    busy: tuple[str, ...] = ()
    # The next deletion that is due, if nothing changes: in UTC, and in words.
    expires_at: str | None = None
    expiry: str = ""


@frozen
class Status:
    """`str(status)` is what `rayinfra status` prints. `status[job]` is one resource's."""

    stack: str
    target: str
    resources: Sequence[ResourceStatus]

    def __iter__(self) -> Iterator[ResourceStatus]:
        return iter(self.resources)

    def __getitem__(self, resource: Resource | str) -> ResourceStatus:
        by_address = {status.address: status for status in reversed(self.resources)}
        return by_address[address_of(resource)]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    def __str__(self) -> str:
        lines = [f"Stack {self.stack} on {self.target}", ""]
        width = max((len(status.address) for status in self), default=0)
        for status in self:
            lines.append(f"{status.address:<{width}}  {status.state:<11}  {status.name or ''}")
            details = [
                ("", status.message),
                ("on: ", status.cluster_name if status.cluster_name != status.name else None),
                ("ready workers: ", status.ready_workers),
                ("held by: ", ", ".join(status.holders)),
                *(("busy: ", work) for work in status.busy),
                ("", status.expiry),
            ]
            lines += [f"    {label}{text}" for label, text in details if text not in (None, "")]
        if not self.resources:
            lines.append("It has no resources.")
        return "\n".join(printable(line.rstrip()) for line in lines)


def stack_status(backend: Backend, stack: str, graph: Graph, secrets: Secrets) -> Status:
    snapshot = observe(backend, stack, graph)
    context = Context(stack, graph, snapshot, backend.dialect, Options(), {}, backend.target.home)
    jobs = list(snapshot.all(JOB))

    def describe(address: str) -> list[ResourceStatus]:
        resource, owned = graph.resources.get(address), context.owned.get(address, [])
        if isinstance(resource, Job) or (owned and owned[0].kind in (JOB, RECORD)):
            return [_job(address, History.of(owned), snapshot.now, secrets)]
        found = {live.name: live for live in (*owned, *_clusters_used(context, address))}
        statuses = [
            _cluster(backend, address, live, jobs)
            if live.kind == CLUSTER
            else ResourceStatus(address, "deleting" if live.deleting else "present", live.name)
            for live in found.values()
        ]
        return statuses or [ResourceStatus(address, "absent")]

    addresses = dict.fromkeys([*graph.resources, *sorted({*context.owned, *context.claims})])
    with ThreadPoolExecutor(8) as pool:
        statuses = [status for found in pool.map(describe, addresses) for status in found]
    if backend.reaper and backend.reaper.installed():
        statuses.append(_reaper(backend.reaper))
    return Status(stack, backend.target.description, statuses)


def _reaper(reaper: Reaper) -> ResourceStatus:
    address = f"{REAPER}.{reaper.name}"
    try:
        problems = [obstacle.message for obstacle in reaper.obstacles()]
    except Forbidden:
        problems = ["it is not ready"]
    return ResourceStatus(
        address, "starting" if problems else "ready", reaper.name, "; ".join(problems)
    )


def _clusters_used(context: Context, address: str) -> Iterator[Live]:
    resource = context.graph.resources.get(address)
    if isinstance(resource, SharedCluster):
        prefix = shared_name(resource, 0).removesuffix("0")
        yield from (c for c in context.snapshot.all(CLUSTER) if c.name.startswith(prefix))
    if isinstance(resource, ExistingCluster):
        yield from filter(None, [context.snapshot.find(CLUSTER, resource.name)])
    yield from (cluster for cluster, _ in context.claims.get(address, ()))


def _when(at: float, now: float) -> str:
    return f"at {format_time(at)} ({f'in {format_duration(at - now, 2)}' if at > now else 'due'})"


def _job(address: str, history: History, now: float, secrets: Secrets) -> ResourceStatus:
    outcome, job = history.outcome, history.job
    if outcome is None:
        return ResourceStatus(address, JobState.NOT_STARTED)
    coming = [(at, stage) for at, stage in expiry.stages(job) if at > now] if job else []
    return ResourceStatus(
        address,
        outcome.state,
        outcome.name,
        ""
        if outcome.state in (JobState.RUNNING, JobState.SUCCEEDED)
        else secrets.mask(outcome.message),
        outcome.cluster_name or None,
        outcome.job_id or None,
        job.job.dashboard_url or None if job else None,
        expires_at=format_time(coming[0][0]) if coming else None,
        expiry="; ".join(f"delete {describe_target(s)} {_when(at, now)}" for at, s in coming),
    )


def _cluster_state(cluster: Live) -> str:
    status = cluster.cluster
    if cluster.deleting:
        return "deleting"
    if status.shape.suspended:
        return "suspended"
    return "ready" if status.ready else "degraded" if status.provisioned else "starting"


def _cluster(backend: Backend, address: str, cluster: Live, jobs: Sequence[Live]) -> ResourceStatus:
    seen, now = activity(backend, cluster, jobs), backend.now()
    due, stamp = expiry.due(cluster, seen, now), cluster.stamp
    holders = {claim.stack for claim in Claims.of(cluster).claims} | {stamp.stack if stamp else ""}
    fields: dict[str, Any] = {"expiry": KEPT if stamp else ""}
    if due:
        unless = "" if due.even_if_busy else ", unless it is used"
        fields = {"expires_at": format_time(due.at), "expiry": f"goes {_when(due.at, now)}{unless}"}
    elif (idle_ttl := expiry.idle_ttl(cluster)) is not None:
        fields = {"expiry": f"goes {format_duration(idle_ttl)} after its work ends"}
    elif stamp and stamp.ttl is not None:
        fields = {"expiry": f"goes once idle, after {format_time(cluster.created_at + stamp.ttl)}"}
    return ResourceStatus(
        address,
        _cluster_state(cluster),
        cluster.name,
        "Ray was not asked what runs there: that is forbidden" if seen.forbidden else "",
        cluster.name,
        dashboard_url=cluster.cluster.dashboard_url or None,
        ready_workers=cluster.cluster.ready_workers,
        holders=tuple(sorted(holders - {""})),
        busy=seen.work,
        **fields,
    )
