"""Where a job stands."""

from rayinfra.kinds.job.changes import NewRun
from rayinfra.kinds.job.runs import Runs
from rayinfra.lifecycle import expiry, stopping
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.live import CLUSTER, JobState
from rayinfra.lifecycle.records import Outcome, run_of, started_at
from rayinfra.planning.expiry_rules import TARGET_WORDS
from rayinfra.protocols import Backend
from rayinfra.resources.jobs import Job
from rayinfra.status import ResourceStatus, View, is_overdue, when


def describe(view: View, address: str) -> list[ResourceStatus]:
    snapshot = view.context.snapshot
    runs, now = Runs.of(view.context.owned.get(address, [])), snapshot.now
    outcome, job = runs.outcome, runs.job
    if outcome is None or runs.latest is None:
        declared = isinstance(view.context.graph.resources.get(address), Job)
        dormant = address in view.context.graph.dormant
        return [ResourceStatus(address, JobState.NOT_STARTED)] * (declared and not dormant)
    coming = expiry.outstanding(job, snapshot.find(CLUSTER, job.job.cluster)) if job else []
    rules = [f"delete {TARGET_WORDS[stage.target]} {when(at, now)}" for at, stage in coming]
    overdue = any(is_overdue(at, now) for at, _ in coming)
    if job and (missed := stopping.missed_deadline(job, now)):
        rules, overdue = [f"{missed}, and has not been stopped"], True
    began, change = started_at(runs.latest), view.changes.get(address)
    # Another attempt at the same run makes nothing outdated.
    superseded = isinstance(change, NewRun) and change.run.key != run_of(runs.latest).key
    status = ResourceStatus(
        address,
        outcome.state,
        outcome.name,
        view.secrets.mask(_message(view, runs, outcome)),
        outcome.cluster_name or None,
        outcome.job_id or None,
        job.job.dashboard_url or None if job else None,
        expires_at=format_time(coming[0][0]) if coming else None,
        expiry="; ".join(rules),
        overdue=overdue,
        outdated=f"{change.reason} since this run" if change and superseded else "",
        started_at=format_time(began) if began else None,
        ended_at=format_time(outcome.ended_at) if outcome.ended_at else None,
    )
    return [status]


def _message(view: View, runs: Runs, outcome: Outcome) -> str:
    if outcome.state in (JobState.RUNNING, JobState.SUCCEEDED):
        return ""
    if outcome.state.finished or runs.job is None:
        return why_it_ended(view.backend, runs)
    return view.causes(runs.job) or outcome.message


def why_it_ended(backend: Backend, runs: Runs) -> str:
    """The record may have a cause that the target has forgotten since."""
    assert runs.outcome
    if runs.job is None:
        return runs.outcome.message
    recorded = Outcome.of_record(runs.record) if runs.record else None
    if recorded and (recorded.name, recorded.state) == (runs.job.name, runs.outcome.state):
        return recorded.message
    return stopping.explained(backend, runs.job, runs.outcome.message)
