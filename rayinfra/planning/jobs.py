"""Planning jobs: each is submitted once."""

from __future__ import annotations

from dataclasses import replace

from attrs import evolve, frozen

from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, run_of, stamp_of
from rayinfra.lifecycle.stamps import JOB_ITSELF, Run, Stage, Stamp
from rayinfra.planning import identity, rules, summaries
from rayinfra.planning.changes import Action, Change, Work, work_of
from rayinfra.planning.context import Context
from rayinfra.planning.diff import Diff, compare, with_policies
from rayinfra.planning.errors import PlanError
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.planning.owned import removal_reason, require_existing
from rayinfra.planning.shared import first_slot
from rayinfra.protocols import RETRIES, Submission
from rayinfra.resources.clusters import Cluster, ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.errors import DeclarationError
from rayinfra.resources.jobs import Job, stages
from rayinfra.resources.units import seconds

_EPHEMERAL_SECONDS = 3600
_PART_NAMES = {"working_dir": "its code", "depends_on": "a job that it depends on"}


@frozen
class History:
    """All that is left of a job's runs."""

    runs: tuple[Live, ...]
    record: Live | None

    @classmethod
    def of(cls, objects: list[Live]) -> History:
        runs = sorted((o for o in objects if o.kind == JOB), key=lambda job: run_of(job).order)
        record = next((o for o in objects if o.kind == RECORD), None)
        if record:
            Outcome.of_record(record)  # one that cannot be read is reported before any write
        return cls(tuple(runs), record)

    @property
    def job(self) -> Live | None:
        """The latest run, if it still exists."""
        newest = self.runs[-1] if self.runs else None
        if newest and self.record and run_of(self.record).order > run_of(newest).order:
            return None
        return newest

    @property
    def latest(self) -> Live | None:
        return self.job or self.record

    @property
    def outcome(self) -> Outcome | None:
        if self.job is None:
            return Outcome.of_record(self.record) if self.record else None
        outcome = Outcome.of_job(self.job)
        cut_short = self.job.deleting and not outcome.state.finished
        return replace(outcome, state=JobState.STOPPED) if cut_short else outcome


def plan_job(context: Context, job: Job) -> Change:
    history, ignored = History.of(context.owned.get(job.address, [])), Ignored(job)
    previous = run_of(history.latest) if history.latest else None
    code = context.code.get(job.address)
    parts = identity.job_parts(context.stack, job, code, _upstream(context, job))
    if previous:
        parts = {name: part for name, part in parts.items() if not ignored.covers([name])}
        parts.update({n: part for n, part in previous.parts.items() if ignored.covers([n])})
    run, reason = _next_run(context, job, history, Run(parts))
    if run is None:
        return _keep(context, job, history, ignored)

    _require_cluster(context, job)
    bundle = identity.bundle_name(context.stack, code) if code else ""
    work = _render(context, job, replace(run, bundle=bundle), None)
    assert work.rendered and work.stamp and work.stamp.run
    context.dialect.check(work.rendered)
    notes = work.rendered.notes
    stamp = work.stamp
    if job.retries and RETRIES not in work.rendered.native:
        stamp = replace(stamp, run=replace(work.stamp.run, retries_left=job.retries))
        notes += ("its retries are submitted by apply, so they need an apply that is waiting",)
    work = _with_history(context, evolve(work, stamp=stamp, after=work.rendered.shape), history)
    return Change(
        job.address,
        Action.REPLACE if work.doomed else Action.CREATE,
        stamp.name,
        work,
        reason,
        summary=summaries.of_job(job, code),
        rules=rules.job_rules(stamp, work.rendered, context.dialect) if work.rendered else (),
        notes=notes,
        busy=_unfinished(history),
    )


def _upstream(context: Context, job: Job) -> dict[str, str]:
    stamps = (
        work_of(context.planned[need]).stamp
        for need in context.graph.needs[job.address]
        if need in context.planned
    )
    return {stamp.address: stamp.run.key for stamp in stamps if stamp and stamp.run}


