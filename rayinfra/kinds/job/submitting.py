"""Submitting a job once, and removing its earlier runs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from attrs import evolve

from rayinfra.applying import admission, bookkeeping
from rayinfra.applying.holds import Ticket
from rayinfra.applying.results import StepFailed, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.busy_check import require_idle
from rayinfra.kinds.cluster.steps import until_ready
from rayinfra.kinds.job import inputs
from rayinfra.kinds.job.changes import JobChange, RunChange
from rayinfra.kinds.job.waiting import record_of, recorded, until_settled
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.kinds.shared_cluster.steps import acquire
from rayinfra.lifecycle import history, stopping
from rayinfra.lifecycle.abilities import awake
from rayinfra.lifecycle.attempts import recorded_end
from rayinfra.lifecycle.errors import Conflict, Gone, RayInfraError, Unreachable
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, STAMP, WHY, JobState, Live
from rayinfra.lifecycle.records import Outcome, remember, run_of
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.starting import start
from rayinfra.lifecycle.store import (
    Store,
    delete_if_there,
    refreshed,
    retry_conflicts,
    write_if_there,
)
from rayinfra.lifecycle.supervising import as_known, keep_word
from rayinfra.lifecycle.waiting import Waiting, outcome_of
from rayinfra.planning.changes import Action
from rayinfra.planning.plan import busy_error
from rayinfra.resources.clusters import ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.jobs import Job
from rayinfra.resources.outputs import filled, references


def end_runs(step: Step, runs: Sequence[Live]) -> list[Live]:
    """See that earlier runs have ended for certain. Only `force` stops one that is unfinished."""
    ended = []
    for planned in runs:
        run = refreshed(step.backend, planned)
        if run is None or run.deleting:
            continue
        with contextlib.suppress(Gone):
            run = keep_word(step.backend, as_known(step.backend, run))
        if not run.job.state.finished:
            if not step.settings.force:
                raise busy_error({step.address: [f"job {run.name} is {run.job.state}"]})
            try:
                with step.writing():
                    run = stopping.abort(step.backend, run, "it was stopped by --force")
            except Gone:
                continue
        try:
            ended.append(until_settled(step, run))
        except StepFailed:
            if not step.settings.force:
                raise
    return ended


def delete_runs(step: Step, runs: Sequence[Live]) -> None:
    for run in runs:
        if cluster := stopping.own_cluster(step.backend, run):
            require_idle(step, cluster)
        named_object.delete(step, run)


def submit(step: Step, change: RunChange, stamp: Stamp, earlier: Sequence[Live]) -> Live | Outcome:
    """The live job; or its outcome, if another apply has run it or handed it over."""
    job = change.job
    for run in end_runs(step, earlier):
        if run.job.state is JobState.SUCCEEDED and run_of(run).key == change.run.key:
            raise changed_meanwhile(f"{run.name} has succeeded after all")
        remember(step.backend, run)  # for its history, if it ended with nobody waiting
    while True:
        cluster, ticket = _hold_cluster(step, change)
        try:
            with step.writing():
                submitted = _create(step, change, stamp, earlier, cluster)
        finally:
            kept = ticket is None or step.holds.drop(ticket)
        if isinstance(submitted, Live) and submitted.deleting:
            step.until_gone(submitted)
        elif submitted is not None:
            break
    if not kept and isinstance(job.cluster, SharedCluster):
        # This process stalled for longer than its hold. The job waits for a cluster of that name.
        step.holds.drop(_acquire(step, change, job.cluster)[1])
    return submitted


def retry(step: Step, change: RunChange, stamp: Stamp, earlier: Sequence[Live]) -> Live | Outcome:
    """One that someone else has submitted needs no cluster, and that may have expired since."""
    job = step.backend.get(JOB, stamp.name)
    if job and not job.deleting:
        return _ours(job, stamp)
    return recorded(step, stamp) or submit(step, change, stamp, earlier)


def _acquire(step: Step, change: RunChange, shared: SharedCluster) -> tuple[Live, Ticket]:
    cluster, ticket = acquire(step, shared, change.cluster_needs, step.address, for_job=True)
    if cluster.cluster.shape.suspended and not step.settings.no_wait:
        # It is in a queue, and the job's deadlines must not start there.
        cluster = until_ready(evolve(step.at(shared.address), users=change.uses), cluster)
    return awake(step.backend, cluster), ticket


def _hold_cluster(step: Step, change: RunChange) -> tuple[Live | None, Ticket | None]:
    job = change.job
    if isinstance(job.cluster, ClusterSpec):
        return None, None
    if isinstance(job.cluster, SharedCluster):
        return _acquire(step, change, job.cluster)
    cluster, ticket = step.backend.get(CLUSTER, job.cluster.name), None
    # Someone else's cluster is written to only if a sweep could take it.
    expires = cluster and cluster.stamp and cluster.stamp.expires
    if expires or not isinstance(job.cluster, ExistingCluster):
        ticket = Ticket(job.cluster.name, job.address)
        cluster = step.holds.take(ticket)
    if cluster is None or cluster.deleting:
        raise changed_meanwhile(f"{job.cluster.address} expired or was deleted")
    return awake(step.backend, cluster), ticket


def _create(
    step: Step, change: RunChange, stamp: Stamp, earlier: Sequence[Live], cluster: Live | None
) -> Live | Outcome | None:
    """Under the lock. None if the cluster went while the lock was waited for."""
    backend, job = step.backend, change.job
    # In this order, because a job's outcome is recorded before the job is deleted.
    existing = backend.get(JOB, stamp.name)
    if existing:
        return _ours(existing, stamp)
    if cluster:
        current = refreshed(backend, cluster)
        if current is None or current.deleting:
            return None
        if change.swept and backend.reaper:
            backend.reaper.admit(cluster.name, cluster.body)
    job = evolve(job, env=_env_with_outputs(step, job))
    submission = evolve(change.submission, name=stamp.name)
    if cluster:
        submission = evolve(submission, cluster_name=cluster.name, cluster_body=cluster.body)
    if change.code:
        size = bookkeeping.store_code(step, submission.bundle, change.zipped)
        submission = evolve(submission, bundle_size=size)
    record = None if stamp.ephemeral else record_of(step)
    if record and (stored := Waiting.of(record)) and stored.key == change.run.key:
        return Outcome(stamp.name, JobState.WAITING)
    if outcome := recorded_end(stamp, record):
        return outcome
    require_unchanged(change, stamp, record)
    rendered = backend.dialect.render_job(job, submission)
    for run in (run for run in earlier if run.job.state is JobState.SUCCEEDED):
        if record and not Outcome.of_record(record).state.finished:
            remember(backend, run)
            record = backend.get(RECORD, record.name)

    def create() -> Live:
        delete_runs(step, earlier)
        why = step.events.mask(change.reason) if stamp.name == change.name else "a retry"
        marks = {STAMP: stamp.encode(), **({WHY: why} if why else {})}
        return backend.create(rendered, {**marks, **admission.signature(step, rendered)})

    try:
        started = start(backend, stamp, record, create, inputs.marks(stamp, change.job))
    except Conflict:
        return None  # a response was lost, or another wrote first: the next round reads that
    except RayInfraError as error:
        # With no answer, the request may yet arrive.
        if record and not isinstance(error, Unreachable):
            _give_back(backend, record, stamp)
        raise
    if started is None:
        raise changed_meanwhile("another apply destroyed or replaced it")
    return admission.created(step, rendered, started)


def _env_with_outputs(step: Step, job: Job) -> Any:
    """With the values of the runs that it has waited for."""
    known = {}
    for address in {output.address for output in references(job.env)}:
        record = record_of(step.at(address))
        known[address] = Outcome.of_record(record).outputs if record else None
    return filled(job.env, known)


def _give_back(store: Store, earlier: Live, stamp: Stamp) -> None:
    """A run that was refused has not displaced the success before it."""

    def restore(record: Live) -> None:
        if Outcome.of_record(record) == Outcome(stamp.name) and not store.get(JOB, stamp.name):
            store.annotate(record, {**dict.fromkeys(record.marks), **earlier.marks})

    if Outcome.of_record(earlier).state is JobState.SUCCEEDED:
        with contextlib.suppress(RayInfraError):  # the refusal matters more
            write_if_there(store, RECORD, earlier.name, restore)


def _ours(job: Live, stamp: Stamp) -> Live:
    if job.stamp is None or (job.stamp.stack, job.stamp.address) != (stamp.stack, stamp.address):
        raise changed_meanwhile(f"someone else created a job named {job.name}")
    return job


def require_unchanged(change: RunChange, stamp: Stamp, record: Live | None) -> None:
    """The job's record may go to this submission, unless another apply has gone past the plan."""
    assert stamp.run
    planned = change.runs.record
    if record is None:
        if planned is not None:
            raise changed_meanwhile("another apply destroyed it")
        return
    outcome, run = outcome_of(record), run_of(record)
    is_news = planned is None or planned.version != record.version
    if outcome.name == stamp.name:
        if outcome.state is JobState.SKIPPED and stamp.run.attempt > change.run.attempt:
            raise changed_meanwhile("another apply withdrew its retry")
    elif run.order >= stamp.run.order:
        raise changed_meanwhile("another apply submitted it")
    elif is_news and outcome.state is JobState.SUCCEEDED and run.key == stamp.run.key:
        raise changed_meanwhile(f"{outcome.name} has succeeded after all")


def tear_down(step: Step, change: JobChange) -> None:
    """Delete a job's runs. A deleted job's record goes too, last, so a rerun finds the rest."""
    backend, forget = step.backend, change.action is Action.DELETE
    end_runs(step, change.runs.jobs)
    with step.writing():
        for planned in change.runs.jobs:
            if (run := refreshed(backend, planned)) and run.job.state.finished:
                remember(backend, run, log_tail="" if forget else None)
        delete_runs(step, change.runs.jobs)
    for run in change.runs.jobs:
        named_object.see_gone(step, run)

    def delete_record() -> None:
        record = record_of(step)
        known = [run_of(live).order for live in (*change.runs.jobs, change.runs.record) if live]
        if record and run_of(record).order > max(known):
            raise changed_meanwhile("another apply submitted it")
        # A first run has no history.
        if max(known) > (1, 1):
            history.erase(backend, step.stack, step.address)
        if record:
            delete_if_there(backend, record)

    if forget:
        with step.writing():
            retry_conflicts(delete_record)
