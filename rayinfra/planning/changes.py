"""A planned change: what users are shown, and what the engine reads of every kind's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, ClassVar

from attrs import field, frozen

from rayinfra.capacity.usage import Use
from rayinfra.lifecycle.live import Live, Shape
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.diff import FieldChange
from rayinfra.planning.expiry_rules import SIDES
from rayinfra.protocols import Body, Dialect


class Action(StrEnum):
    NO_OP = "no-op"
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    REUSE = "reuse"
    RELEASE = "release"


# How long a cluster may take to be ready, unless what `uses` it says otherwise.
START_SECONDS = 1800
CREATES, REMOVES = (Action.CREATE, Action.REPLACE), (Action.DELETE, Action.RELEASE)
_VERBS = {
    Action.CREATE: ("create",),
    Action.UPDATE: ("update",),
    Action.REPLACE: ("delete", "create"),
    Action.DELETE: ("delete",),
}


@frozen
class Change:
    """What apply would do to one resource."""

    address: str
    action: Action
    # The live name.
    name: str
    reason: str = ""
    fields: tuple[FieldChange, ...] = ()
    # What is created, in short.
    summary: Mapping[str, str] = field(factory=dict)
    # When it goes, and by whom.
    rules: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The work that it would end. Apply refuses unless forced.
    busy: tuple[str, ...] = ()

    @property
    def actions(self) -> list[str]:
        """As in Terraform's JSON."""
        return ["delete", "create"] if self.action is Action.REPLACE else [self.action.value]


@frozen(kw_only=True, repr=False)
class Planned(Change, ABC):
    """Each kind has subclasses, which add what its steps need."""

    # It stands for a run of the user's work, which its step may submit and wait for.
    is_run: ClassVar[bool] = False
    # It installs what enforces the rules of the `swept` changes.
    sweeps: ClassVar[bool] = False

    # The object that the address stands for now.
    live: Live | None = None
    # The live dependencies, which order its deletion.
    needed: tuple[str, ...] = ()
    # Apply waits for it, although nothing is to be written.
    wait: bool = False
    # It has a rule that only a sweep enforces.
    swept: bool = False
    # The cluster that has to be idle for this change.
    guards: Live | None = None
    # Ray's ids of failed runs that it stops. They do not make a cluster busy.
    ends: frozenset[str] = frozenset()
    # The records of waiting runs that are withdrawn before anything else is written.
    overtakes: tuple[Live, ...] = ()
    # The addresses that it is about to start work on, and how long it waits for each to be ready.
    uses: Mapping[str, float] = field(factory=dict)
    before: Shape | None = None
    after: Shape | None = None

    @abstractmethod
    def permissions(self) -> Iterable[tuple[str, str]]:
        """Each (verb, kind of object) that its steps need."""

    @abstractmethod
    def fingerprint(self) -> object:
        """What a saved plan relies on: no status, no version, nothing of the autoscaler's."""

    @abstractmethod
    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        """Its fields for the plan's JSON, with secrets masked."""

    def footprint(self, context: Any) -> Iterable[Use]:
        """The objects behind it, from which the plan works out its demand."""
        own = [self.live] if self.live and context.owns(self.live) else []
        return [Use(before=own, after=() if self.action in REMOVES else own)]

    def data(self) -> Mapping[str, Any]:
        """Further keys of its entry in the plan's JSON."""
        return {"policies": policies(self.live.stamp) if self.live and self.live.stamp else None}

    def documents(self, dialect: Dialect, bundle_sizes: dict[str, int]) -> Iterable[Body]:
        """What `render` prints for it. `bundle_sizes` has the code that is printed already."""
        return ()

    def left_undone(self) -> Iterable[str]:
        """What kubectl alone would not do with those documents."""
        return ["has rules that are left to `rayinfra reap`"] * self.swept

    def headline(self, usual: str) -> str:
        """What follows its address in the plan."""
        return usual

    def builds(self, used: bool) -> bool:
        """Whether there is anything to build. `used`: another change `uses` it."""
        return self.action is not Action.NO_OP or self.wait

    @property
    def tears_down(self) -> bool:
        return self.action is Action.REPLACE or self.action in REMOVES

    def writes_to(self, kind: str) -> list[tuple[str, str]]:
        return [(verb, kind) for verb in _VERBS[self.action]]

    def shown(self) -> Change:
        return Change(*(getattr(self, name) for name in Change.__match_args__))


class Bodiless(Planned):
    """A change that writes no object of the stack."""

    def permissions(self) -> Iterable[tuple[str, str]]:
        return ()

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return {}


def policies(stamp: Stamp) -> dict[str, Any]:
    """When something goes and what protects it, as data. Durations are in seconds."""
    names = ["prevent_destroy", *(("timeout", "start_timeout") if stamp.run else ())]
    found = {name: getattr(stamp, name) for name in (*names, "ttl", "idle_ttl", "force_ttl")}
    for side in SIDES if stamp.run else ():
        found[side] = [{"delete": s.target, "after": s.after} for s in getattr(stamp, side)]
    return found
