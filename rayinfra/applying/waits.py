"""The things that steps wait for. None of them holds the stack's lock."""

from __future__ import annotations

from rayinfra.applying.events import EventKind
from rayinfra.applying.results import StepFailed
from rayinfra.applying.session import DELETION_SECONDS, START_SECONDS, Session
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.errors import Unanswered
from rayinfra.lifecycle.live import JOB, Live
from rayinfra.protocols import Obstacle, Reaper

_REAPER_SECONDS = 300
_STOP_SECONDS = 120
_USUAL_DELETION_SECONDS = 10


def until_ready(session: Session, address: str, cluster: Live, suspended: bool = False) -> Live:
    limit = session.start_limits.get(address, START_SECONDS)
    wait = session.wait(address, "it to be suspended" if suspended else "it to be ready", limit)
    for current in session.tracker.follow(cluster):
        status = current.cluster
        if current.deleting:
            break
        if status.ready and status.shape.suspended == suspended:
            return current
        if status.shape.suspended and not suspended:
            wait.restart()
        wait.check(session.backend.obstacles(current))
    raise StepFailed(f"cluster {cluster.name} was deleted before it was ready. Apply again.")


def until_gone(session: Session, address: str, live: Live) -> None:
    """Names are reused, so this waits for the uid."""
    wait = session.wait(address, f"{live.name} to go", DELETION_SECONDS)
    for current in session.tracker.follow(live):
        held = [name for name in current.finalizers if name != "foregroundDeletion"]
        slow = wait.elapsed > _USUAL_DELETION_SECONDS
        if held:
            wait.causes = [f"it is held by the finalizer {', '.join(held)}"]
        wait.check(map(Obstacle, wait.causes) if held and slow else ())


def until_settled(session: Session, address: str, job: Live) -> None:
    """Stop what a finished job may still be running, and wait until that is known to have ended."""
    wait = session.wait(address, f"{job.name} to end in Ray", _STOP_SECONDS)
    current: Live | None = job
    while current is not None and current.uid == job.uid:
        try:
            if stopping.settle(session.backend, current):
                return
            wait.check()
        except Unanswered as error:
            wait.check([Obstacle(f"Ray does not say whether {job.name} has ended ({error})")])
        session.tracker.pause()
        current = session.backend.get(JOB, job.name)


def until_reaper_ready(session: Session, address: str, reaper: Reaper) -> None:
    wait = session.wait(address, "it to be ready", _REAPER_SECONDS)
    while obstacles := reaper.obstacles():
        if session.settings.no_wait:
            message = f"not ready yet ({obstacles[0].message}); `rayinfra status` shows when it is"
            session.emit(EventKind.PROGRESS, address, message)
            return
        wait.check(obstacles)
        session.tracker.pause()
