"""Ending a job before it ends by itself."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from urllib.parse import quote

from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import Conflict, Forbidden, Gone, NoHead, ProviderError
from rayinfra.lifecycle.live import CLUSTER, HEARD, STOPPED, JobState, Live, Word
from rayinfra.lifecycle.messages import cause
from rayinfra.lifecycle.stamps import to_json
from rayinfra.lifecycle.store import Store, refreshed, retry_conflicts

UNFINISHED_IN_RAY = ("PENDING", "RUNNING")
# The mark of a job that no client has started.
UNATTENDED = "unattended"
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


def stop_mark(state: JobState, reason: str, at: float, timed_out: bool = False) -> dict[str, str]:
    return {STOPPED: to_json({"state": state, "reason": reason, "at": at, "timed_out": timed_out})}


def abort(
    store: Store, job: Live, reason: str, failed: bool = False, timed_out: bool = False
) -> Live:
    """Make the job count as ended: stopped, or else failed. `settle` ends it in Ray."""
    state = JobState.FAILED if failed or timed_out else JobState.STOPPED
    reason = explained(store, job, reason) if timed_out else reason  # while its pods are there
    stop = stop_mark(state, reason, store.now(), timed_out)

    def attempt() -> Live:
        current = reread(store, job)
        if current.job.state.finished or (timed_out and not missed_deadline(current, store.now())):
            return current
        return store.abort(current, stop)

    return retry_conflicts(attempt)


def reread(store: Store, job: Live) -> Live:
    if current := refreshed(store, job):
        return current
    raise Gone(f"job {job.name} no longer exists")


def settle(store: Store, job: Live) -> bool:
    """Stop what a finished job may still be running. True once it is known to have ended.

    A job that has succeeded after all is marked so, and has to be read again.
    """
    if job.job.ended_in_ray:
        return True
    word = _stop(store, job)
    if word is None:
        if not store.withdraw(job):
            return False
        # Asked again, because the submitter may have got through just before it was withdrawn.
        word = _stop(store, job)
    if word and word.state is JobState.SUCCEEDED and job.job.state is not JobState.SUCCEEDED:
        with contextlib.suppress(Conflict, Gone):
            store.annotate(job, {HEARD: word.encode()})
        return False
    return word is None or word.state.finished


def rays_word(store: Store, job: Live) -> Word | None:
    """None if Ray lacks the job."""
    cluster = _cluster(store, job)
    return _ask(store, cluster, job) if cluster else None


def _cluster(store: Store, job: Live) -> Live | None:
    return store.get(CLUSTER, job.job.cluster) if job.job.cluster and job.job.job_id else None


def own_cluster(store: Store, job: Live) -> Live | None:
    """The cluster that goes with a job when that is deleted."""
    cluster = store.get(CLUSTER, job.job.cluster) if job.job.own_shape and job.job.cluster else None
    return cluster if cluster and cluster.is_kept_by(job) else None


def _ask(store: Store, cluster: Live, job: Live, stop: bool = False) -> Word | None:
    path = f"/api/jobs/{quote(job.job.job_id, safe='')}"
    try:
        info = store.ask_ray(cluster, path)
        if stop and info and info["status"] in UNFINISHED_IN_RAY:
            store.ask_ray(cluster, f"{path}/stop", "POST")
    except NoHead:
        return None
    if not info:
        return None
    secrets = ((info.get("runtime_env") or {}).get("env_vars") or {}).values()
    at = (info.get("end_time") or 0) / 1000 or store.now()
    return Word(JobState(info["status"].lower()), cause(info.get("message") or "", secrets), at)


def _stop(store: Store, job: Live) -> Word | None:
    """Ray's word from before it was told to stop the job."""
    cluster = _cluster(store, job)
    if cluster is None:
        return None
    try:
        return _ask(store, cluster, job, stop=True)
    except Forbidden:
        # Only a client can grant the token of a job's own cluster, since the operator names that.
        if not (UNATTENDED in job.marks and job.job.timed_out and cluster.controller == job.uid):
            raise
        if not cluster.deleting:
            store.delete(cluster)
        return Word(JobState.RUNNING, "", store.now())
