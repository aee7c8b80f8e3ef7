"""The versioned object store that every provider is."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import DATA, STAMP, Live
from rayinfra.lifecycle.stamps import Stamp, to_json

T = TypeVar("T")

_CONFLICT_PATIENCE = 60


class Store(Protocol):
    """Each write that takes a `Live` raises `Conflict` if the object has changed since that was
    read, and `Gone` if it no longer exists. All methods may be called from several threads."""

    def now(self) -> float:
        """The time on the store's clock."""

    def list(self, kind: str, stack: str | None = None) -> Sequence[Live]:
        """Every object of a kind, whoever owns it; or only those stamped by `stack`."""

    def get(self, kind: str, name: str) -> Live | None: ...

    def create_record(self, kind: str, name: str, marks: Mapping[str, str]) -> Live:
        """Create a RECORD or a LOCK, which is nothing but marks. `Conflict` if it exists."""

    def annotate(self, live: Live, marks: Mapping[str, str | None]) -> Live:
        """Set marks, and remove those given as None."""

    def delete(self, live: Live) -> None:
        """Start deleting. The object stays, as `deleting`, until all that it started is gone."""

    def stop_workers(self, cluster: Live, groups: Sequence[str]) -> None:
        """Set the replicas and both bounds of these groups to zero, and end their workers."""

    def abort(self, job: Live, marks: Mapping[str, str]) -> Live:
        """Set marks on an unfinished job and, in the same write, make it count as failed."""

    def withdraw(self, job: Live) -> bool:
        """See to it that an aborted job is not handed to Ray later. True once that is certain."""

    def ask_ray(self, cluster: Live, path: str, method: str = "GET") -> Any:
        """The JSON answer of the cluster's dashboard; None for a 404.

        Raises `NoHead`, `Unanswered` or `Forbidden`, within seconds.
        """

    def log_tail(self, job: Live) -> str:
        """The last lines of a job's log; empty if it has none."""

    def outputs(self, job: Live) -> Mapping[str, Any] | None:
        """What a job that declares outputs wrote before it succeeded; None if that is lost.

        Asked only if the dialect has a true `collects_outputs`.
        """

    def announce(self, live: Live, reason: str, message: str) -> None:
        """Tell whoever watches the object why it was changed or deleted. Never raises."""


class Launcher(Store, Protocol):
    """A store in which waiting runs can be started. Without one, nothing can be handed over."""

    def waiting(self, stack: str | None = None) -> Sequence[Live]:
        """The RECORDs that have the mark WAITING, without reading the others."""

    def read_bundle(self, name: str) -> bytes:
        """`Gone` unless it is stored whole."""

    def create_from(
        self,
        kind: str,
        name: str,
        template: Mapping[str, Any],
        marks: Mapping[str, str],
        cluster: str = "",
        env: Mapping[str, str] | None = None,
    ) -> Live:
        """Create a CLUSTER, or a JOB on `cluster` with `env` added. The request is sent once."""


def retry_conflicts(attempt: Callable[[], T]) -> T:
    """Run a read-decide-write until no other writer comes between its read and its write."""
    deadline = time.monotonic() + _CONFLICT_PATIENCE
    pause = 0.01
    while True:
        try:
            return attempt()
        except Conflict:
            if time.monotonic() > deadline:
                raise
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.5)


@contextmanager
def gone_is_conflict() -> Iterator[None]:
    """Around a write whose next attempt can do without the object."""
    try:
        yield
    except Gone as error:
        raise Conflict(str(error)) from error


def refreshed(store: Store, known: Live) -> Live | None:
    """That very object as it is now. Names are reused, so this goes by its uid."""
    live = store.get(known.kind, known.name)
    return live if live and live.uid == known.uid else None


def write_if_there(
    store: Store, kind: str, name: str, write: Callable[[Live], T], uid: str = ""
) -> T | None:
    """Read an object and have `write` act on it, again after a conflict. None if it is gone."""

    def attempt() -> T | None:
        live = store.get(kind, name)
        with suppress(Gone):
            return write(live) if live and uid in ("", live.uid) else None
        return None

    return retry_conflicts(attempt)


def delete_if_there(store: Store, live: Live) -> None:
    with suppress(Gone):
        store.delete(live)


def put_record(
    store: Store, kind: str, name: str, record: Live | None, marks: Mapping[str, str]
) -> Live:
    """Set marks on `record` as it was read, or create it. `Conflict` if that is out of date."""
    with gone_is_conflict():
        return store.annotate(record, marks) if record else store.create_record(kind, name, marks)


def record_marks(stamp: Stamp, format: int, **data: Any) -> dict[str, str]:
    return {STAMP: stamp.encode(), DATA: to_json({"format": format, **data})}
