"""Seeing a job to its end: by Ray's word where the platform does not give that, or by force."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from rayinfra.lifecycle import expiry, stopping
from rayinfra.lifecycle.errors import Forbidden, ProviderError, Unanswered
from rayinfra.lifecycle.live import CLUSTER, HEARD, SETTLED, STOPPED, JobState, Live
from rayinfra.lifecycle.stamps import JOB_ITSELF
from rayinfra.lifecycle.store import Store, retry_conflicts

CLUSTER_LOST = "its cluster was deleted while it ran"
# How long the platform may take to close a job that has ended in Ray: its log is being copied.
LINGER_SECONDS = 30


def supervise(
    store: Store, job: Live, now: float, cluster_seen: bool, dry_run: bool = False
) -> tuple[Live, str]:
    """The job with Ray's word; ended, with the reason, if past a deadline or without a cluster."""
    known = _with_rays_word(store, job, now)
    job = known if dry_run or known is job else keep_word(store, known)
    status, missed = job.job, stopping.missed_deadline(job, now)
    # KubeRay calls a job running for good once the cluster that it selects is gone.
    unseen = status.state is JobState.RUNNING and status.own_shape is None and not cluster_seen
    lost = unseen and store.get(CLUSTER, status.cluster) is None
    reason = missed or (CLUSTER_LOST if lost else "")
    if reason and not dry_run:
        job = stopping.abort(store, job, reason, failed=True, timed_out=bool(missed))
    return job, reason


def as_known(store: Store, job: Live) -> Live:
    """For those who only read. Ray is asked only about a job whose outcome is in doubt."""
    with contextlib.suppress(ProviderError):
        return _with_rays_word(store, job, store.now())
    return job


def keep_word(store: Store, job: Live) -> Live:
    """Store what `as_known` has learnt, since Ray forgets it with its head."""
    learnt = {mark: job.marks[mark] for mark in (HEARD, STOPPED) if mark in job.marks}

    def attempt() -> Live:
        current = stopping.reread(store, job)
        if learnt.keys() <= current.marks.keys() or current.job.job_id != job.job.job_id:
            return current
        # While the platform holds a job open, it would remake a cluster that a stage deletes.
        targets = {stage.target for _, stage in expiry.stages(job)}
        held_open = not current.reported.state.finished and targets - {JOB_ITSELF}
        return (store.abort if held_open else store.annotate)(current, learnt)

    return retry_conflicts(attempt) if learnt else job


def _with_rays_word(store: Store, job: Live, now: float) -> Live:
    decided = job.stamp is None or job.marks.keys() & {HEARD, STOPPED, SETTLED}
    marks = {} if decided else _learn(store, job, now)
    return replace(job, marks={**job.marks, **marks}) if marks else job


def _learn(store: Store, job: Live, now: float) -> dict[str, str]:
    status = job.reported
    if status.word and not status.state.finished:
        return {HEARD: status.word.encode()} if now >= status.word.at + LINGER_SECONDS else {}
    overdue = bool(stopping.missed_deadline(job, now))
    if status.ended_in_ray or not (status.state.finished or overdue):
        return {}
    try:
        word = stopping.rays_word(store, job)
    except Unanswered:
        return {}
    except Forbidden:
        if status.abandoned and status.own_shape is None and not overdue:
            raise
        word = None  # nobody may ever be let into a cluster of its own, and that has to go
    if word is None and status.abandoned:
        return stopping.stop_mark(JobState.FAILED, status.message, status.ended_at or now)
    # After the platform's own deadline, only a success changes the outcome.
    counts = word and (word.state is JobState.SUCCEEDED or not status.timed_out)
    return {HEARD: word.encode()} if word and word.state.finished and counts else {}
