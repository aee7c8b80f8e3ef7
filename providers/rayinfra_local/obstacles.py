"""Why a cluster or a job is not getting on."""

from __future__ import annotations

from rayinfra.provider import CLUSTER, JOB, JobState, Obstacle
from rayinfra_local.database import Database, Row
from rayinfra_local.services import ServiceState, runs
from rayinfra_local.statuses import HEAD, ClusterState, JobProgress


def find(database: Database, uid: str) -> list[Obstacle]:
    row = database.find(uid)
    if row is None:
        return []
    if row.kind == JOB:
        return _of_job(database, row)
    if row.kind == CLUSTER:
        return _of_cluster(row)
    return _of_service(row) if runs(row) else []


def _of_cluster(cluster: Row) -> list[Obstacle]:
    return [
        Obstacle(
            f"{'the head' if group == HEAD else f'a worker of group {group}'} of cluster "
            f"{cluster.name} {trouble.message}",
            trouble.fatal,
        )
        for group, trouble in ClusterState.of(cluster).troubles.items()
    ]


def _of_job(database: Database, job: Row) -> list[Obstacle]:
    progress = JobProgress.of(job)
    if progress.state.finished:
        return []
    cluster = database.get(CLUSTER, progress.cluster)
    if cluster is None:
        return [Obstacle(f"cluster {progress.cluster} does not exist")]
    if cluster.deleting or cluster.body.get("suspend"):
        condition = "being deleted" if cluster.deleting else "suspended"
        return [Obstacle(f"cluster {cluster.name} is {condition}")]
    found = _of_cluster(cluster)
    if progress.state is JobState.RUNNING:
        # A running job may well do without the worker that fails.
        found = [Obstacle(obstacle.message) for obstacle in found]
    return [*found, Obstacle(progress.message)] if progress.message else found


def _of_service(service: Row) -> list[Obstacle]:
    state = ServiceState.of(service)
    return [Obstacle(state.problem, state.refused == service.generation)] if state.problem else []
