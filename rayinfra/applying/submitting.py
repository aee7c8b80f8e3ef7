"""Submitting a job once, and removing its earlier runs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from attrs import evolve

from rayinfra.applying import guard, inventory, objects, sharing, waits
from rayinfra.applying.holds import Ticket
from rayinfra.applying.objects import changed_meanwhile
from rayinfra.applying.results import StepFailed
from rayinfra.applying.session import Session
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, STAMP, Live
from rayinfra.lifecycle.records import Outcome, record_name, remember, run_of, write_record
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning.changes import Work
from rayinfra.planning.plan import busy_error
from rayinfra.resources.clusters import ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.jobs import Job


def end_runs(session: Session, address: str, runs: Sequence[Live]) -> None:
    """See that earlier runs have ended for certain. Only `force` stops one that is unfinished."""
    for planned in runs:
        run = session.backend.get(JOB, planned.name)
        if run is None or run.uid != planned.uid or run.deleting:
            continue
        if not run.job.state.finished:
            if not session.settings.force:
                raise busy_error({address: [f"job {run.name} is {run.job.state}"]})
            try:
                with session.writing():
                    run = stopping.abort(session.backend, run, "it was stopped by --force")
            except Gone:
                continue
        session.ending.add(run.job.job_id)
        try:
            waits.until_settled(session, address, run)
        except StepFailed:
            if not session.settings.force:
                raise


def delete_runs(session: Session, address: str, runs: Sequence[Live]) -> None:
    for run in runs:
        cluster = (
            session.backend.get(CLUSTER, run.job.cluster)
            if run.job.own_shape and run.job.cluster
            else None
        )
        if cluster and cluster.controller == run.uid and not cluster.deleting:
            guard.require_idle(session, address, cluster)
        objects.delete(session, address, run)


def submit(session: Session, work: Work, stamp: Stamp, earlier: Sequence[Live]) -> Live | Outcome:
    """The live job; or its outcome, if another apply has run it and it is gone already."""
    job = work.resource
    assert isinstance(job, Job)
    end_runs(session, job.address, earlier)
    while True:
        cluster, ticket = _hold_cluster(session, job)
        try:
            with session.writing():
                submitted = _create(session, work, stamp, earlier, cluster)
        finally:
            kept = ticket is None or session.holds.drop(ticket)
        if isinstance(submitted, Live) and submitted.deleting:
            waits.until_gone(session, job.address, submitted)
        elif submitted is not None:
            break
    if not kept and isinstance(job.cluster, SharedCluster):
        # This process stalled for longer than its hold. The job waits for a cluster of that name.
        session.holds.drop(_acquire(session, job, job.cluster)[1])
    return submitted


def _acquire(session: Session, job: Job, shared: SharedCluster) -> tuple[Live, Ticket]:
    needs = session.stored_needs[shared.address]
    cluster, ticket = sharing.acquire(session, shared, needs, job.address, for_job=True)
    if cluster.cluster.shape.suspended and not session.settings.no_wait:
        # It is in a queue, and the job's deadlines must not start there.
        cluster = waits.until_ready(session, shared.address, cluster)
    return cluster, ticket


def _hold_cluster(session: Session, job: Job) -> tuple[Live | None, Ticket | None]:
    if isinstance(job.cluster, ClusterSpec):
        return None, None
    if isinstance(job.cluster, SharedCluster):
        return _acquire(session, job, job.cluster)
    cluster, ticket = session.backend.get(CLUSTER, job.cluster.name), None
    # Someone else's cluster is written to only if a sweep could take it.
    expires = cluster and cluster.stamp and cluster.stamp.expires
    if expires or not isinstance(job.cluster, ExistingCluster):
        ticket = Ticket(job.cluster.name, job.address)
        cluster = session.holds.take(ticket)
    if cluster is None or cluster.deleting:
        raise changed_meanwhile(f"{job.cluster.address} expired or was deleted")
    return cluster, ticket


def _create(
    session: Session, work: Work, stamp: Stamp, earlier: Sequence[Live], cluster: Live | None
) -> Live | Outcome | None:
    """Under the lock. None if the cluster went while the lock was waited for."""
    backend, job = session.backend, work.resource
    assert isinstance(job, Job) and work.submission and stamp.run
    # In this order, because a job's outcome is recorded before the job is deleted.
    existing = backend.get(JOB, stamp.name)
    if existing:
        return _ours(existing, stamp)
    if cluster:
        current = backend.get(CLUSTER, cluster.name)
        if current is None or current.uid != cluster.uid or current.deleting:
            return None
        if work.swept and backend.reaper:
            backend.reaper.admit(cluster.name, cluster.body)
    submission = evolve(work.submission, name=stamp.name)
    if cluster:
        submission = evolve(submission, cluster_name=cluster.name, cluster_body=cluster.body)
    if work.code:
        size = inventory.store_code(session, job.address, stamp.run.bundle, work.code)
        submission = evolve(submission, bundle_size=size)
    outcome = None if stamp.ephemeral else retry_conflicts(lambda: _announce(session, work, stamp))
    if outcome and outcome.state.finished:
        return outcome
    delete_runs(session, job.address, earlier)
    try:
        return backend.create(backend.dialect.render_job(job, submission), {STAMP: stamp.encode()})
    except Conflict:
        return None  # a response was lost: the next round reads what it made


def _ours(job: Live, stamp: Stamp) -> Live:
    if job.stamp is None or (job.stamp.stack, job.stamp.address) != (stamp.stack, stamp.address):
        raise changed_meanwhile(f"someone else created a job named {job.name}")
    return job


def _announce(session: Session, work: Work, stamp: Stamp) -> Outcome:
    """Give the job's record to this submission, unless another apply has gone past the plan."""
    assert stamp.run
    record = session.backend.get(RECORD, record_name(stamp.stack, stamp.address))
    if record is not None:
        outcome, recorded = Outcome.of_record(record), run_of(record)
        if outcome.name == stamp.name:
            return outcome
        if recorded.order >= stamp.run.order:
            raise changed_meanwhile("another apply submitted it")
    elif work.record is not None:
        raise changed_meanwhile("another apply destroyed it")
    write_record(session.backend, stamp, Outcome(stamp.name), record)
    return Outcome(stamp.name)


def remove(session: Session, address: str, work: Work, forget: bool) -> None:
    """Delete a job's runs. With `forget`, its record goes too, last, so a rerun finds the rest."""
    backend = session.backend
    end_runs(session, address, work.doomed)
    with session.writing():
        for planned in work.doomed:
            run = backend.get(JOB, planned.name)
            if run and run.uid == planned.uid and run.job.state.finished:
                remember(backend, run, log_tail="" if forget else None)
        delete_runs(session, address, work.doomed)
    for run in work.doomed:
        objects.see_gone(session, address, run)

    def delete_record() -> None:
        record = backend.get(RECORD, record_name(session.stack, address))
        known = [run_of(live).order for live in (*work.doomed, work.record) if live]
        if record and run_of(record).order > max(known):
            raise changed_meanwhile("another apply submitted it")
        if record:
            with contextlib.suppress(Gone):
                backend.delete(record)

    if forget:
        with session.writing():
            retry_conflicts(delete_record)
