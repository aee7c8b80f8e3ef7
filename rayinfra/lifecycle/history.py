"""Histories: a job's earlier runs, or a schedule's past ticks, in an object of a kind of its own.

No plan reads them. A job's latest run is in its record, and comes here when the next takes that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from rayinfra.lifecycle.errors import Forbidden
from rayinfra.lifecycle.live import DATA, HISTORY, JobState, Live, reading
from rayinfra.lifecycle.stamps import Stamp, digest
from rayinfra.lifecycle.store import (
    Store,
    put_record,
    record_marks,
    retry_conflicts,
    write_if_there,
)

HISTORY_FORMAT = 1
RUNS_KEPT = 10

T = TypeVar("T")


@dataclass(frozen=True)
class PastRun:
    name: str
    state: JobState
    message: str = ""
    started_at: float | None = None
    ended_at: float | None = None
    why: str = ""
    applied_by: str = ""
    outputs: Mapping[str, Any] | None = None
    log_tail: str = ""

    @classmethod
    def decode(cls, data: Mapping[str, Any]) -> PastRun:
        return cls(**{**data, "state": JobState(data["state"])})


def add_run(store: Store, record: Live, owner: Stamp, run: PastRun) -> None:
    def add(runs: list[PastRun]) -> list[PastRun]:
        # The record holds one more.
        return [*(each for each in runs if each.name != run.name), run][1 - RUNS_KEPT :]

    try:
        edit(store, owner, PastRun.decode, add)
    except Forbidden as error:  # a full quota, which must not keep the job from running
        store.announce(record, "HistoryLost", f"{run.name} is not kept in the history: {error}")


def history_name(stack: str, address: str) -> str:
    return f"rayinfra-history-{digest([stack, address])}"


def entries(history: Live | None, decode: Callable[[Mapping[str, Any]], T]) -> list[T]:
    """Oldest first."""
    if history is None:
        return []
    with reading(history, DATA, HISTORY_FORMAT, f"history {history.name}", "delete it") as data:
        return [decode(entry) for entry in data["entries"]]


def read(
    store: Store, stack: str, address: str, decode: Callable[[Mapping[str, Any]], T]
) -> list[T]:
    return entries(store.get(HISTORY, history_name(stack, address)), decode)


def compact(entry: object) -> dict[str, Any]:
    empty: tuple[object, ...] = (None, "", (), {})
    return {key: value for key, value in vars(entry).items() if value not in empty}


def edit(
    store: Store,
    owner: Stamp,
    decode: Callable[[Mapping[str, Any]], T],
    change: Callable[[list[T]], list[T]],
) -> None:
    name = history_name(owner.stack, owner.address)

    def attempt() -> None:
        history = store.get(HISTORY, name)
        before = entries(history, decode)
        after = change(before)
        if after == before:
            return
        stamp = Stamp(owner.stack, owner.address, HISTORY, name)
        marks = record_marks(stamp, HISTORY_FORMAT, entries=list(map(compact, after)))
        put_record(store, HISTORY, name, history, marks)

    retry_conflicts(attempt)


def erase(store: Store, stack: str, address: str) -> None:
    write_if_there(store, HISTORY, history_name(stack, address), store.delete)
