"""Writing a manifest."""

from rayinfra.applying.step import Step
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.kinds.named_object.planning import ObjectChange
from rayinfra.planning.changes import Action


def build(step: Step, change: ObjectChange) -> None:
    if change.live and change.action is Action.UPDATE:
        named_object.update(step, change, change.live)
    else:
        named_object.create(step, change)
