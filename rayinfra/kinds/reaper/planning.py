"""Planning the reaper, wherever another change relies on it."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from rayinfra.capacity.usage import Use
from rayinfra.planning.changes import Action, Bodiless, Planned
from rayinfra.planning.context import Context
from rayinfra.protocols import Backend, Reaper, Rendered


@frozen(kw_only=True, repr=False)
class ReaperChange(Bodiless):
    sweeps = True
    reaper: Reaper

    def fingerprint(self) -> object:
        return None if self.action is Action.NO_OP else "install"

    def footprint(self, context: Context) -> Iterable[Use]:
        is_new = self.action is Action.CREATE
        return [Use(bookkeeping=[Rendered("reaper", self.name, {})])] * is_new


def with_reaper(backend: Backend, context: Context, changes: Sequence[Planned]) -> list[Planned]:
    reaper, swept = backend.reaper, [change for change in changes if change.swept]
    if not (reaper and swept):
        return list(changes)
    address, pending = f"reaper.{reaper.name}", reaper.pending()
    if not pending:
        relied_on = any(change.action is not Action.NO_OP for change in swept)
        change = ReaperChange(address, Action.NO_OP, reaper.name, wait=relied_on, reaper=reaper)
    else:
        change = ReaperChange(
            address,
            Action.UPDATE if reaper.installed() else Action.CREATE,
            reaper.name,
            f"{swept[0].address} needs it, and {pending}",
            rules=("one small pod that no stack owns, kept until `rayinfra reap --uninstall`",),
            reaper=reaper,
        )
    return [change, *changes]
