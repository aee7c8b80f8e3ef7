"""Writing a volume's claim, and saying why it is not bound."""

from rayinfra.applying.step import Step
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.kinds.references import holds_data
from rayinfra.kinds.volume.planning import VolumeChange
from rayinfra.planning.changes import Action

# A claim may be bound only once a pod mounts it, so apply waits just for the provisioner's word.
_FIRST_WORD_SECONDS = 5


def build(step: Step, change: VolumeChange) -> None:
    if change.live and change.action is Action.UPDATE:
        named_object.update(step, change, change.live)
        return
    wait = step.wait("it to be bound", None)
    for claim in step.tracker.follow(named_object.create(step, change)):
        if holds_data(claim) or step.settings.no_wait:
            return
        wait.check(step.backend.obstacles(claim))
        if wait.causes or wait.elapsed > _FIRST_WORD_SECONDS:
            return
