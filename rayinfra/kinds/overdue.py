"""A rule that is added when it is overdue ends work at once, so it is guarded as a deletion is."""

from dataclasses import replace

from rayinfra.lifecycle import expiry, stopping
from rayinfra.lifecycle.live import STAMP, Live
from rayinfra.lifecycle.stamps import Stamp


def _restamped(live: Live, stamp: Stamp) -> Live:
    return replace(live, marks={**live.marks, STAMP: stamp.encode()})


def stopped_by(job: Live, stamp: Stamp, now: float) -> tuple[str, ...]:
    """The work that a job's new stamp would stop, and its present one does not."""
    missed = stopping.missed_deadline(_restamped(job, stamp), now)
    if not missed or stopping.missed_deadline(job, now):
        return ()
    return (f"job {job.name} is {job.job.state}, and would be stopped: {missed}",)


def ends_cluster(live: Live, stamp: Stamp, now: float) -> bool:
    """Whether a cluster's or a job's new stamp would end a cluster's nodes, busy or not."""

    def due(live: Live) -> set[str]:
        if live.job_status:
            return {stage.target for at, stage in expiry.stages(live) if at <= now}
        rule = live.stamp
        forced = rule and rule.force_ttl and live.created_at + (rule.ttl or 0) <= now
        return {"ttl"} if forced else set()

    return bool(due(_restamped(live, stamp)) - due(live))
