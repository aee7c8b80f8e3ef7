"""Which ticks run, when, and how long they are kept. Pure: the time is passed in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.live import JobState
from rayinfra.lifecycle.schedules import BACKFILLED, DUE, Definition, Stored, Tick

# A tick is never noticed the moment that it is due, whatever `catch_up` says.
_PROMPT_SECONDS = 60
# With overlap="allow", how many ticks may run before a backfill waits.
BACKFILLS_AT_ONCE = 10


def next_due(stored: Stored) -> float:
    """When there is next something to do."""
    if stored.ticks:
        return -math.inf
    if stored.definition.paused or stored.removing:
        return math.inf
    return next(stored.definition.cron.after(stored.last), math.inf)


def take_due(stored: Stored, past: Sequence[Tick], now: float) -> Stored:
    """Deal with every tick up to `now`: take on the latest, and give the others their reason."""
    definition = stored.definition
    if definition.paused or stored.removing:
        return stored
    due = definition.cron.latest(definition.keep + 1, stored.last, now)
    triggered = {tick.at for tick in (*past, *stored.ticks)}
    taken = []
    for at in due[-definition.keep :]:
        tick = stored.new_tick(at, DUE, definition.applied_by, now)
        state, reason = _fate(stored, at, due[-1], now)
        if at == due[-definition.keep :][0] and at != due[0] and state is JobState.MISSED:
            reason += f"; so were all since {definition.cron.format(stored.last)}"
        if at not in triggered:
            taken.append(ended(tick, state, reason, now) if reason else tick)
    return replace(stored, last=due[-1], ticks=(*stored.ticks, *taken)) if due else stored


def _fate(stored: Stored, at: int, latest: int, now: float) -> tuple[JobState, str]:
    catch_up = stored.definition.catch_up
    if at != latest:
        return JobState.MISSED, "nothing was there to start it before the next tick was due"
    if now - at > max(catch_up, _PROMPT_SECONDS):
        return JobState.MISSED, (
            f"nothing was there to start it for {format_duration(now - at, 2)}, and catch_up is "
            f"{format_duration(catch_up)}"
        )
    # A backfill only delays it.
    others = [tick for tick in stored.ticks if not tick.over and tick.why != BACKFILLED]
    if others and stored.definition.overlap == "skip":
        return JobState.SKIPPED, f"the tick for {others[0].scheduled_at} had not ended"
    return JobState.WAITING, ""


def ended(tick: Tick, state: JobState, message: str, now: float) -> Tick:
    return replace(tick, state=state, message=message, ended_at=now, templates=(), outputs={})


def next_to_begin(stored: Stored) -> Tick | None:
    """Backfills come last, and in the order of their times."""
    waiting = [tick for tick in stored.ticks if tick.state is JobState.WAITING]
    first = min(waiting, key=lambda tick: (tick.why == BACKFILLED, tick.at), default=None)
    running = sum(tick.state is JobState.RUNNING for tick in stored.ticks)
    if first is None or (running and stored.definition.overlap == "skip"):
        return None
    return None if first.why == BACKFILLED and running >= BACKFILLS_AT_ONCE else first


def edited(stored: Stored, definition: Definition, past: Sequence[Tick], now: float) -> Stored:
    """An edit counts from the next tick: it neither loses one that is due nor brings one back."""
    stored = take_due(stored, past, now)
    return replace(stored, definition=definition, last=max(stored.last, now), removing=False)


def cancelled(stored: Stored, reason: str, now: float) -> Stored:
    """A tick that has begun ends once its jobs have."""
    for tick in stored.ticks:
        if tick.state is JobState.WAITING:
            stored = stored.with_tick(ended(tick, JobState.STOPPED, reason, now))
        elif tick.state is JobState.RUNNING and not tick.cancelled:
            stored = stored.with_tick(replace(tick, cancelled=reason))
    return stored


def outdated(past: Sequence[Tick], unended: Sequence[Tick], keep: int) -> list[Tick]:
    """Only ticks that ran by the clock count towards `keep`, so no other displaces one that ran."""
    by_clock = sorted((tick for tick in past if tick.why == DUE), key=lambda tick: tick.at)
    ran = [tick for tick in by_clock if tick.started_at is not None]
    horizon = ran[-keep].created_at if len(ran) >= keep else -math.inf
    surplus = {tick.name for tick in [t for t in by_clock if t.started_at is None][:-keep]}
    # The rounds for one time go together, since a later one builds on the earlier ones.
    kept = {tick.at for tick in past if tick.created_at >= horizon and tick.name not in surplus}
    kept.update(tick.at for tick in unended)
    return [tick for tick in past if tick.at not in kept]


def superseded(past: Sequence[Tick]) -> list[Tick]:
    """Those whose jobs can go, as a job's earlier run does when it runs again."""
    ran = [tick for tick in past if tick.started_at is not None]
    latest = (*ran[-1:], *[tick for tick in ran if tick.why != BACKFILLED][-1:])
    return [tick for tick in ran if tick.has_jobs and tick not in latest]
