"""One pass over the schedules. It makes waiting runs, and `advance` starts them.

A tick is taken on, begun and ended by compare-and-swap on its schedule's record. What follows each
of those can be repeated, so any number of callers can do this at once, or be killed at any point.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rayinfra.lifecycle import batches, history, outputs, reserving, tick_removal, ticks
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import APPLIED_BY, CLUSTER, RECORD, SCHEDULE, WHY, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, stamp_of
from rayinfra.lifecycle.schedules import Stored, Tick, past_ticks
from rayinfra.lifecycle.store import Launcher
from rayinfra.lifecycle.sweep import ERROR, Decision
from rayinfra.lifecycle.templates import SCHEDULED_AT
from rayinfra.lifecycle.waiting import outcome_of

BEGIN, END = "begin", "end"
_TICK = "tick"
_MESSAGE_CHARACTERS = 300


def tick_schedules(
    store: Launcher, now: float, records: Sequence[Live] | None = None
) -> list[Decision]:
    """Do all that is due at `now`. `records` may be out of date, and only say where to look."""
    decisions: list[Decision] = []
    for record in store.list(SCHEDULE) if records is None else records:
        if record.stamp is None:
            continue
        try:
            if ticks.next_due(Stored.of(record)) <= now:
                decisions.extend(_Pass(store, record, now).run())
        except (Conflict, Gone):
            pass  # it has changed, so there will be another pass
        except Exception as error:  # whatever is wrong with this one, the others go on
            name = f"{record.stamp.address} of stack {record.stamp.stack}"
            decisions.append(Decision(ERROR, _TICK, name, str(error) or repr(error)))
    return decisions


def keep_ticking(store: Launcher, record: Live, now: float) -> None:
    """For a command that waits on one schedule, and is to fail with whatever is wrong."""
    with contextlib.suppress(Conflict, Gone):
        list(_Pass(store, record, now).run())


class _Pass:
    def __init__(self, store: Launcher, record: Live, now: float) -> None:
        self._store, self._record, self._now = store, record, now
        self._stamp, self._stored = stamp_of(record), Stored.of(record)

    def _swap(self, stored: Stored) -> None:
        if stored != self._stored:
            self._record = self._store.annotate(self._record, stored.marks())
            self._stored = stored

    def run(self) -> Iterator[Decision]:
        # A tick that has ended comes first, so that it does not make the next one skip.
        for tick in self._stored.ticks:
            if tick.state is JobState.RUNNING:
                self._follow(tick)
        if ticks.next_due(replace(self._stored, ticks=())) <= self._now:
            past = past_ticks(self._store, self._record)
            self._swap(ticks.take_due(self._stored, past, self._now))
        while turn := ticks.next_to_begin(self._stored):
            tick = self._begun(turn)
            self._swap(self._stored.with_tick(tick))
            if not tick.over:
                self._follow(tick)
                yield Decision(BEGIN, _TICK, tick.name, f"{self._about(tick)} is due")
        yield from self._archive([tick for tick in self._stored.ticks if tick.over])

    def _about(self, tick: Tick) -> str:
        return f"{self._stamp.address} of stack {self._stamp.stack} at {tick.scheduled_at}"

    def _begun(self, tick: Tick) -> Tick:
        """With the templates and outputs of this moment, which no later edit changes."""
        definition, store = self._stored.definition, self._store
        given: dict[str, Mapping[str, Any]] = {}
        for address in definition.upstream:
            record = store.get(RECORD, record_name(self._stamp.stack, address))
            if record is None or not _has_succeeded(store, record):
                reason = f"{address}, which it depends on, had not succeeded"
                return ticks.ended(tick, JobState.SKIPPED, reason, self._now)
            given[address] = outputs.latest(record) or {}
        done = {}
        for address, earlier in tick.done.items():
            if record := store.get(RECORD, record_name(earlier, address)):
                done[address], given[address] = earlier, outputs.latest(record) or {}
        return replace(
            tick,
            state=JobState.RUNNING,
            started_at=self._now,
            done=done,
            templates=tuple(definition.templates),
            outputs=given,
            has_jobs=True,
        )

    def _follow(self, tick: Tick) -> None:
        store = self._store
        if tick.templates:
            tick = self._hand_over(tick)
        if tick.over or (tick.cancelled and not batches.cancel(store, tick.name, tick.cancelled)):
            return
        if not store.waiting(tick.name):
            # At once, so that whoever sees the tick's end finds its clusters idle.
            for cluster in store.list(CLUSTER):
                if cluster.stamp and not cluster.deleting:
                    reserving.release(store, tick.name, cluster)
            state, message = _outcome(tick, store.list(RECORD, tick.name))
            self._swap(self._stored.with_tick(ticks.ended(tick, state, message, self._now)))

    def _hand_over(self, tick: Tick) -> Tick:
        try:
            batches.begin(
                self._store,
                tick.name,
                tick.templates,
                env={SCHEDULED_AT: tick.scheduled_at},
                outputs=tick.outputs,
                marks={WHY: tick.why, APPLIED_BY: tick.applied_by},
                without=tick.done,
            )
            tick = replace(tick, templates=(), outputs={})
        except Gone as error:
            reason = f"{error}. Run `rayinfra apply --replace {self._stamp.address}`"
            tick = ticks.ended(tick, JobState.FAILED, reason, self._now)
        try:
            self._swap(self._stored.with_tick(tick))
        except (Conflict, Gone):
            tick_removal.remove_if_unknown(self._store, self._record, tick.name)
            raise
        return tick

    def _archive(self, over: Sequence[Tick]) -> Iterator[Decision]:
        if not over:
            return

        def add(past: list[Tick]) -> list[Tick]:
            known = {tick.name for tick in past}
            return [*past, *(tick for tick in over if tick.name not in known)]

        history.edit(self._store, self._stamp, Tick.decode, add)
        try:
            left = tuple(tick for tick in self._stored.ticks if not tick.over)
            self._swap(replace(self._stored, ticks=left))
        except Gone:
            history.erase(self._store, self._stamp.stack, self._stamp.address)
            raise
        for tick in over:
            yield Decision(END, _TICK, tick.name, f"{self._about(tick)} {tick.ending}")
        tick_removal.tidy(self._store, self._record, self._now)


def _has_succeeded(store: Launcher, record: Live) -> bool:
    if Outcome.of_record(record).state is JobState.SUCCEEDED or outputs.latest(record):
        return True
    stamp = stamp_of(record)
    earlier = history.read(store, stamp.stack, stamp.address, history.PastRun.decode)
    return any(run.state is JobState.SUCCEEDED for run in earlier)


def _outcome(tick: Tick, records: Sequence[Live]) -> tuple[JobState, str]:
    outcomes = {stamp_of(record).address: outcome_of(record) for record in records}
    if not outcomes and not tick.done:
        return JobState.STOPPED, "the records of its jobs were deleted"
    if all(outcome.state is JobState.SUCCEEDED for outcome in outcomes.values()):
        return JobState.SUCCEEDED, ""
    if tick.cancelled:
        return JobState.STOPPED, tick.cancelled
    causes = [
        f"{address} {'failed' if outcome.state is JobState.FAILED else 'was stopped'}"
        + (f": {outcome.message}" if outcome.message else "")
        for address, outcome in sorted(outcomes.items())
        if outcome.state in (JobState.FAILED, JobState.STOPPED)
    ]
    return JobState.FAILED, "; ".join(causes)[:_MESSAGE_CHARACTERS]
