"""What apply tells its caller while it runs."""

from __future__ import annotations

from enum import StrEnum

from attrs import field, frozen

from rayinfra.planning.plan import Plan


class EventKind(StrEnum):
    # The plan that is about to be carried out.
    PLANNED = "planned"
    STARTED = "started"
    # A step has moved on.
    PROGRESS = "progress"
    # Why a step is not moving on.
    WAITING = "waiting"
    # One line of a job's log.
    LOG = "log"
    DONE = "done"
    FAILED = "failed"
    # Something that it depends on has failed.
    SKIPPED = "skipped"
    # Left for a later apply, by `no_wait` or an interruption.
    NOT_STARTED = "not_started"
    INTERRUPTED = "interrupted"


@frozen
class Event:
    kind: EventKind
    # Empty if it is about the whole stack.
    address: str
    message: str
    # Seconds since the epoch, on this machine's clock.
    time: float
    plan: Plan | None = field(default=None, repr=False)
