"""`apply --detach`: all but the jobs is carried out as ever, and then they are handed over."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from rayinfra.applying import apply as engine
from rayinfra.applying.events import EventKind
from rayinfra.applying.holders import author
from rayinfra.applying.results import ApplyError, ApplyResult, ResourceResult
from rayinfra.applying.step import Step
from rayinfra.applying.step_runner import Steps
from rayinfra.kinds.job import handing_over, inputs, submitting
from rayinfra.kinds.job.changes import KeptRun, NewRun, RunChange
from rayinfra.kinds.job.overtaking import is_unfinished
from rayinfra.kinds.job.waiting import job_result
from rayinfra.kinds.table import STEPS
from rayinfra.lifecycle import reserving
from rayinfra.lifecycle.live import APPLIED_BY, RECORD, WHY, Live
from rayinfra.lifecycle.records import record_name
from rayinfra.lifecycle.store import gone_is_conflict, retry_conflicts
from rayinfra.lifecycle.waiting import Waiting, hand_over, outcome_of
from rayinfra.planning.changes import Planned
from rayinfra.planning.plan import Approval, Plan, basis_of


def apply(step: Step, make_plan: Callable[[], Plan], approval: Approval | None) -> ApplyResult:
    plans: list[Plan] = []
    ready: set[str] = set()
    only_run_on: set[str] = set()

    def checked_plan() -> Plan:
        plans.append(make_plan())
        if approval:
            _with_the_reaper(approval, plans[-1]).verify(plans[-1])
        if len(plans) == 1 and (runs := _to_hand_over(plans[0])):
            handing_over.check(step, runs)
        only_run_on.clear()
        only_run_on.update(_only_run_on(plans[-1]))
        return plans[-1]

    def build(usual: Steps[Any, Any], step: Step, change: Planned) -> None:
        hurried = change.is_run or change.address in only_run_on
        if not isinstance(change, NewRun):
            usual.build(
                evolve(step, settings=evolve(step.settings, no_wait=hurried, detach=False)), change
            )
        ready.add(change.address)

    def finish(result: ApplyResult) -> ApplyResult:
        runs = [change for change in _to_hand_over(plans[-1]) if change.address in ready]
        return ApplyResult({**result, **(_hand_over(step, runs) if runs else {})})

    kinds = [evolve(usual, build=partial(build, usual)) for usual in STEPS]
    try:
        result = engine.apply(step, kinds, checked_plan, None)
    except ApplyError as error:
        error.result = finish(error.result)
        raise
    return finish(result)


def _with_the_reaper(approval: Approval, plan: Plan) -> Approval:
    """A plan may have been saved without --detach, which is itself asking for the reaper."""
    reapers = {change.address for change in basis_of(plan).changes if change.sweeps}
    fresh = Approval.of(plan, approval.salt).digests
    return evolve(
        approval, digests={**approval.digests, **{a: fresh[a] for a in reapers & set(fresh)}}
    )


def _to_hand_over(plan: Plan) -> list[RunChange]:
    """A job that runs already is handed over too: for its retries, and to count as running."""
    runs = (c for c in basis_of(plan).changes if isinstance(c, RunChange) and is_unfinished(c))
    return [change for change in runs if isinstance(change, NewRun) or not change.runs.waiting]


def _only_run_on(plan: Plan) -> Collection[str]:
    """The clusters that need not be waited for, as their jobs do that themselves."""
    basis = basis_of(plan)
    used = {address for change in basis.changes for address in change.uses}
    for change in basis.changes:
        used.difference_update(
            n for n in basis.needs.get(change.address, ()) if n not in change.uses
        )
    return used


def _hand_over(step: Step, changes: Sequence[RunChange]) -> dict[str, ResourceResult]:
    backend, by, results = step.backend, author(step.backend), {}
    with step.writing():
        templates, now = handing_over.store_templates(step, changes), backend.now()
        # In the graph's order: a run is skipped if one that it needs has no record.
        for position, change in enumerate(changes):
            kept = isinstance(change, KeptRun)
            waiting = Waiting(
                change.run.key,
                templates[position // handing_over.JOBS_IN_A_BUNDLE],
                change.upstream,
                step.settings.parallelism,
                [now, position],
                handing_over.named_cluster(change),
                handing_over.referred_to(step, change),
                change.declaration(),
                marks={} if kept else {WHY: step.events.mask(change.reason), APPLIED_BY: by},
                earlier=[] if kept else [job.name for job in change.runs.jobs],
                started=change.name if kept else "",
            )
            record = retry_conflicts(partial(_write, step, change, waiting))
            outcome = outcome_of(record)
            results[change.address] = job_result(change.address, outcome)
            step.events.emit(EventKind.DONE, change.address, f"handed over as {outcome.name}")
        for cluster in {handing_over.named_cluster(change) for change in changes} - {""}:
            reserving.reserve(backend, step.stack, cluster)
    return results


def _write(step: Step, change: RunChange, waiting: Waiting) -> Live:
    record = step.backend.get(RECORD, record_name(step.stack, change.address))
    submitting.require_unchanged(change, change.stamp, record)
    marks = inputs.marks(change.stamp, change.job)
    with gone_is_conflict(), step.at(change.address).writing():
        return hand_over(step.backend, change.stamp, waiting, record, marks)
