"""Stopping a job."""

from rayinfra.applying.results import ResourceResult
from rayinfra.applying.step import Step
from rayinfra.kinds.job import handed_over, waiting
from rayinfra.kinds.job.runs import submitted_runs
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.live import JobState
from rayinfra.lifecycle.records import Outcome, remember


def cancel(step: Step) -> ResourceResult:
    handed_over.cancel(step)
    found = submitted_runs(step.backend, step.stack, address := step.address)
    assert found.outcome
    if found.job is None:
        return waiting.job_result(address, found.outcome)
    job = stopping.abort(step.backend, found.job, "it was cancelled")
    job = waiting.until_settled(step, job)
    queued = found.job.job.state is JobState.QUEUED
    remember(step.backend, job, create=queued)
    if queued:
        # It would keep its place in the queue, and get a cluster when its turn came.
        named_object.delete(step, job)
    return waiting.job_result(address, Outcome.of_job(job), job.job.dashboard_url)
