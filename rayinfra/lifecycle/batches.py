"""Running stored templates under a stack name of their own, as a schedule's tick does."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from rayinfra.lifecycle import reserving, stopping
from rayinfra.lifecycle.attempts import stamp_for
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import JOB, RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, remember, run_of
from rayinfra.lifecycle.stamps import Run, Stamp
from rayinfra.lifecycle.store import Launcher, retry_conflicts
from rayinfra.lifecycle.templates import JobTemplate, Templates
from rayinfra.lifecycle.waiting import Waiting, hand_over, withdraw

Again = Literal["failed", "all"]


def begin(
    store: Launcher,
    scope: str,
    templates: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    outputs: Mapping[str, Mapping[str, Any]] | None = None,
    marks: Mapping[str, str] | None = None,
    parallelism: int = 10,
    again: Again | None = None,
) -> None:
    """Make a waiting run of each job in the templates. `Gone` if one is no longer stored.

    Only with `again` is a run made for a job that has a record, and never while one is unfinished.
    What a job needs from outside the templates is not waited for, and is taken from `outputs`.
    """
    stored = [(name, job) for name in templates for job in Templates.load(store, name).jobs]
    now, given = store.now(), outputs or {}
    keys: dict[str, str] = {}

    def give(position: int, name: str, job: JobTemplate) -> str:
        stamp = replace(Stamp.decode(job.stamp), stack=scope, prevent_destroy=False)
        record = store.get(RECORD, record_name(scope, job.address))
        assert stamp.run
        run = _next_run(replace(stamp.run, serial=1, attempt=1), record, again)
        if run is None:
            assert record
            return run_of(record).key
        waiting = Waiting(
            run.key,
            name,
            {address: keys[address] for address in job.needs if address in keys},
            parallelism,
            [now, position],
            job.cluster,
            env=env or {},
            outputs={
                address: given[address] for address, _ in job.inputs.values() if address in given
            },
            marks=marks or {},
            earlier=[Outcome.of_record(record).name] if record else [],
        )
        hand_over(store, stamp_for(stamp, run), waiting, record)
        return run.key

    for position, (name, job) in enumerate(stored):
        keys[job.address] = retry_conflicts(partial(give, position, name, job))
    for cluster in {job.cluster for _, job in stored if job.cluster}:
        reserving.reserve(store, scope, cluster)


def _next_run(first: Run, record: Live | None, again: Again | None) -> Run | None:
    if record is None:
        return first
    last, state = run_of(record), Outcome.of_record(record).state
    if again is None or Waiting.of(record) or (again, state) == ("failed", JobState.SUCCEEDED):
        return None
    if again == "all" or first.parts != last.parts:
        return replace(first, serial=last.serial + 1)
    return replace(first, serial=last.serial, attempt=last.attempt + state.finished)


def cancel(store: Launcher, scope: str, reason: str) -> bool:
    """Stop a scope's runs, started or not. True once all have ended: call it until then."""
    ended = True
    for record in store.waiting(scope):
        try:
            ended &= withdraw(store, record, reason)
        except (Conflict, Gone):
            ended = False
    for job in store.list(JOB, scope):
        if job.stamp and not job.deleting:
            with contextlib.suppress(Gone):
                stopped = stopping.abort(store, job, reason)
                ended &= stopping.settle(store, stopped)
                remember(store, stopped)
    return ended
