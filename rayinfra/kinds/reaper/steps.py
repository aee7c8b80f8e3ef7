"""Installing the reaper, and waiting until it is ready."""

from rayinfra.applying.events import EventKind
from rayinfra.applying.step import Step
from rayinfra.kinds.reaper.planning import ReaperChange
from rayinfra.planning.changes import Action

_REAPER_SECONDS = 300


def build(step: Step, change: ReaperChange) -> None:
    if change.action is not Action.NO_OP:
        change.reaper.install()
    wait = step.wait("it to be ready", _REAPER_SECONDS)
    while obstacles := change.reaper.obstacles():
        if step.settings.no_wait:
            message = f"not ready yet ({obstacles[0].message}); `rayinfra status` shows when it is"
            step.emit(EventKind.PROGRESS, message)
            return
        wait.check(obstacles)
        step.tracker.pause()
