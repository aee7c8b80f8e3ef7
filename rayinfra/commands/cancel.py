"""Stopping a job."""

from rayinfra.applying.results import ResourceResult
from rayinfra.applying.step import Step
from rayinfra.kinds.job import handed_over, waiting
from rayinfra.kinds.job.runs import submitted_runs
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.live import JobState, Live
from rayinfra.lifecycle.records import Outcome, remember
from rayinfra.lifecycle.store import gone_is_conflict, retry_conflicts


def cancel(step: Step) -> ResourceResult:
    def stop_latest() -> tuple[Outcome, Live | None]:
        handed_over.cancel(step)
        found = submitted_runs(step.backend, step.stack, step.address)
        assert found.outcome
        with gone_is_conflict():  # it has ended, and may have been retried
            job = found.job and stopping.abort(step.backend, found.job, "it was cancelled")
        return found.outcome, job

    before, job = retry_conflicts(stop_latest)
    if job is None:
        return waiting.job_result(step.address, before)
    job = waiting.until_settled(step, job)
    queued = before.state is JobState.QUEUED
    kept = remember(step.backend, job, create=queued)
    if queued:
        # It would keep its place in the queue, and get a cluster when its turn came.
        named_object.delete(step, job)
    outcome = kept if kept and kept.state is not job.job.state else Outcome.of_job(job)
    return waiting.job_result(step.address, outcome, job.job.dashboard_url)
