"""Planning a Secret that may not be read, as on a pull request."""

from __future__ import annotations

from collections.abc import Sequence

from rayinfra.applying.step import Step
from rayinfra.kinds.named_object.planning import ObjectChange
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.planning.changes import Action, Bodiless, Planned
from rayinfra.planning.context import Context
from rayinfra.protocols import Backend

_CHECKED_LATER = "you may not read it, so it is checked at apply"


class Unread(Bodiless):
    """What the stack's own record of its Secrets leads one to expect."""

    def fingerprint(self) -> object:
        return None


def with_unread(backend: Backend, context: Context, changes: Sequence[Planned]) -> list[Planned]:
    unread, options = dict(context.snapshot.unread), context.options
    if not unread:
        return list(changes)

    def reviewed(change: Planned) -> Planned:
        if not isinstance(change, ObjectChange):
            return change
        exists = unread.pop((change.rendered.kind, change.name), None)
        if exists is None:
            return change
        action = Action.REPLACE if change.address in options.replace else Action.NO_OP
        action = action if exists else Action.CREATE
        return Unread(change.address, action, change.name, _CHECKED_LATER, wait=True)

    found = list(map(reviewed, changes))
    for (_, name), exists in unread.items():
        address = f"secret.{name}"
        leaves = options.destroy or address not in context.graph.resources
        if exists and leaves and (not options.target or address in options.target):
            reason = "; ".join(filter(None, [context.removal_reason, _CHECKED_LATER]))
            found.append(Unread(address, Action.DELETE, name, reason))
    return found


def refuse(step: Step, change: Unread) -> None:
    raise Forbidden(
        f"this apply is forbidden: you cannot get the Secret {change.name}. Nothing was written. "
        "Ask for the Role that `rayinfra roles` prints."
    )
