"""When things are due to go. Pure: the time and the activity are passed in."""

from __future__ import annotations

from dataclasses import dataclass

from rayinfra.lifecycle.activity import Activity
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.live import IDLE_SINCE, JobState, Live
from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, Stage

# The value of the IDLE_SINCE mark while the cluster has work whose end will leave no time behind.
NOT_YET = "busy"


@dataclass(frozen=True)
class Expiry:
    at: float
    reason: str
    even_if_busy: bool = False


def idle_ttl(cluster: Live) -> int | None:
    """The longest claim's, on a shared cluster."""
    claimed = Claims.of(cluster).idle_ttl
    return claimed if claimed is not None or not cluster.stamp else cluster.stamp.idle_ttl


def due(cluster: Live, activity: Activity, now: float) -> Expiry | None:
    """When the cluster goes if nothing changes; None if that is never."""
    stamp = cluster.stamp
    if stamp is None:
        return None
    rules = []
    if stamp.ttl is not None and (stamp.force_ttl or not activity.busy):
        reason = f"its ttl of {format_duration(stamp.ttl)} has passed"
        rules.append(Expiry(cluster.created_at + stamp.ttl, reason, stamp.force_ttl))
    limit = idle_ttl(cluster)
    if limit is not None and not activity.busy:
        mark = cluster.marks.get(IDLE_SINCE, "0")
        since = max(activity.last_active, now if mark == NOT_YET else float(mark))
        reason = f"it has been idle for its idle_ttl of {format_duration(limit)}"
        rules.append(Expiry(since + limit, reason))
    return min(rules, key=lambda rule: rule.at, default=None)


def stages(job: Live) -> list[tuple[float, Stage]]:
    """A finished job's deletion stages, each with its time. Anything but success is failure."""
    stamp, status = job.stamp, job.job
    if stamp is None or not status.state.finished:
        return []
    side = stamp.on_success if status.state is JobState.SUCCEEDED else stamp.on_failure
    return [((status.ended_at or job.created_at) + stage.after, stage) for stage in side]


def outstanding(job: Live, cluster: Live | None) -> list[tuple[float, Stage]]:
    """The stages that still have something to delete. `cluster` is the one that the job names."""
    own = cluster if cluster and cluster.is_kept_by(job) else None

    def is_left(stage: Stage) -> bool:
        if stage.target == JOB_ITSELF or own is None:
            return stage.target == JOB_ITSELF
        workers = own.cluster.shape.workers.values()
        return stage.target == OWN_CLUSTER or any(group.maximum for group in workers)

    return [] if job.deleting else [(at, stage) for at, stage in stages(job) if is_left(stage)]
