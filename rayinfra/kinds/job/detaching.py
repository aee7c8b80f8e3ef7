"""A pass over a plan: the runs that it hands over, and the waiting ones that it overtakes."""

from collections import defaultdict
from collections.abc import Sequence

from attrs import evolve

from rayinfra.kinds.job.changes import JobChange, KeptRun, NewRun, RunChange
from rayinfra.kinds.job.overtaking import RETRIES_NOTE, prerequisites
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import RECORD, WAITING, JobState
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.waiting import Waiting, outcome_of
from rayinfra.planning.changes import Action, Planned
from rayinfra.planning.context import Context
from rayinfra.protocols import TIMEOUT, Backend
from rayinfra.resources.references import address_of_reference

_UNCHANGING = (Action.NO_OP, Action.REUSE)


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
