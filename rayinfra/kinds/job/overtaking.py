"""Planning around runs that are handed over, now or earlier: the latest intent wins."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs
from attrs import evolve

from rayinfra.kinds.job.changes import JobChange, KeptRun, NewRun, RunChange
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import RECORD, WAITING, JobState
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.stamps import digest
from rayinfra.lifecycle.waiting import Waiting, outcome_of
from rayinfra.planning.changes import Action, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.graph import reachable
from rayinfra.protocols import TIMEOUT, Backend
from rayinfra.resources.clusters import Cluster
from rayinfra.resources.jobs import Job
from rayinfra.resources.references import address_of_reference

RETRIES_NOTE = "its retries are submitted by apply, so they need an apply that waits, or --detach"
# A change of these gives the job another identity anyway. Some differ from machine to machine.
_IN_THE_IDENTITY = ("env", "working_dir", "py_modules", "excludes", "triggers", "runtime_env")
_ABOUT_PLANS = ("depends_on", "ignore_changes", "moved_from")
_UNCHANGING = (Action.NO_OP, Action.REUSE)


def declaration(context: Context, job: Job) -> str:
    """A digest of what a template holds besides the job's identity."""
    fields = {name: value for name, value in _said(job).items() if name not in _IN_THE_IDENTITY}
    if isinstance(job.cluster, Cluster):
        fields["cluster"] = job.cluster.name
    text = json.dumps(
        fields, sort_keys=True, default=lambda v: _said(v) if attrs.has(type(v)) else str(v)
    )
    return digest([context.stack, context.graph.stored_needs(job.address), text])


def _said(value: Any) -> dict[str, Any]:
    """Without defaults, so that an argument added later changes no digest."""
    pairs = ((field, getattr(value, field.name)) for field in attrs.fields(type(value)))
    said = {
        f.name: v for f, v in pairs if f.name not in _ABOUT_PLANS and v not in (f.default, {}, ())
    }
    return {"type": type(value).__name__, **said}


def prerequisites(context: Context, address: str) -> list[str]:
    """All that comes before an address, as far back as the nearest jobs."""
    needs, contents = context.graph.needs, context.graph.contents
    return list(reachable(needs[address], lambda need: () if contents[need].runs else needs[need]))


def why_overtaken(context: Context, job: Job, waiting: Waiting) -> str:
    """Why a run that waits is not to start as it was stored; empty if it is."""
    if waiting.declared != declaration(context, job):
        return "it was waiting, and its declaration changed"
    for need in prerequisites(context, job.address):
        if need in context.planned and context.planned[need].action is not Action.NO_OP:
            return f"it was waiting, and {need} changes"
    return ""


def with_waiting_runs(
    backend: Backend, context: Context, changes: Sequence[Planned]
) -> list[Planned]:
    """Give each change the waiting runs that it overtakes, and with --detach hand jobs over."""
    if context.options.detach:
        _refuse_what_waits_for_a_job(context, changes)
        changes = [_detached(backend, context, change) for change in changes]
    planned = {change.address for change in changes}
    left_out = defaultdict(list)
    for record in context.snapshot.all(RECORD):
        unplanned = WAITING in record.marks and stamp_of(record).address not in planned
        waiting = Waiting.of(record) if unplanned else None
        if waiting and outcome_of(record).state is JobState.WAITING:
            refers = (address_of_reference((kind, name)) for kind, name in waiting.refers)
            for need in {*stamp_of(record).depends_on, *refers}:
                left_out[need].append(record)

    def overtaking(change: Planned) -> Planned:
        if isinstance(change, JobChange) and not isinstance(change, KeptRun):
            change = _ending_its_wait(context, change)
        shared = change.action is Action.CREATE and context.graph.contents[change.address].shared
        records = () if change.action in _UNCHANGING or shared else left_out.get(change.address, ())
        if not records:
            return change
        notes = [f"this cancels {stamp_of(record).address}, which is waiting" for record in records]
        return evolve(
            change, overtakes=(*change.overtakes, *records), notes=(*change.notes, *notes)
        )

    return list(map(overtaking, changes))


def _ending_its_wait(context: Context, change: JobChange) -> JobChange:
    runs = change.runs
    if not (runs.waiting and runs.record and runs.outcome):
        return change
    # Jobs are read before records, so one that is being created is in no list yet.
    starting = runs.waiting.leased_until > context.snapshot.now
    unseen = runs.job is None and (starting or runs.outcome.state is JobState.PENDING)
    busy = (f"job {runs.outcome.name} is being started",) * unseen
    return evolve(change, overtakes=(runs.record,), busy=(*change.busy, *busy))


def is_unfinished(change: Planned) -> bool:
    return isinstance(change, NewRun) or (isinstance(change, KeptRun) and change.wait)


def _detached(backend: Backend, context: Context, change: Planned) -> Planned:
    if not (isinstance(change, RunChange) and is_unfinished(change)):
        return change
    notes = [note for note in change.notes if note != RETRIES_NOTE]
    if isinstance(change, KeptRun):
        reason = change.reason.partition(": apply waits")[0]
        return evolve(change, swept=True, reason=reason)
    notes += unattended_notes(backend, change)
    rules = (f"started by {context.dialect.sweeper}, when its turn comes", *change.rules)
    return evolve(change, swept=True, notes=tuple(notes), rules=rules)


def unattended_notes(backend: Backend, change: RunChange) -> list[str]:
    own = change.rendered.shape is not None
    if backend.reaper and own and change.stamp.timeout and TIMEOUT not in change.rendered.native:
        return [
            "if its cluster needs a token, the reaper cannot ask Ray there: at its timeout, the "
            "job is then ended by deleting that cluster at once"
        ]
    return []


def _refuse_what_waits_for_a_job(context: Context, changes: Sequence[Planned]) -> None:
    for change in changes:
        if change.is_run or change.address not in context.planned or not change.builds(False):
            continue
        if context.graph.contents[change.address].defers:
            continue  # its ticks are skipped until those jobs have succeeded
        for need in prerequisites(context, change.address):
            if need in context.planned and is_unfinished(context.planned[need]):
                raise PlanError(
                    f"{change.address} waits for {need}, and only jobs can be handed over. Apply "
                    f"without --detach; or now with --target {need}, and the rest once it has run."
                )
