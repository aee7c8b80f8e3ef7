"""Starting a job. An apply, the reaper and the supervisor all do it here, and nowhere else."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from rayinfra.lifecycle.live import RECORD, Live
from rayinfra.lifecycle.records import Outcome, write_record
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import (
    Store,
    delete_if_there,
    gone_is_conflict,
    refreshed,
    retry_conflicts,
)
from rayinfra.lifecycle.waiting import Waiting


def start(
    store: Store,
    stamp: Stamp,
    record: Live | None,
    create: Callable[[], Live],
    marks: Mapping[str, str] | None = None,
) -> Live | None:
    """Give `record`, as it was read, to the job that `stamp` names, and have that created.

    The write to the record is the only point of decision: `Conflict` if it has changed. None if
    the record went or moved on while the job was created, in which case that is deleted again.
    """
    if stamp.ephemeral:
        return create()
    with gone_is_conflict():
        name = write_record(store, stamp, Outcome(stamp.name), record, marks).name
    job = create()
    return job if retry_conflicts(lambda: _confirm(store, job, name)) else None


def note_started(store: Store, record: Live, waiting: Waiting, job: str) -> Live:
    started = replace(waiting, started=job, leased_until=0, earlier=(), refusal="", refused_at=0)
    return store.annotate(record, started.encode())


def _confirm(store: Store, job: Live, record_name: str) -> bool:
    record = store.get(RECORD, record_name)
    outcome = Outcome.of_record(record) if record else Outcome("")
    wanted = outcome.name == job.name and not (outcome.state.finished or outcome.message)
    if record and outcome.name == job.name and (waiting := Waiting.of(record)):
        with gone_is_conflict():
            note_started(store, record, waiting, job.name)
    current = None if wanted else refreshed(store, job)
    if current is None:
        return True
    if record and current.job.state.finished:
        return True  # it was quick, and the record has gone on from its outcome
    delete_if_there(store, current)
    return False
