"""Hands a job to Ray, exactly once, and follows it to its end."""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    UNFINISHED_IN_RAY,
    JobState,
    NoHead,
    Unanswered,
    cause,
    with_env,
)
from rayinfra_local import environment
from rayinfra_local.dashboard import Dashboard, Rejected
from rayinfra_local.database import Database, Row
from rayinfra_local.statuses import ClusterState, JobProgress, delete_cluster, editing_job

_WAITING_SECONDS = 0.1
_RETRY_SECONDS = 1
_SUBMISSION_SECONDS = 120
# How long a deletion waits for a head that runs but does not stop the job.
_STOP_SECONDS = 30
# A job stays this long after its end, so that whoever watches it sees how it ended.
_LINGER_SECONDS = 0.5

log = logging.getLogger("rayinfra.supervisor")


def step(database: Database, job: Row) -> float:
    progress = JobProgress.of(job)
    cluster = database.get(CLUSTER, progress.cluster)
    if job.deleting:
        return _delete(database, job, cluster)
    return math.inf if progress.over else _advance(database, job, cluster)


def _advance(database: Database, job: Row, cluster: Row | None) -> float:
    progress = JobProgress.of(job)
    try:
        if progress.head:
            return _follow(database, job, cluster)
        if "own_cluster" in job.body and (cluster is None or cluster.deleting):
            return _finish(database, job, f"its cluster {progress.cluster} was deleted")
        if cluster is None or not _takes_jobs(cluster):
            return _WAITING_SECONDS
        return _submit(database, job, cluster, Dashboard.of(database, cluster))
    except environment.MissingSecret as error:
        _explain(database, job, str(error))
    except Unanswered as error:
        _explain(database, job, f"the head of cluster {progress.cluster} does not answer ({error})")
    except NoHead:
        return _WAITING_SECONDS
    return _RETRY_SECONDS


def _takes_jobs(cluster: Row) -> bool:
    state, body = ClusterState.of(cluster), cluster.body
    if cluster.deleting or body.get("suspend") or state.head is None:
        return False
    # Under an autoscaler, some worker may always be coming or going.
    return state.ready(body) or bool(state.provisioned and body.get("autoscaling"))


def _submit(database: Database, job: Row, cluster: Row, dashboard: Dashboard) -> float:
    runtime_env = _runtime_env(database, job, cluster)
    if job.body.get("bundle"):
        bundle = database.get(BUNDLE, job.body["bundle"])
        if bundle is None or not database.folder.bundle(bundle.uid).exists():
            return _finish(database, job, "its code is no longer stored. Apply again.")
        uri = _upload(dashboard, database.folder.bundle(bundle.uid))
        if job.body.get("only_modules"):
            runtime_env["py_modules"] = [uri, *(runtime_env.get("py_modules") or ())]
        else:
            runtime_env["working_dir"] = uri
    with editing_job(database, job.name, job.uid) as (job, progress):
        if job.deleting or progress.state.finished:
            return 0
        progress.head, progress.dashboard_url = dashboard.head.id, dashboard.url
        progress.message = ""
    # Ray writes through this link, so the log is never behind and outlives the cluster.
    with suppress(FileExistsError):
        link = Path(dashboard.head.logs, f"job-driver-{progress.job_id}.log")
        link.symlink_to(database.folder.job_log(job.uid))
    request = {
        "submission_id": progress.job_id,
        "entrypoint": job.body["entrypoint"],
        "runtime_env": runtime_env,
    }
    try:
        dashboard.ask("/api/jobs/", "POST", request, _SUBMISSION_SECONDS)
    except Rejected as error:
        # An earlier request with this id may have got through after all.
        if dashboard.ask(f"/api/jobs/{progress.job_id}") is None:
            return _finish(database, job, f"Ray rejected it: {error}")
    log.info("job %s is submitted to cluster %s", job.name, cluster.name)
    return 0


def _runtime_env(database: Database, job: Row, cluster: Row) -> dict[str, Any]:
    runtime_env = job.body["runtime_env"]
    inherited = environment.for_job(database.private(job.uid)["environment"], cluster.body)
    added = {**inherited, **environment.resolve(database, job.body)}
    if job.body.get("outputs"):
        added["RAYINFRA_COLLECT_TO"] = str(database.folder.job_outputs(job.uid))
    declared = runtime_env.get("env_vars") or {}
    return with_env(runtime_env, {k: value for k, value in added.items() if k not in declared})


