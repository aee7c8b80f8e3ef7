"""The latest intent wins: a later command overtakes what an earlier one has not yet started.

While any apply of a stack is under way, one record says what the latest command wants of each
address. It is written under the lock, so an apply has to read it only when it takes that anew.
"""

import contextlib
import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from rayinfra.applying import holders
from rayinfra.applying.lock import StackLock
from rayinfra.applying.results import LockError, Overtaken
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.errors import ProviderError
from rayinfra.lifecycle.live import DATA, LOCK, Live
from rayinfra.lifecycle.stamps import Stamp, digest
from rayinfra.lifecycle.store import (
    Store,
    gone_is_conflict,
    put_record,
    record_marks,
    retry_conflicts,
)
from rayinfra.planning.changes import REMOVES, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.plan import Basis
from rayinfra.resources.base import arguments

INTENT_FORMAT = 1
# An apply that was killed on another machine is forgotten after this long.
_LONGEST_APPLY_SECONDS = 30 * 86400
ABSENT = ""
# Two checkouts have the same code in different folders.
_FOLDERS = ("working_dir", "py_modules")


def intent_name(stack: str) -> str:
    return f"rayinfra-intent-{stack}"


class Intent:
    def __init__(self, store: Store, stack: str, lock: StackLock) -> None:
        self._store, self._stack, self._lock = store, stack, lock
        self._token: str = lock.holder["token"]
        self._basis: Basis | None = None
        self._wishes: dict[str, str] = {}
        self._turn, self._read_at = threading.Lock(), 0
        self._overtaken: set[str] = set()
        self._by = ""

    @contextlib.contextmanager
    def writing(self, address: str) -> Iterator[None]:
        """Hold the lock, unless a later command has overtaken this address."""
        with self._lock.writing():
            with self._turn:
                if self._basis and self._read_at != (takes := self._lock.takes):
                    self._catch_up(self._basis)
                    self._read_at = takes
            if address in self._overtaken:
                raise Overtaken(
                    f"not carried out, because {self._by} overtook this command: it changes or "
                    "removes this, or what it depends on. `rayinfra plan` shows what is left to do."
                )
            yield

    def declare(self, basis: Basis) -> None:
        """Under the lock, once nothing refuses the plan."""
        self._wishes = dict(_wishes_of(basis.assessment.context, basis.changes))
        self._basis, self._read_at = basis, self._lock.takes
        options, holder = basis.options, self._lock.holder

        def attempt() -> None:
            record, now = self._read(), self._store.now()
            data, wishes = self._data(record), self._wishes
            # A destroy leaves nothing behind, so those that it overtakes tell by their absence.
            others = {} if options.destroy and not options.target else self._others(data)
            if others and options.target:
                wishes = {**data["wishes"], **wishes}
            wishes = {address: wish for address, wish in wishes.items() if wish != ABSENT}
            if not others or wishes != data["wishes"]:
                command = "destroy" if options.destroy else "apply"
                data["by"] = f"rayinfra {command} by {holder['holder']} at {format_time(now)}"
            data.update(wishes=wishes, applies={**others, self._token: {**holder, "at": now}})
            self._write(record, data)

        retry_conflicts(attempt)

    def close(self) -> None:
        def attempt() -> None:
            record = self._read()
            if record and self._token in (data := self._data(record))["applies"]:
                self._write(record, {**data, "applies": self._others(data)})

        try:
            if self._basis:
                retry_conflicts(attempt)
        except (ProviderError, LockError):  # then the next apply removes it
            holders.abandon(self._lock.holder)

    def _catch_up(self, basis: Basis) -> None:
        data = self._data(self._read())
        if self._token not in data["applies"]:
            data.update(wishes={}, by="rayinfra destroy")
        self._by = data["by"]
        for address, wish in self._wishes.items():  # each after all that it depends on
            behind = not self._overtaken.isdisjoint(basis.needs.get(address, ()))
            if data["wishes"].get(address, ABSENT) != wish or (behind and wish != ABSENT):
                self._overtaken.add(address)

    def _read(self) -> Live | None:
        return self._store.get(LOCK, intent_name(self._stack))

    def _data(self, record: Live | None) -> dict[str, Any]:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            data = json.loads(record.marks[DATA]) if record else {}
            if data["format"] > INTENT_FORMAT:
                raise LockError(
                    f"a newer rayinfra is applying stack {self._stack}. Upgrade rayinfra, or wait "
                    "for that apply to end."
                )
            return {key: data[key] for key in ("applies", "wishes", "by")}
        return {"applies": {}, "wishes": {}, "by": ""}

    def _others(self, data: dict[str, Any]) -> dict[str, Any]:
        oldest = self._store.now() - _LONGEST_APPLY_SECONDS
        return {
            token: other
            for token, other in data["applies"].items()
            if token != self._token and other["at"] > oldest and not holders.is_dead(other)
        }

    def _write(self, record: Live | None, data: dict[str, Any]) -> None:
        name = intent_name(self._stack)
        marks = record_marks(Stamp(self._stack, LOCK, LOCK, name), INTENT_FORMAT, **data)
        if record and not data["applies"]:
            with gone_is_conflict():
                self._store.delete(record)
        else:
            put_record(self._store, LOCK, name, record, marks)


def _wishes_of(context: Context, changes: Sequence[Planned]) -> Iterator[tuple[str, str]]:
    """What a command wants of each address, whatever is live; each after its dependencies."""
    graph, options = context.graph, context.options
    wanted = options.wanted(graph)
    for address, resource in graph.resources.items():
        if address in wanted:
            declared = arguments(resource)
            if code := context.code.get(address):
                declared.update(dict.fromkeys(_FOLDERS, code.digest))
            for later in graph.deferred.get(address, ()):
                code = context.code.get(later)
                folders = dict.fromkeys(_FOLDERS, code and code.digest)
                declared[later] = {**arguments(graph.resources[later]), **folders}
            yield address, digest([context.stack, declared, address in options.replace], 8)
    removed = {change.address for change in changes if change.action in REMOVES}
    targeted = set(options.target)
    yield from ((address, ABSENT) for address in removed | targeted if address not in wanted)
