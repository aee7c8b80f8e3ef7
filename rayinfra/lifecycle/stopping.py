"""Ending a job before it ends by itself."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from urllib.parse import quote

from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import Forbidden, Gone, NoHead, ProviderError
from rayinfra.lifecycle.live import CLUSTER, JOB, STOPPED, JobState, Live
from rayinfra.lifecycle.stamps import to_json
from rayinfra.lifecycle.store import Store, retry_conflicts

UNFINISHED_IN_RAY = ("PENDING", "RUNNING")
# The mark of a job that no client has started.
UNATTENDED = "unattended"
CLUSTER_LOST = "its cluster was deleted while it ran"
_CAUSE = ". The cause: "


def missed_deadline(job: Live, now: float) -> str:
    """The deadline that an unfinished job has missed, in words; empty if there is none."""
    stamp, status = job.stamp, job.job
    if not stamp or status.started_at is None or status.ended_in_ray:
        return ""
    elapsed = now - status.started_at
    if status.state is JobState.PENDING and stamp.start_timeout and elapsed > stamp.start_timeout:
        return (
            f"it did not start within its start_timeout of {format_duration(stamp.start_timeout)}"
        )
    active = status.state in (JobState.PENDING, JobState.RUNNING)
    if active and stamp.timeout and elapsed > stamp.timeout:
        return f"it ran past its timeout of {format_duration(stamp.timeout)}"
    return ""


def enforce(
    store: Store, job: Live, now: float, cluster_seen: bool, dry_run: bool = False
) -> tuple[Live, str]:
    """End a job that is past a deadline, or has lost its cluster; and say why, if so."""
    status, missed = job.job, missed_deadline(job, now)
    # KubeRay calls a job running for good once the cluster that it selects is gone.
    unseen = status.state is JobState.RUNNING and status.own_shape is None and not cluster_seen
    lost = unseen and store.get(CLUSTER, status.cluster) is None
    reason = missed or (CLUSTER_LOST if lost else "")
    if reason and not dry_run:
        job = abort(store, job, reason, failed=True, timed_out=bool(missed))
    return job, reason


def explained(store: Store, job: Live, message: str, known: Sequence[str] = ()) -> str:
    """The message of a job's end, with what kept it from starting if that is why it ended."""
    if _CAUSE in message:
        return message
    status = job.job
    unfinished = status.state is JobState.PENDING
    if not known and (unfinished or (status.state is JobState.FAILED and not status.ended_in_ray)):
        with contextlib.suppress(ProviderError):  # its end matters more
            known = abilities.causes(store, job)
    news = [cause for cause in known if cause.rstrip(".") not in message]
    return f"{message.rstrip('.')}{_CAUSE}{'; '.join(news)}" if news else message


def abort(
    store: Store, job: Live, reason: str, failed: bool = False, timed_out: bool = False
) -> Live:
    """Make the job count as ended: stopped, or else failed. `settle` ends it in Ray."""
    state = JobState.FAILED if failed or timed_out else JobState.STOPPED
    reason = explained(store, job, reason) if timed_out else reason  # while its pods are there
    stop = to_json({"state": state, "reason": reason, "at": store.now(), "timed_out": timed_out})

    def attempt() -> Live:
        current = store.get(JOB, job.name)
        if current is None or current.uid != job.uid:
            raise Gone(f"job {job.name} no longer exists")
        if current.job.state.finished or (timed_out and not missed_deadline(current, store.now())):
            return current
        return store.abort(current, {STOPPED: stop})

    return retry_conflicts(attempt)


def settle(store: Store, job: Live) -> bool:
    """Stop what a finished job may still be running. True once it is known to have ended."""
    status = job.job
    if status.ended_in_ray:
        return True
    in_ray = _ask(store, job)
    if in_ray is None:
        # Asked again, because the submitter may have got through just before it was withdrawn.
        return store.withdraw(job) and _ask(store, job) not in UNFINISHED_IN_RAY
    return in_ray not in UNFINISHED_IN_RAY


def _ask(store: Store, job: Live) -> str | None:
    """The job's status in Ray, which is told to stop it if it runs. None if Ray lacks the job."""
    status = job.job
    cluster = store.get(CLUSTER, status.cluster) if status.cluster and status.job_id else None
    if cluster is None:
        return None
    path = f"/api/jobs/{quote(status.job_id, safe='')}"
    try:
        info = store.ask_ray(cluster, path)
        if info and info["status"] in UNFINISHED_IN_RAY:
            store.ask_ray(cluster, f"{path}/stop", "POST")
    except NoHead:
        return None
    except Forbidden:
        # Only a client can grant the token of a job's own cluster, since the operator names that.
        if not (UNATTENDED in job.marks and status.timed_out and cluster.controller == job.uid):
            raise
        if not cluster.deleting:
            store.delete(cluster)
        return "RUNNING"
    return str(info["status"]) if info else None