def _next_run(context: Context, job: Job, history: History, first: Run) -> tuple[Run | None, str]:
    """The run to submit, and why; None if the latest one stands."""
    outcome = history.outcome
    if history.latest is None or outcome is None:
        return first, ""
    previous, state = run_of(history.latest), outcome.state
    changed = [
        _PART_NAMES.get(name, f"its {name}")
        for name in sorted({*first.parts, *previous.parts})
        if first.parts.get(name) != previous.parts.get(name)
    ]
    if changed or job.address in context.options.replace:
        reason = f"{' and '.join(changed)} changed" if changed else "--replace"
        if state not in (JobState.NOT_STARTED, JobState.FAILED, JobState.STOPPED):
            context.refuse_if_protected(
                job.address, [stamp_of(history.latest)], f"run it again ({reason})"
            )
        return replace(first, serial=previous.serial + 1), reason
    again = replace(first, serial=previous.serial, attempt=previous.attempt + 1)
    if state is JobState.NOT_STARTED:
        return replace(
            again, attempt=previous.attempt
        ), "an earlier submission left neither a job nor an outcome"
    if not state.finished and history.job and _loses_its_cluster(context, history.job):
        context.refuse_if_protected(job.address, [stamp_of(history.job)], "take its cluster away")
        return again, "the cluster that it runs on is deleted"
    if not state.finished or state is JobState.SUCCEEDED or outcome.name in context.options.awaited:
        return None, ""
    return again, "its last run failed" if state is JobState.FAILED else "its last run was stopped"


def _loses_its_cluster(context: Context, job: Live) -> bool:
    cluster = context.snapshot.find(CLUSTER, job.job.cluster)
    if cluster is None or not context.owns(cluster):
        return False
    address = stamp_of(cluster).address
    if address not in context.graph.resources:
        return not context.options.target or address in context.options.target
    return address in context.planned and context.planned[address].action is Action.REPLACE


def _require_cluster(context: Context, job: Job) -> None:
    if isinstance(job.cluster, ExistingCluster):
        require_existing(context, context.planned[job.cluster.address])
    if isinstance(job.cluster, Cluster) and job.cluster.suspend and not context.offline:
        raise DeclarationError(
            f"it has to run, but {job.cluster.address} is suspended. Resume the cluster, or leave "
            "the job out."
        )


def _render(context: Context, job: Job, run: Run, live: Live | None) -> Work:
    name = live.name if live else identity.job_name(context.stack, job.name, run)
    on_success, on_failure = stages(job)
    submission = Submission(name, on_success, on_failure, bundle=run.bundle)
    if isinstance(job.cluster, SharedCluster):
        cluster = first_slot(context, job.cluster)[0].rendered
        submission = evolve(submission, cluster_name=cluster.name, cluster_body=cluster.body)
    elif not isinstance(job.cluster, ClusterSpec):
        planned = work_of(context.planned[job.cluster.address])
        source = planned.rendered or planned.live
        body = source.body if source else None
        submission = evolve(submission, cluster_name=job.cluster.name, cluster_body=body)
    rendered = context.dialect.render_job(job, submission)
    stamp = context.stamp(
        job,
        rendered,
        on_success=on_success,
        on_failure=on_failure,
        timeout=seconds(job.timeout),
        start_timeout=seconds(job.start_timeout),
        ephemeral=context.options.ephemeral,
        run=run,
    )
    taken = context.snapshot.find(JOB, name)
    if taken and not context.owns(taken):
        problem = taken.unreadable or "no stack owns it: delete it, or use --replace"
        raise PlanError(
            f"{job.address} would be named {name}. That job exists already, but {problem}."
        )
    swept = rules.needs_sweep(stamp, rendered)
    if stamp.ephemeral:
        # `run` deletes its job itself, unless a stage is delayed or the process is killed.
        swept |= any(stage.after for stage in (*on_success, *on_failure))
        stamp = replace(
            stamp,
            on_success=_ending_in_deletion(on_success),
            on_failure=_ending_in_deletion(on_failure),
        )
    return Work(
        JOB,
        job,
        rendered,
        stamp,
        swept=swept,
        submission=submission,
        code=context.code.get(job.address),
    )


