"""Whether the reaper does its work."""

from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.protocols import MonitoredReaper, Reaper, ReaperHealth
from rayinfra.status import ResourceStatus


def describe(reaper: Reaper, needed: bool) -> list[ResourceStatus]:
    """`needed`: something that the stack has now relies on it, so an apply would see to it."""
    address, health = f"reaper.{reaper.name}", _health(reaper)
    by = "`rayinfra apply`" if needed else "An apply that needs it"
    if health is None:
        message = f"it is not installed, so nothing expires. {by} installs it."
        return [ResourceStatus(address, "absent", None, message)] * needed
    state = "broken" if health.faults else "starting" if health.obstacles else "ready"
    remarks = [*health.faults, *health.obstacles, *filter(None, [health.trouble])]
    message = "; ".join(remark.rstrip(".") for remark in remarks)
    return [
        ResourceStatus(
            address,
            state,
            reaper.name,
            f"{message}. {by} repairs it." if health.faults else message,
            swept_at=format_time(health.swept_at) if health.swept_at else None,
        )
    ]


def _health(reaper: Reaper) -> ReaperHealth | None:
    if isinstance(reaper, MonitoredReaper):
        return reaper.health()
    if not reaper.installed():
        return None
    try:
        return ReaperHealth(obstacles=tuple(obstacle.message for obstacle in reaper.obstacles()))
    except Forbidden:
        return ReaperHealth(obstacles=("it is not ready",))
