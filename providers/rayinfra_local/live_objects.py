"""A row, as the core sees it."""

from __future__ import annotations

from rayinfra.provider import CLUSTER, JOB, ClusterStatus, JobStatus, Live, ServiceStatus
from rayinfra_local import services, specs
from rayinfra_local.database import Row
from rayinfra_local.start_options import LOOPBACK
from rayinfra_local.statuses import HEAD, UP, ClusterState, JobProgress


def to_live(row: Row) -> Live:
    return Live(
        row.kind,
        row.name,
        row.uid,
        str(row.version),
        row.created_at,
        row.generation,
        row.deleting,
        controller=row.controller,
        marks=row.marks,
        cluster_status=_cluster_status(row) if row.kind == CLUSTER else None,
        job_status=_job_status(row) if row.kind == JOB else None,
        body=row.body,
        service_status=_service_status(row) if services.runs(row) else None,
    )


def _cluster_status(cluster: Row) -> ClusterStatus:
    # Readiness is worked out on reading, so it never describes an earlier body.
    state = ClusterState.of(cluster)
    head = state.head
    workers = [node for node in state.nodes if node.group != HEAD and node.phase == UP]
    return ClusterStatus(
        specs.shape(cluster.body),
        ready=state.ready(cluster.body) and not cluster.deleting,
        provisioned=state.provisioned,
        ready_workers=len(workers) if head else 0,
        head_changed_at=state.head_changed_at,
        dashboard_url=f"http://{head.dashboard}" if head else "",
    )


def _job_status(job: Row) -> JobStatus:
    progress, own_cluster = JobProgress.of(job), job.body.get("own_cluster")
    return JobStatus(
        progress.state,
        progress.message,
        progress.cluster,
        specs.shape(own_cluster) if own_cluster else None,
        progress.job_id,
        progress.dashboard_url,
        started_at=job.created_at,
        ended_at=progress.ended_at,
        ended_in_ray=progress.over,
    )


def _service_status(service: Row) -> ServiceStatus:
    state = services.ServiceState.of(service)
    return ServiceStatus(
        specs.shape(service.body["cluster"]),
        state.active,
        state.pending,
        serving=bool(state.active),
        applications={} if state.pending else state.applications,
        url=f"http://{LOOPBACK}:{state.port}" if state.port else "",
    )
