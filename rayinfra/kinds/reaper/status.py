"""Whether the reaper is ready."""

from rayinfra.lifecycle.errors import Forbidden
from rayinfra.protocols import Reaper
from rayinfra.status import ResourceStatus


def describe(reaper: Reaper) -> ResourceStatus:
    address = f"reaper.{reaper.name}"
    try:
        problems = [obstacle.message for obstacle in reaper.obstacles()]
    except Forbidden:
        problems = ["it is not ready"]
    return ResourceStatus(
        address, "starting" if problems else "ready", reaper.name, "; ".join(problems)
    )
