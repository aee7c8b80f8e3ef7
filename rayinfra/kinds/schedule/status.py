"""When a schedule ticks next, and how its latest tick and that tick's jobs stand."""

from rayinfra.kinds.schedule.changes import next_ticks
from rayinfra.kinds.schedule.planning import record_at, unended
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.live import JOB, RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name
from rayinfra.lifecycle.schedules import BACKFILLED, Stored, all_ticks
from rayinfra.lifecycle.waiting import outcome_of
from rayinfra.status import ResourceStatus, View

_OVERDUE_SECONDS = 60


def describe(view: View, address: str) -> list[ResourceStatus]:
    context = view.context
    if address in context.graph.dormant and address not in context.owned:
        return [_job(view, address)]
    record = record_at(context, address)
    return [_schedule(view, address, record)] if record else []


def _schedule(view: View, address: str, record: Live) -> ResourceStatus:
    stored, now = Stored.of(record), view.context.snapshot.now
    definition, ticks = stored.definition, all_ticks(view.backend, record)
    said = [f"next tick at {at}" for at in next_ticks(definition, now)[:1] if not stored.removing]
    due = next(definition.cron.after(stored.last), now)
    if said and now - due > _OVERDUE_SECONDS:
        said.append(
            f"the tick for {definition.cron.format(due)} is {format_duration(now - due, 2)} "
            f"overdue: {view.context.dialect.sweeper} is not running"
        )
    if waiting := sum(tick.state is JobState.WAITING for tick in ticks):
        said.append(f"{waiting} more waiting")
    if ended := [tick for tick in ticks if tick.over]:
        said.append(view.secrets.mask(f"the tick for {ended[-1].scheduled_at} {ended[-1].ending}"))
    state = "deleting" if stored.removing else "paused" if definition.paused else "active"
    return ResourceStatus(address, state, record.name, "; ".join(said), busy=unended(stored))


def _job(view: View, address: str) -> ResourceStatus:
    """Of a job that runs only at ticks: its run in the latest one."""
    backend, context = view.backend, view.context
    owners = [owner for owner, jobs in context.graph.deferred.items() if address in jobs]
    said = f"it runs at the ticks of {' and '.join(owners)}"
    records = filter(None, (record_at(context, owner) for owner in owners))
    ticks = [tick for record in records for tick in all_ticks(backend, record) if tick.started_at]
    if ticks:
        tick = max(ticks, key=lambda tick: (tick.why != BACKFILLED, tick.started_at))
        record = backend.get(RECORD, record_name(tick.done.get(address, tick.name), address))
        if record:
            outcome = outcome_of(record)
            job = backend.get(JOB, outcome.name) if outcome.state is JobState.PENDING else None
            outcome = Outcome.of_job(job) if job else outcome
            failed = outcome.state in (JobState.FAILED, JobState.STOPPED, JobState.SKIPPED)
            cause = f": {view.secrets.mask(outcome.message)}" if failed else ""
            said += f"; this is its run for {tick.scheduled_at}{cause}"
            cluster, job_id = outcome.cluster_name or None, outcome.job_id or None
            return ResourceStatus(address, outcome.state, outcome.name, said, cluster, job_id)
    return ResourceStatus(address, JobState.NOT_STARTED, message=said)
