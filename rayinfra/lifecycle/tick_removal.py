"""Removing what past ticks have left."""

from __future__ import annotations

from dataclasses import replace

from rayinfra.lifecycle import abilities, expiry, history, stopping, ticks
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import HISTORY, JOB, RECORD, SCHEDULE, SETTLED, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.schedules import Stored, Tick, all_ticks, past_ticks
from rayinfra.lifecycle.store import Store, delete_if_there, retry_conflicts


def tidy(store: Store, record: Live, now: float) -> None:
    """Whatever cannot go yet is tried again when the next tick ends."""
    stored, past = Stored.of(record), past_ticks(store, record)
    outdated = {tick.name for tick in ticks.outdated(past, stored.ticks, stored.definition.keep)}
    due = outdated | {tick.name for tick in ticks.superseded(past)}
    cleared = {
        tick.name
        for tick in past
        if tick.name in due and (not tick.has_jobs or _delete_idle_jobs(store, tick.name, now))
    }
    for tick in past:
        if tick.name in outdated & cleared and tick.started_at is not None:
            delete_records(store, tick.name)

    def without_them(current: list[Tick]) -> list[Tick]:
        kept = (tick for tick in current if tick.name not in outdated & cleared)
        return [replace(tick, has_jobs=False) if tick.name in cleared else tick for tick in kept]

    history.edit(store, stamp_of(record), Tick.decode, without_them)


def _delete_idle_jobs(store: Store, tick: str, now: float) -> bool:
    """True once none is left."""
    left = False
    for job in _owned(store, JOB, tick):
        try:
            if _is_needed(store, job, now):
                left = True
            else:
                store.delete(job)
        except Conflict:
            left = True
        except Gone:
            pass
    return not left


def _is_needed(store: Store, job: Live, now: float) -> bool:
    """It may still run, a deletion stage is yet to come, or someone works on its own cluster."""
    if not (job.job.state.finished and (job.job.ended_in_ray or SETTLED in job.marks)):
        return True
    if any(at > now for at, _ in expiry.stages(job)):
        return True
    cluster = stopping.own_cluster(store, job)
    return bool(cluster and activity(store, cluster, abilities.jobs_on(store, [cluster])).work)


def _owned(store: Store, kind: str, tick: str) -> list[Live]:
    return [live for live in store.list(kind, tick) if live.stamp and not live.deleting]


def _delete_all(store: Store, kind: str, tick: str) -> None:
    def attempt() -> None:
        for live in _owned(store, kind, tick):
            delete_if_there(store, live)

    retry_conflicts(attempt)


def delete_records(store: Store, tick: str) -> None:
    _delete_all(store, RECORD, tick)
    _delete_all(store, HISTORY, tick)


def remove_if_unknown(store: Store, record: Live, tick: str) -> None:
    """Undo a hand-over that stalled for so long that its tick, or its schedule, has gone."""
    current = store.get(SCHEDULE, record.name)
    known = current and not Stored.of(current).emptied and all_ticks(store, current)
    if tick not in {each.name for each in known or ()}:
        delete_records(store, tick)
        _delete_all(store, JOB, tick)
