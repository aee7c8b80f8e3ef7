"""Where a job stands."""

from rayinfra.kinds.job.runs import Runs
from rayinfra.lifecycle import expiry
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.live import JobState
from rayinfra.planning.expiry_rules import describe_target
from rayinfra.resources.jobs import Job
from rayinfra.status import ResourceStatus, View, when


def describe(view: View, address: str) -> list[ResourceStatus]:
    runs, now = Runs.of(view.context.owned.get(address, [])), view.context.snapshot.now
    outcome, job = runs.outcome, runs.job
    if outcome is None:
        declared = isinstance(view.context.graph.resources.get(address), Job)
        return [ResourceStatus(address, JobState.NOT_STARTED)] * declared
    coming = [(at, stage) for at, stage in expiry.stages(job) if at > now] if job else []
    status = ResourceStatus(
        address,
        outcome.state,
        outcome.name,
        ""
        if outcome.state in (JobState.RUNNING, JobState.SUCCEEDED)
        else view.secrets.mask(outcome.message),
        outcome.cluster_name or None,
        outcome.job_id or None,
        job.job.dashboard_url or None if job else None,
        expires_at=format_time(coming[0][0]) if coming else None,
        expiry="; ".join(f"delete {describe_target(s)} {when(at, now)}" for at, s in coming),
    )
    return [status]