def _upload(dashboard: Dashboard, bundle: Path) -> str:
    name = f"_ray_pkg_{bundle.name.replace('-', '')}"
    path = f"/api/packages/gcs/{name}"
    # Asking also keeps Ray from dropping the package before the job starts.
    if dashboard.ask(path) is None:
        dashboard.ask(path, "PUT", bundle.read_bytes(), _SUBMISSION_SECONDS)
    return f"gcs://{name}"


def _follow(database: Database, job: Row, cluster: Row | None) -> float:
    progress = JobProgress.of(job)
    head = ClusterState.of(cluster).head if cluster else None
    if cluster is None or head is None or head.id != progress.head:
        return _lose(database, job, cluster)
    dashboard, path = Dashboard.of(database, cluster), f"/api/jobs/{progress.job_id}"
    info = dashboard.ask(path)
    if info is None and progress.state is JobState.PENDING:
        return _submit(database, job, cluster, dashboard)
    if info is None:
        return _finish(database, job, "it was removed from Ray")
    if info["status"] not in UNFINISHED_IN_RAY:
        return _finish(database, job, _cause(database, job, info), JobState(info["status"].lower()))
    if progress.state.finished:
        dashboard.ask(f"{path}/stop", "POST")
        return 2 * _WAITING_SECONDS
    state = JobState(info["status"].lower())
    if (state, "") != (progress.state, progress.message):
        with editing_job(database, job.name, job.uid) as (_, progress):
            if not progress.state.finished:
                progress.state, progress.message = state, ""
    # Noticing the end adds a small share to the job's time, however long that is.
    return min(max((time.time() - info["start_time"] / 1000) / 40, 0.05), 1)


def _lose(database: Database, job: Row, cluster: Row | None) -> float:
    progress = JobProgress.of(job)
    if cluster and ClusterState.of(cluster).node(progress.head):
        return _WAITING_SECONDS  # until the driver, too, has been ended
    if cluster is None or cluster.deleting:
        cause = "was deleted"
    else:
        cause = "was suspended" if cluster.body.get("suspend") else "lost its head"
    return _finish(database, job, f"its cluster {progress.cluster} {cause}")


def _cause(database: Database, job: Row, info: dict[str, Any]) -> str:
    secrets = list((job.body["runtime_env"].get("env_vars") or {}).values())
    with suppress(environment.MissingSecret):
        secrets += environment.resolve(database, job.body).values()
    return cause(str(info.get("message") or ""), secrets)


def _explain(database: Database, job: Row, message: str) -> None:
    with editing_job(database, job.name, job.uid) as (_, progress):
        if not progress.state.finished:
            progress.message = message


def _finish(database: Database, job: Row, message: str, state: JobState = JobState.FAILED) -> float:
    with editing_job(database, job.name, job.uid) as (_, progress):
        progress.finish(state, message)
        progress.over = True
        if state is not JobState.FAILED and not job.deleting:
            progress.state, progress.message = state, message  # Ray's word, even after a stop
    log.info("job %s %s", job.name, progress.state)
    return math.inf


def _delete(database: Database, job: Row, cluster: Row | None) -> float:
    with editing_job(database, job.name, job.uid) as (job, progress):
        progress.give_up(JobState.STOPPED, "it was deleted")
    if cluster and cluster.controller == job.uid:
        delete_cluster(database, cluster)
        return _WAITING_SECONDS
    since_end = time.time() - (progress.ended_at or 0)
    if not progress.over and since_end < _STOP_SECONDS:
        return min(_advance(database, job, cluster), _RETRY_SECONDS)
    if 0 <= since_end < _LINGER_SECONDS:
        return _LINGER_SECONDS - since_end
    database.folder.job_log(job.uid).unlink(missing_ok=True)
    database.folder.job_outputs(job.uid).unlink(missing_ok=True)
    database.remove(job.uid)
    log.info("job %s is gone", job.name)
    return math.inf
