"""Running stored templates under a stack name of their own, as a schedule's tick does."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from rayinfra.lifecycle import reserving, stopping
from rayinfra.lifecycle.attempts import stamp_for
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import JOB
from rayinfra.lifecycle.outputs import Values
from rayinfra.lifecycle.records import remember
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import Launcher
from rayinfra.lifecycle.templates import Templates
from rayinfra.lifecycle.waiting import Waiting, hand_over, withdraw

_JOBS_AT_ONCE = 10


def begin(
    store: Launcher,
    scope: str,
    templates: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    outputs: Mapping[str, Values | None] | None = None,
    marks: Mapping[str, str] | None = None,
    without: Collection[str] = (),
) -> None:
    """Make a waiting run of each job in the templates that has no record yet.

    Jobs that are not among them, or are in `without`, are not waited for, and their outputs are
    taken from `outputs`. `Gone` if a template is no longer stored.
    """
    stored = [(name, job) for name in templates for job in Templates.load(store, name).jobs]
    stored = [(name, job) for name, job in stored if job.address not in without]
    now, given = store.now(), outputs or {}
    keys: dict[str, str] = {}
    for position, (name, job) in enumerate(stored):
        stamp = replace(Stamp.decode(job.stamp), stack=scope, prevent_destroy=False)
        assert stamp.run
        run = replace(stamp.run, serial=1, attempt=1)
        waiting = Waiting(
            run.key,
            name,
            {address: keys[address] for address in job.needs if address in keys},
            _JOBS_AT_ONCE,
            [now, position],
            job.cluster,
            job.refers,
            env=env or {},
            outputs={
                source: given.get(source) for source, _ in job.inputs.values() if source not in keys
            },
            marks=marks or {},
        )
        with contextlib.suppress(Conflict):
            hand_over(store, stamp_for(stamp, run), waiting, None)
        keys[job.address] = run.key
    for cluster in {job.cluster for _, job in stored if job.cluster}:
        reserving.reserve(store, scope, cluster)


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
