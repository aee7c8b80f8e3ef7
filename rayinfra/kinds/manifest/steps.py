"""Writing a manifest."""

from collections.abc import Collection
from typing import Protocol, runtime_checkable

from rayinfra.applying.secret_names import is_read_by_name
from rayinfra.applying.step import Step
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.kinds.named_object.planning import ObjectChange, ObjectRemoval
from rayinfra.planning.changes import Action


@runtime_checkable
class _NamesRights(Protocol):
    def authorize_named(self, needs: Collection[tuple[str, str]], name: str) -> None: ...


def check(step: Step, change: ObjectChange | ObjectRemoval) -> None:
    if change.action is Action.NO_OP:
        return
    needs = [need for need in change.permissions() if is_read_by_name(step.backend, need[1])]
    if needs and isinstance(step.backend, _NamesRights):
        step.backend.authorize_named(needs, change.name)


def build(step: Step, change: ObjectChange) -> None:
    if change.live and change.action is Action.UPDATE:
        named_object.update(step, change, change.live)
    else:
        named_object.create(step, change)
