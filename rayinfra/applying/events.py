"""What apply tells its caller while it runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from enum import StrEnum

from attrs import field, frozen

from rayinfra.planning.plan import Plan
from rayinfra.planning.secrets import Secrets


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


OnEvent = Callable[[Event], None]


class Emitter:
    """Gives the listener one event at a time, with secrets masked."""

    def __init__(self, listener: OnEvent | None, secrets: Secrets) -> None:
        self._listener, self.mask, self._turn = listener, secrets.mask, threading.Lock()
        self.interrupted = threading.Event()
        self.listener_error: Exception | None = None

    def emit(self, kind: EventKind, address: str, message: str, plan: Plan | None = None) -> None:
        if self._listener and not self.listener_error:
            text = message if kind is EventKind.LOG else self.mask(message)
            with self._turn:
                try:
                    self._listener(Event(kind, address, text, time.time(), plan))
                except Exception as error:  # a closed pipe, say: detach, and raise it at the end
                    self.listener_error = error
                    self.interrupted.set()
