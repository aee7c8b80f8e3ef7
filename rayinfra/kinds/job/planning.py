"""Planning jobs: each is submitted once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from attrs import evolve

from rayinfra.kinds.existing_cluster.planning import require_existing
from rayinfra.kinds.job import inputs, overtaking, wording
from rayinfra.kinds.job.changes import JobRemoval, KeptRun, NewRun, RunChange
from rayinfra.kinds.job.comparison import Comparison, compare_with_last_run
from rayinfra.kinds.job.runs import Runs
from rayinfra.kinds.named_object.planning import ObjectChange
from rayinfra.kinds.overdue import ends_cluster, stopped_by
from rayinfra.kinds.references import replaced_volume
from rayinfra.kinds.shared_cluster.planning import first_slot
from rayinfra.lifecycle import expiry
from rayinfra.lifecycle.attempts import job_name
from rayinfra.lifecycle.errors import DeclarationError, PlanError
from rayinfra.lifecycle.live import CLUSTER, JOB, JobState, Live
from rayinfra.lifecycle.records import Outcome, run_of, stamp_of
from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, Run, Stage, Stamp
from rayinfra.planning.changes import START_SECONDS, Action
from rayinfra.planning.context import Context
from rayinfra.planning.diff import Diff, FieldChange, compare, with_policies
from rayinfra.planning.expiry_rules import needs_sweep
from rayinfra.planning.hashing import bundle_name
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.planning.write_checks import check_write
from rayinfra.protocols import RETRIES, Rendered, Submission
from rayinfra.resources.base import Resource
from rayinfra.resources.clusters import Cluster, ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.jobs import Job, former_address, stages
from rayinfra.resources.units import seconds

FIELDS = {
    *("entrypoint", "working_dir", "runtime_env", "env", "image", "triggers", "depends_on"),
    *("labels", "annotations", "metadata", "deletion", "timeout", "start_timeout", "retries"),
}
UNSTARTED = (JobState.NOT_STARTED, JobState.WAITING, JobState.SKIPPED)
_EPHEMERAL_SECONDS, _READING_SECONDS = 3600, 60
_PART_NAMES = {"working_dir": "its code", "depends_on": "a job that it depends on"}


def plan(context: Context, job: Job) -> NewRun | KeptRun:
    ignored, code = Ignored(job, FIELDS), context.code.get(job.address)
    own = context.owned.get(job.address, [])
    for objects in (*_with_former(context, job, own), own):
        runs = Runs.of(objects)
        compared = compare_with_last_run(context, job, runs, ignored)
        run, reason = _next_run(context, job, runs, compared)
        if run is None:
            return _keep(context, job, runs, ignored, compared, moves=objects is not own)

    assert run
    _require_cluster(context, job)
    if job.outputs and not getattr(context.dialect, "collects_outputs", False):
        raise DeclarationError("its provider does not collect outputs. Remove them, or upgrade it.")
    while job.address in context.options.replace and _is_taken(context, job, run):
        run = replace(run, serial=run.serial + 1)
    run = replace(run, bundle=bundle_name(context.stack, code) if code else "")
    submission, rendered, stamp, swept = _render(context, job, run, None)
    check_write(context, rendered, stamp)
    notes = rendered.notes
    if job.retries and RETRIES not in rendered.native:
        stamp = replace(stamp, run=replace(run, retries_left=job.retries))
        notes += (overtaking.RETRIES_NOTE,)
    on = job.cluster.address if isinstance(job.cluster, Resource) else None
    return NewRun(
        job.address,
        Action.REPLACE if runs.jobs else Action.CREATE,
        stamp.name,
        reason,
        inputs.changed(context.stack, job, run, runs.record),
        summary=wording.summary(job, code),
        rules=wording.job_rules(stamp, rendered, context.dialect),
        notes=notes,
        swept=swept,
        uses={on: seconds(job.start_timeout) or START_SECONDS} if on else {},
        rendered=rendered,
        stamp=stamp,
        submission=submission,
        ignored=ignored,
        **_declared(context, job),
        **_ending(context, runs),
    )


def _with_former(context: Context, job: Job, own: list[Live]) -> Iterator[list[Live]]:
    """With what it has under its former name, if that is the run that it has here too."""
    former = context.owned.get(former_address(job), []) if job.moved_from else []
    mine, earlier = Runs.of(own), Runs.of(former)
    if earlier.latest is None or (earlier.waiting and earlier.job is None):
        return
    if mine.latest is None or run_of(mine.latest).key == run_of(earlier.latest).key:
        # Of two records, the first counts, and the outcome may be in either.
        recorded = mine.record and Outcome.of_record(mine.record).state.finished
        yield [*own, *former] if recorded or not earlier.record else [*former, *own]


def _next_run(
    context: Context, job: Job, runs: Runs, compared: Comparison
) -> tuple[Run | None, str]:
    """The run to submit, and why; None if the latest one stands."""
    outcome, first = runs.outcome, Run(compared.parts)
    if runs.latest is None or outcome is None:
        return first, ""
    previous, state = run_of(runs.latest), outcome.state
    changed = [_PART_NAMES.get(name, f"its {name}") for name in compared.changed]
    if changed or job.address in context.options.replace:
        reason = f"{' and '.join(changed)} changed" if changed else "--replace"
        # No edit of the job itself undoes a dependency's rerun, so the two cannot be kept apart.
        lifted = changed == [_PART_NAMES["depends_on"]] and not job.prevent_destroy
        if state not in (*UNSTARTED, JobState.FAILED, JobState.STOPPED) and not lifted:
            context.refuse_if_protected(
                job.address, stamp_of(runs.latest), f"run it again ({reason})"
            )
        return replace(first, serial=previous.serial + 1), reason
    again = replace(first, serial=previous.serial, attempt=previous.attempt + 1)
    if first.parts != previous.parts:  # in what is ignored: a run is stamped with what it runs
        again = replace(again, serial=previous.serial + 1)
    unspent = replace(again, attempt=previous.attempt)
    if state is JobState.NOT_STARTED:
        return unspent, "an earlier submission left neither a job nor an outcome"
    if state is JobState.SKIPPED:
        return unspent, f"it was skipped ({outcome.message})"
    if state is JobState.WAITING and runs.waiting:
        why = overtaking.why_overtaken(context, job, runs.waiting)
        run = unspent if outcome.ended_at is None else again  # else it waits to be retried
        return (run if why else None), why
    if not state.finished and runs.job:
        cluster = context.snapshot.find(CLUSTER, runs.job.job.cluster)
        if cluster and _is_deleted(context, cluster):
            context.refuse_if_protected(job.address, stamp_of(runs.job), "take its cluster away")
            return again, "the cluster that it runs on is deleted"
        if volume := replaced_volume(context, runs.job, cluster):
            context.refuse_if_protected(job.address, stamp_of(runs.job), "take its volume away")
            return again, f"it mounts {volume}, which is replaced"
    if not state.finished or state is JobState.SUCCEEDED or outcome.name in context.options.awaited:
        return None, ""
    return again, "its last run failed" if state is JobState.FAILED else "its last run was stopped"


def _is_deleted(context: Context, cluster: Live) -> bool:
    if not context.owns(cluster):
        return False
    address = stamp_of(cluster).address
    if address not in context.graph.resources:
        return not context.options.target or address in context.options.target
    return address in context.planned and context.planned[address].action is Action.REPLACE


def _is_taken(context: Context, job: Job, run: Run) -> bool:
    """A job that was forgotten keeps its name."""
    taken = context.snapshot.find(JOB, job_name(context.stack, job.name, run))
    return taken is not None and not context.owns(taken)


def _require_cluster(context: Context, job: Job) -> None:
    if isinstance(job.cluster, ExistingCluster):
        require_existing(context, context.planned[job.cluster.address])
    if isinstance(job.cluster, Cluster) and job.cluster.suspend and not context.offline:
        raise DeclarationError(
            f"it has to run, but {job.cluster.address} is suspended. Resume the cluster, or leave "
            "the job out."
        )


def _render(
    context: Context, job: Job, run: Run, live: Live | None
) -> tuple[Submission, Rendered, Stamp, bool]:
    """With whether it needs a sweep."""
    name = live.name if live else job_name(context.stack, job.name, run)
    on_success, on_failure = stages(job)
    labels = context.graph.pod_labels(job.address)
    submission = Submission(name, on_success, on_failure, bundle=run.bundle, pod_labels=labels)
    if isinstance(job.cluster, SharedCluster):
        cluster = first_slot(context, job.cluster)[0].rendered
        submission = evolve(submission, cluster_name=cluster.name, cluster_body=cluster.body)
    elif not isinstance(job.cluster, ClusterSpec):
        planned = context.planned[job.cluster.address]
        source = planned.rendered if isinstance(planned, ObjectChange) else planned.live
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
        problem = taken.unreadable or (
            f"no stack owns it. Delete it, or run `rayinfra apply --replace {job.address}`"
        )
        raise PlanError(
            f"{job.address} would be named {name}. That job exists already, but {problem}."
        )
    swept = needs_sweep(stamp, rendered)
    if stamp.ephemeral:
        # `run` deletes its job itself, unless a stage is delayed or the process is killed.
        swept |= any(stage.after for stage in (*on_success, *on_failure))
        stamp = replace(
            stamp,
            on_success=_ending_in_deletion(job, on_success),
            on_failure=_ending_in_deletion(job, on_failure),
        )
    return submission, rendered, stamp, swept


def _ending_in_deletion(job: Job, side: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """With no record, `run` needs the time to read the job itself. Its cluster need not wait."""
    due = {stage.target: stage.after for stage in side}
    if (after := due.pop(JOB_ITSELF, None)) is None:
        return (*side, Stage(JOB_ITSELF, max(due.values(), default=0) + _EPHEMERAL_SECONDS))
    if after < _READING_SECONDS and isinstance(job.cluster, ClusterSpec):
        due.setdefault(OWN_CLUSTER, after)
    due[JOB_ITSELF] = max(after, _READING_SECONDS)
    return tuple(Stage(*each) for each in due.items())


def _keep(
    context: Context, job: Job, runs: Runs, ignored: Ignored, compared: Comparison, moves: bool
) -> KeptRun:
    """The run stands. Its policies can still change."""
    assert runs.latest and runs.outcome
    old = stamp_of(runs.latest)
    live = runs.job if runs.job and not runs.job.deleting else None
    submission, rendered, stamp, swept = _render(context, job, run_of(runs.latest), runs.job)
    notes: tuple[str, ...] = ()
    if live is None:
        diff, stamp = with_policies(Diff(), stamp, old, ignored, ("depends_on", "prevent_destroy"))
    elif (live.job.own_shape is None) != (rendered.shape is None):
        # It was moved on or off a cluster of its own, and keeps the stages that it ran under.
        kept = replace(old, depends_on=stamp.depends_on, prevent_destroy=job.prevent_destroy)
        diff, stamp = with_policies(Diff(), kept, old, ignored)
    else:
        diff = compare(context.dialect, rendered, live, ignored)
        diff, stamp = with_policies(diff, stamp, old, ignored)
    if moves:
        diff = evolve(diff, fields=(FieldChange("name", job.moved_from, job.name), *diff.fields))
    elif compared.marks and not diff.fields:
        diff = evolve(diff, fields=(FieldChange("identity", "as it ran", "as it is declared now"),))
    state, now = runs.outcome.state, context.snapshot.now
    own_cluster = _own_cluster(context, live)
    if live and not state.finished and live.job.own_shape != rendered.shape:
        notes = ("it keeps the cluster that it started on; the declared one is for its next run",)
    if diff.edits:
        check_write(context, rendered, stamp)
    wait = state is not JobState.SUCCEEDED
    reason = f"it is {state}: apply waits for it" if wait else "it has succeeded"
    return KeptRun(
        job.address,
        Action.UPDATE if diff.fields else Action.NO_OP,
        runs.outcome.name,
        reason,
        diff.fields,
        notes=notes,
        live=live,
        needed=old.depends_on,
        wait=wait,
        swept=bool(runs.waiting and not state.finished)
        or (swept and live is not None and bool(diff.fields or _awaits_a_rule(context, live))),
        runs=runs,
        rendered=rendered,
        stamp=stamp,
        submission=submission,
        ignored=ignored,
        diff=diff,
        busy=stopped_by(live, stamp, now) if live and diff.fields else (),
        guards=own_cluster if live and own_cluster and ends_cluster(live, stamp, now) else None,
        record_marks=compared.marks,
        moves_from=former_address(job) if moves else None,
        **_declared(context, job),
    )


def _awaits_a_rule(context: Context, job: Live) -> bool:
    cluster = context.snapshot.find(CLUSTER, job.job.cluster)
    return not job.job.state.finished or bool(expiry.outstanding(job, cluster))


def _declared(context: Context, job: Job) -> dict[str, Any]:
    """The fields of a `RunChange` that are the same whichever run it is about."""
    graph, shared = context.graph, job.cluster if isinstance(job.cluster, SharedCluster) else None
    # With the jobs that it waits for only by way of another resource.
    needs = map(context.planned.get, overtaking.prerequisites(context, job.address))
    return {
        "job": job,
        "code": context.code.get(job.address),
        "zipped": context.zipped(job.address),
        "cluster_needs": graph.stored_needs(shared.address) if shared else (),
        "upstream": {need.address: need.run.key for need in needs if isinstance(need, RunChange)},
        "declaration": partial(overtaking.declaration, context, job),
    }


def _own_cluster(context: Context, job: Live | None) -> Live | None:
    cluster = job and context.snapshot.find(CLUSTER, job.job.cluster)
    return cluster if job and cluster and cluster.is_kept_by(job) else None


def _ending(context: Context, runs: Runs) -> dict[str, Any]:
    """The fields of a change that removes all earlier runs."""
    newest = runs.jobs[-1] if runs.jobs else None
    cluster = _own_cluster(context, newest)
    running = [run for run in runs.jobs if not run.job.state.finished and not run.deleting]
    return {
        "busy": tuple(f"job {run.name} is {run.job.state}" for run in running),
        "live": newest,
        "needed": stamp_of(runs.latest).depends_on if runs.latest else (),
        "guards": cluster if newest and newest.job.state.finished else None,
        "ends": frozenset(run.job.job_id for run in runs.jobs if run.job.state.finished),
        "runs": runs,
    }


def _stays(context: Context, address: str) -> bool:
    """What is under a former name goes with a destroy, or once its successor does without it."""
    successor = context.graph.moves.get(address)
    if successor is None or successor in context.graph.dormant or context.options.destroy:
        return address in context.planned
    planned = context.planned.get(successor)
    return planned is None or (isinstance(planned, KeptRun) and planned.moves_from is not None)


def plan_removals(context: Context, address: str) -> Iterator[JobRemoval]:
    runs = Runs.of([] if _stays(context, address) else context.owned.get(address, []))
    if runs.latest and runs.outcome:
        context.refuse_if_protected(address, stamp_of(runs.latest), "delete it")
        reason = context.removal_reason if runs.jobs else "only the record of its run is left"
        if address in context.graph.dormant and not context.options.destroy:
            reason = "its run at apply goes, as only a schedule runs it now"
        if runs.outcome.state is JobState.WAITING:
            reason = "it is waiting, and will not start"
        name = runs.outcome.name
        yield JobRemoval(address, Action.DELETE, name, reason, **_ending(context, runs))