def _ending_in_deletion(side: tuple[Stage, ...]) -> tuple[Stage, ...]:
    if side and side[-1].target == JOB_ITSELF:
        return side
    return (*side, Stage(JOB_ITSELF, (side[-1].after if side else 0) + _EPHEMERAL_SECONDS))


def _keep(context: Context, job: Job, history: History, ignored: Ignored) -> Change:
    """The run stands. Its policies can still change."""
    assert history.latest and history.outcome
    old: Stamp = stamp_of(history.latest)
    live = history.job if history.job and not history.job.deleting else None
    work = _render(context, job, run_of(history.latest), history.job)
    assert work.rendered and work.stamp
    notes: tuple[str, ...] = ()
    if live is None:
        diff, stamp = with_policies(
            Diff(), work.stamp, old, ignored, ("depends_on", "prevent_destroy")
        )
    elif (live.job.own_shape is None) != (work.rendered.shape is None):
        # It was moved on or off a cluster of its own, and keeps the stages that it ran under.
        kept = replace(old, depends_on=work.stamp.depends_on, prevent_destroy=job.prevent_destroy)
        diff, stamp = with_policies(Diff(), kept, old, ignored)
    else:
        diff = compare(context.dialect, work.rendered, live, ignored)
        diff, stamp = with_policies(diff, work.stamp, old, ignored)
    state = history.outcome.state
    if live and not state.finished and live.job.own_shape != work.rendered.shape:
        notes = ("it keeps the cluster that it started on; the declared one is for its next run",)
    if diff.edits:
        context.dialect.check(work.rendered)
    work = evolve(
        work,
        stamp=stamp,
        live=live,
        diff=diff,
        record=history.record,
        needed=old.depends_on,
        wait=state is not JobState.SUCCEEDED,
        swept=work.swept and live is not None and bool(diff.fields or not state.finished),
    )
    reason = (
        "it has succeeded" if state is JobState.SUCCEEDED else f"it is {state}: apply waits for it"
    )
    action = Action.UPDATE if diff.fields else Action.NO_OP
    return Change(job.address, action, history.outcome.name, work, reason, diff.fields, notes=notes)


def _with_history(context: Context, work: Work, history: History) -> Work:
    """Add the earlier runs, all of which go."""
    newest = history.runs[-1] if history.runs else None
    cluster = context.snapshot.find(CLUSTER, newest.job.cluster) if newest else None
    if not (newest and cluster and cluster.controller == newest.uid and not cluster.deleting):
        cluster = None
    return evolve(
        work,
        record=history.record,
        doomed=history.runs,
        needed=stamp_of(history.latest).depends_on if history.latest else (),
        guards=cluster if newest and newest.job.state.finished else None,
        before=cluster.cluster.shape if cluster else None,
    )


def _unfinished(history: History) -> tuple[str, ...]:
    running = [run for run in history.runs if not run.job.state.finished and not run.deleting]
    return tuple(f"job {run.name} is {run.job.state}" for run in running)


def plan_job_deletion(context: Context, address: str, objects: list[Live]) -> Change:
    history = History.of(objects)
    assert history.latest and history.outcome
    context.refuse_if_protected(address, [stamp_of(history.latest)], "delete it")
    work = _with_history(context, Work(JOB), history)
    reason = removal_reason(context) if history.runs else "only the record of its run is left"
    return Change(
        address, Action.DELETE, history.outcome.name, work, reason, busy=_unfinished(history)
    )
