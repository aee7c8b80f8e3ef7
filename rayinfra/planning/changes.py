"""A planned change: what users are shown, and what apply needs to carry it out."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum

from attrs import field, frozen

from rayinfra.lifecycle.live import Live, Shape
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.diff import Diff, FieldChange
from rayinfra.protocols import Rendered, Submission
from rayinfra.resources.base import Resource
from rayinfra.resources.code import Code

# Kinds of work that are no kinds of object.
SHARED, EXISTING, REAPER = "shared", "existing", "reaper"


class Action(StrEnum):
    NO_OP = "no-op"
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    REUSE = "reuse"
    RELEASE = "release"


@frozen
class Work:
    kind: str
    # None if it is no longer declared, or is being destroyed.
    resource: Resource | None = None
    rendered: Rendered | None = None
    stamp: Stamp | None = None
    # The object as it is now. For a job, its latest run, if that still exists.
    live: Live | None = None
    diff: Diff = field(factory=Diff)
    # The live dependencies, which order its deletion.
    needed: tuple[str, ...] = ()
    # Apply waits for it, although nothing is to be written.
    wait: bool = False
    # It has a rule that only a sweep enforces.
    swept: bool = False
    # The cluster that has to be idle for this change.
    guards: Live | None = None
    before: Shape | None = None
    after: Shape | None = None

    # Of a job:
    record: Live | None = None
    doomed: tuple[Live, ...] = ()
    submission: Submission | None = None
    code: Code | None = None

    # Of a shared cluster: it is acquired for itself, not just by the jobs that run on it.
    direct: bool = False


@frozen
class Change:
    """What apply would do to one resource."""

    address: str
    action: Action
    # The live name.
    name: str
    _work: Work = field(repr=False, eq=False, alias="work")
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


def work_of(change: Change) -> Work:
    return change._work
