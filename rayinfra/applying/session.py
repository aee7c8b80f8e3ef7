"""What the steps of one apply share."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from attrs import frozen

from rayinfra.applying.events import Event, EventKind
from rayinfra.applying.holds import Holds, Ticket
from rayinfra.applying.lock import StackLock
from rayinfra.applying.results import ResourceResult, StepFailed
from rayinfra.applying.tracker import Tracker
from rayinfra.lifecycle.clock import format_duration
from rayinfra.planning.plan import Plan
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend, Obstacle
from rayinfra.resources import checks
from rayinfra.resources.units import Duration, seconds

OnEvent = Callable[[Event], None]

START_SECONDS, DELETION_SECONDS = 1800, 600


@frozen
class Settings:
    parallelism: int = 10
    force: bool = False
    no_wait: bool = False
    lock_timeout: Duration = 60
    # Takes the place of each wait's own limit.
    wait_timeout: Duration | None = None
    on_event: OnEvent | None = None
    # For `rayinfra.run`, whose stack no other apply can know.
    unlocked: bool = False

    def __attrs_post_init__(self) -> None:
        checks.check(
            self,
            "apply",
            parallelism=checks.count(1),
            lock_timeout=checks.duration,
            wait_timeout=checks.optional(checks.positive_duration),
        )


class Session:
    def __init__(self, backend: Backend, stack: str, settings: Settings, secrets: Secrets) -> None:
        self.backend, self.stack, self.settings, self.secrets = backend, stack, settings, secrets
        self.interrupted = threading.Event()
        self.tracker = Tracker(backend, self.interrupted)
        self.holds = Holds(backend, stack)
        self._lock = StackLock(
            backend,
            stack,
            seconds(settings.lock_timeout),
            lambda message: self.emit(EventKind.WAITING, "", message),
            self.interrupted,
        )
        self._emitting = threading.Lock()
        self.listener_error: Exception | None = None
        # By address. A step updates its own as it goes, so an interrupted apply can report it.
        self.results: dict[str, ResourceResult] = {}
        # By a cluster's address: the jobs that are yet to be submitted, and the hold for them.
        self.unsubmitted: Counter[str] = Counter()
        self.start_limits: dict[str, float] = {}
        self.tickets: dict[str, Ticket] = {}
        # By a shared cluster's address: the dependencies to store in its claim.
        self.stored_needs: dict[str, tuple[str, ...]] = {}
        # By bundle: code that was zipped at the start, for a job that has to wait for another.
        self.zips: dict[str, bytes] = {}
        # Ray's ids of failed runs that this apply stops.
        self.ending: set[str] = set()

    def writing(self) -> AbstractContextManager[None]:
        return nullcontext() if self.settings.unlocked else self._lock.writing()

    def emit(self, kind: EventKind, address: str, message: str, plan: Plan | None = None) -> None:
        if self.settings.on_event and not self.listener_error:
            text = message if kind is EventKind.LOG else self.secrets.mask(message)
            with self._emitting:
                try:
                    self.settings.on_event(Event(kind, address, text, time.time(), plan))
                except Exception as error:  # a closed pipe, say: detach, and raise it at the end
                    self.listener_error = error
                    self.interrupted.set()

    def wait(self, address: str, what: str, limit: float | None) -> Wait:
        return Wait(self, address, what, seconds(self.settings.wait_timeout) or limit)

    def close(self) -> None:
        self.tracker.close()
        self.holds.close()
        self._lock.close()


class Wait:
    """One wait: it reports each obstacle once, and fails at its limit with the last of them."""

    def __init__(self, session: Session, address: str, what: str, limit: float | None) -> None:
        self._session, self._address, self._what, self._limit = session, address, what, limit
        self._began = time.monotonic()
        self._told: set[str] = set()
        self.causes: list[str] = []

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def restart(self) -> None:
        """Time in a queue does not count, except against a limit that the user gave."""
        if self._session.settings.wait_timeout is None:
            self._began = time.monotonic()

    def check(self, obstacles: Iterable[Obstacle] = ()) -> None:
        found = list(obstacles)
        self.causes = [obstacle.message for obstacle in found] or self.causes
        for obstacle in found:
            if obstacle.fatal:
                raise StepFailed(f"{obstacle.message.rstrip('.')}. Correct it, and apply again.")
            if obstacle.message not in self._told:
                self._told.add(obstacle.message)
                self._session.emit(EventKind.WAITING, self._address, obstacle.message)
        if self._limit is not None and self.elapsed > self._limit:
            cause = f": {'; '.join(self.causes).rstrip('.')}" if self.causes else ""
            raise StepFailed(
                f"gave up waiting for {self._what} after {format_duration(self._limit)}{cause}. "
                "It is left as it is: apply again to go on waiting."
            )
