"""The stack's lock: an expiring record that is held while apply writes, and not while it waits."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from rayinfra.applying import holders
from rayinfra.applying.results import Detached, LockError
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.errors import Conflict, ProviderError
from rayinfra.lifecycle.live import DATA, LOCK, Live
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import Store, put_record, record_marks

LOCK_FORMAT = 1
LEASE_SECONDS = 30
# Kept this long after the last write, so that a chain of steps does not take it anew for each.
_LINGER_SECONDS = 0.5
# An apply that is under way waits longer than one that has not begun.
_RETAKE_SECONDS = 600


def lock_name(stack: str) -> str:
    return f"rayinfra-lock-{stack}"


def _holder(lock: Live) -> dict[str, Any]:
    try:
        holder = json.loads(lock.marks[DATA])
        if holder["format"] > LOCK_FORMAT:
            raise LockError(
                f"the lock {lock.name} was taken by a newer rayinfra. Upgrade rayinfra, or wait "
                "for that apply to end."
            )
        return {**holder, "expires": float(holder["expires"])}
    except (KeyError, TypeError, ValueError):
        return {"expires": lock.created_at + LEASE_SECONDS}


class StackLock:
    def __init__(
        self,
        store: Store,
        stack: str,
        timeout: float,
        on_wait: Callable[[str], None],
        interrupted: threading.Event,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._stack, self._timeout = store, stack, timeout
        self._on_wait, self._interrupted = on_wait, interrupted
        self._monotonic, self.holder = monotonic, holders.this_command()
        # How often it has been taken. While that stands still, no other apply has written.
        self.takes = 0
        self._mutex = threading.Lock()
        self._held: Live | None = None
        # The stored lock may be this one, even if a request about it has failed.
        self._stored = False
        self._writers = 0
        self._renewed_at = self._idle_since = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._keep, daemon=True).start()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self._mutex:
            if self._held is None or self._monotonic() - self._renewed_at > LEASE_SECONDS / 2:
                self._take()
            self._writers += 1
        try:
            yield
        finally:
            with self._mutex:
                self._writers -= 1
                self._idle_since = self._monotonic()

    def close(self) -> None:
        self._closed.set()
        with self._mutex:
            self._release()
            if self._stored:
                holders.abandon(self.holder)

    def _take(self) -> None:
        deadline, told = self._monotonic() + self._timeout, ""
        while (other := self._try()) is not None:
            who = f"{other.get('holder', 'an unknown holder')} (process {other.get('pid', '?')})"
            if self._monotonic() >= deadline:
                raise LockError(
                    f"stack {self._stack} is locked by {who}. If that apply has died, the lock "
                    f"expires at {format_time(other['expires'])}. "
                    "Try again, or raise --lock-timeout."
                )
            if who != told:
                self._on_wait(f"stack {self._stack} is locked by {who}")
                told = who
            if self._interrupted.wait(0.25):
                raise Detached
        self._timeout = max(self._timeout, _RETAKE_SECONDS)

    def _try(self) -> dict[str, Any] | None:
        """Take or renew the lock. If it is someone else's, that holder."""
        name, self._held = lock_name(self._stack), None
        while True:
            lock, now, asked_at = self._store.get(LOCK, name), self._store.now(), self._monotonic()
            holder = _holder(lock) if lock else {}
            foreign = lock and holder.get("token") != self.holder["token"]
            self.takes += bool(foreign or not lock)
            if foreign and holder["expires"] > now and not holders.is_dead(holder):
                return holder
            stamp = Stamp(self._stack, LOCK, LOCK, name)
            marks = record_marks(stamp, LOCK_FORMAT, **self.holder, expires=now + LEASE_SECONDS)
            with contextlib.suppress(Conflict):
                self._stored = True
                self._held = put_record(self._store, LOCK, name, lock, marks)
                self._renewed_at = asked_at
                return None

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            with contextlib.suppress(ProviderError):  # then it expires
                self._store.delete(held)
                self._stored = False

    def _keep(self) -> None:
        while not self._closed.wait(_LINGER_SECONDS / 2):
            self.tend()

    def tend(self) -> None:
        """Renew it while a step writes, and give it back soon after the last one has."""
        with self._mutex, contextlib.suppress(ProviderError, LockError):
            now = self._monotonic()
            if self._closed.is_set():
                return
            if not self._writers and now - self._idle_since > _LINGER_SECONDS:
                self._release()
            elif self._writers and now - self._renewed_at > LEASE_SECONDS / 3:
                self._try()
