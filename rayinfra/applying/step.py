"""What a step is given: the target, the lock, and ways to wait and to report."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Self

from attrs import evolve, field, frozen

from rayinfra.applying.events import Emitter, EventKind, OnEvent
from rayinfra.applying.holds import Holds
from rayinfra.applying.intent import Intent
from rayinfra.applying.lock import StackLock
from rayinfra.applying.results import ResourceResult, StepFailed
from rayinfra.applying.waiting import Tracker
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.live import Live
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend, Obstacle
from rayinfra.resources import checks
from rayinfra.resources.units import Duration, seconds

DELETION_SECONDS, _USUAL_DELETION_SECONDS = 600, 10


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
    # Runs are handed over once all steps are done, so no step waits for one.
    detach: bool = False

    def __attrs_post_init__(self) -> None:
        checks.check(
            self,
            "apply",
            parallelism=checks.count(1),
            lock_timeout=checks.duration,
            wait_timeout=checks.optional(checks.positive_duration),
        )
        if self.detach and self.no_wait:
            raise DeclarationError(
                "--detach has every job started in its turn, and --no-wait starts none later. "
                "Give one of them."
            )


@frozen
class Step:
    backend: Backend
    stack: str
    settings: Settings
    events: Emitter
    tracker: Tracker
    holds: Holds
    intent: Intent
    # Empty if the step is about the whole stack.
    address: str = ""
    # Takes each result as soon as it is known, so that an interrupted apply can report it.
    report: Callable[[ResourceResult], None] = lambda _: None
    # The changes that are about to use its resource, and how long each waits for it to be ready.
    users: Mapping[str, float] = field(factory=dict)
    # Ray's ids of failed runs that this apply stops.
    ending: frozenset[str] = frozenset()

    @classmethod
    @contextmanager
    def open(
        cls, backend: Backend, stack: str, settings: Settings, secrets: Secrets
    ) -> Iterator[Self]:
        events = Emitter(settings.on_event, secrets)
        lock = StackLock(
            backend,
            stack,
            seconds(settings.lock_timeout),
            lambda message: events.emit(EventKind.WAITING, "", message),
            events.interrupted,
        )
        with (
            closing(lock),
            closing(Intent(backend, stack, lock)) as intent,
            closing(Holds(backend, stack)) as holds,
            closing(Tracker(backend, events.interrupted)) as tracker,
        ):
            yield cls(backend, stack, settings, events, tracker, holds, intent)

    def at(self, address: str) -> Self:
        return evolve(self, address=address)

    def writing(self) -> AbstractContextManager[None]:
        """Hold the stack's lock. Raises `Overtaken` if a later command wants something else."""
        return nullcontext() if self.settings.unlocked else self.intent.writing(self.address)

    def emit(self, kind: EventKind, message: str) -> None:
        self.events.emit(kind, self.address, message)

    def wait(self, what: str, limit: float | None) -> "Wait":
        """Nothing holds the stack's lock while it waits."""
        return Wait(self, what, seconds(self.settings.wait_timeout) or limit)

    def until_gone(self, live: Live) -> None:
        """Names are reused, so this waits for the uid."""
        wait = self.wait(f"{live.name} to go", DELETION_SECONDS)
        for current in self.tracker.follow(live):
            slow = wait.elapsed > _USUAL_DELETION_SECONDS
            if held := held_up(current):
                wait.causes = [held]
            wait.check(map(Obstacle, wait.causes) if held and slow else ())


def held_up(live: Live) -> str:
    """What an object's deletion waits for, other than its own children."""
    held = [name for name in live.finalizers if name != "foregroundDeletion"]
    return f"it is held by the finalizer {', '.join(held)}" if held else ""


class Wait:
    """One wait: it reports each obstacle once, and fails at its limit with the last of them."""

    def __init__(self, step: Step, what: str, limit: float | None) -> None:
        self._step, self._what, self._limit = step, what, limit
        self._began = time.monotonic()
        self._told: set[str] = set()
        self.causes: list[str] = []

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def restart(self) -> None:
        """Time in a queue does not count, except against a limit that the user gave."""
        if self._step.settings.wait_timeout is None:
            self._began = time.monotonic()

    def check(self, obstacles: Iterable[Obstacle] = ()) -> None:
        found = list(obstacles)
        self.causes = [obstacle.message for obstacle in found] or self.causes
        for obstacle in found:
            if obstacle.fatal:
                raise StepFailed(f"{obstacle.message.rstrip('.')}. Correct it, and apply again.")
            if obstacle.message not in self._told:
                self._told.add(obstacle.message)
                self._step.emit(EventKind.WAITING, obstacle.message)
        if self._limit is not None and self.elapsed > self._limit:
            cause = f": {'; '.join(self.causes).rstrip('.')}" if self.causes else ""
            raise StepFailed(
                f"gave up waiting for {self._what} after {format_duration(self._limit)}{cause}. "
                "It is left as it is: apply again to go on waiting."
            )
