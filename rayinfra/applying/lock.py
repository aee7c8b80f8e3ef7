"""The stack's lock: an expiring record that is held while apply writes, and not while it waits."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from rayinfra.applying.results import Detached, LockError
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.errors import Conflict, Gone, ProviderError
from rayinfra.lifecycle.live import DATA, LOCK, STAMP, Live
from rayinfra.lifecycle.stamps import Stamp, to_json
from rayinfra.lifecycle.store import Store

LOCK_FORMAT = 1
LEASE_SECONDS = 30
# Kept this long after the last write, so that a chain of steps does not take it anew for each.
_LINGER_SECONDS = 0.5
# An apply that is under way waits longer than one that has not begun.
_RETAKE_SECONDS = 600
# Of this process's applies that have ended, but could not give their lock back.
_abandoned_tokens: set[str] = set()


def lock_name(stack: str) -> str:
    return f"rayinfra-lock-{stack}"


def _pid_space() -> str:
    """Equal only where a process id means the same process. Empty if that cannot be told."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _is_dead(holder: dict[str, Any]) -> bool:
    if holder.get("token") in _abandoned_tokens:
        return True
    if not holder.get("pid_space") or holder["pid_space"] != _pid_space():
        return False
    import psutil  # only here, to keep it out of every command's start

    try:
        os.kill(holder["pid"], 0)
        return bool(psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE)
    except ProcessLookupError:
        return True
    except (OSError, psutil.Error):
        return False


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
    ) -> None:
        self._store, self._stack, self._timeout = store, stack, timeout
        self._on_wait, self._interrupted = on_wait, interrupted
        try:
            user = getpass.getuser()
        except (KeyError, OSError):
            user = f"uid {os.getuid()}"
        self._token = uuid.uuid4().hex
        self._me = {
            "format": LOCK_FORMAT,
            "token": self._token,
            "holder": f"{user}@{socket.gethostname()}",
            "pid": os.getpid(),
            "pid_space": _pid_space(),
        }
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
            if self._held is None or time.monotonic() - self._renewed_at > LEASE_SECONDS / 2:
                self._take()
            self._writers += 1
        try:
            yield
        finally:
            with self._mutex:
                self._writers -= 1
                self._idle_since = time.monotonic()

    def close(self) -> None:
        self._closed.set()
        with self._mutex:
            self._release()
            if self._stored:
                _abandoned_tokens.add(self._token)

    def _take(self) -> None:
        deadline, told = time.monotonic() + self._timeout, ""
        while (other := self._try()) is not None:
            who = f"{other.get('holder', 'an unknown holder')} (process {other.get('pid', '?')})"
            if time.monotonic() >= deadline:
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
            lock, now, asked_at = self._store.get(LOCK, name), self._store.now(), time.monotonic()
            holder = _holder(lock) if lock else {}
            foreign = lock and holder.get("token") != self._token
            if foreign and holder["expires"] > now and not _is_dead(holder):
                return holder
            marks = {
                STAMP: Stamp(self._stack, LOCK, LOCK, name).encode(),
                DATA: to_json({**self._me, "expires": now + LEASE_SECONDS}),
            }
            with contextlib.suppress(Conflict, Gone):
                store, self._stored = self._store, True
                self._held = (
                    store.annotate(lock, marks) if lock else store.create_record(LOCK, name, marks)
                )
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
            with self._mutex, contextlib.suppress(ProviderError, LockError):
                now = time.monotonic()
                if self._closed.is_set():
                    return
                if not self._writers and now - self._idle_since > _LINGER_SECONDS:
                    self._release()
                elif self._writers and now - self._renewed_at > LEASE_SECONDS / 3:
                    self._try()
