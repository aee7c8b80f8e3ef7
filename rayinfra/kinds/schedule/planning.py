"""Planning a schedule. Its ticks and their runs are no part of a plan."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attrs import evolve

from rayinfra.kinds.job import planning as job_planning
from rayinfra.kinds.job.changes import NewRun
from rayinfra.kinds.job.overtaking import unattended_notes
from rayinfra.kinds.schedule import wording
from rayinfra.kinds.schedule.changes import ScheduleChange, ScheduleRemoval, next_ticks, settings
from rayinfra.lifecycle.cron import Cron
from rayinfra.lifecycle.errors import DeclarationError, about
from rayinfra.lifecycle.live import SCHEDULE, JobState, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.schedules import Definition, Stored, schedule_name
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.changes import CREATES, Action, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.diff import Diff, changed_fields, with_policies
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.protocols import Backend
from rayinfra.resources.clusters import Cluster
from rayinfra.resources.jobs import Job
from rayinfra.resources.schedules import Schedule, cron_of
from rayinfra.resources.units import seconds

_SETTINGS = ("overlap", "catch_up", "paused", "keep")
FIELDS = {"cron", "timezone", *_SETTINGS, "jobs", "depends_on", "labels", "annotations"}
_ENDING = (Action.DELETE, Action.REPLACE)
_PART_NAMES = {"working_dir": "code"}
# The part that stands for all that is not in a job's identity.
_REST = "settings"


def record_at(context: Context, address: str) -> Live | None:
    return next((live for live in context.owned.get(address, ()) if live.kind == SCHEDULE), None)


def plan(context: Context, schedule: Schedule) -> ScheduleChange:
    address, ignored = schedule.address, Ignored(schedule, FIELDS)
    if not getattr(context.dialect, "starts_jobs", True):
        raise DeclarationError(
            "the reaper starts its ticks, but this stack has KubeRay(reaper=False). Remove that."
        )
    live = record_at(context, address)
    stored = Stored.of(live) if live else None
    if stored:
        schedule = _with_ignored_marks(schedule, stored.definition, ignored)
    jobs = tick = _plan_jobs(context, schedule)
    definition = _definition(context, schedule, jobs)
    name, needs = schedule_name(context.stack, address), context.graph.stored_needs(address)
    stamp = Stamp(
        context.stack, address, SCHEDULE, name, context.home, needs, schedule.prevent_destroy
    )
    action, reasons, diff = Action.CREATE, [], Diff()
    if live and stored:
        declared, definition = definition, _with_ignored(definition, stored.definition, ignored)
        diff = Diff(changed_fields(settings(stored.definition), settings(definition)))
        policies = ("depends_on", "prevent_destroy")
        diff, stamp = with_policies(diff, stamp, stamp_of(live), ignored, policies)
        reasons = [*_edits(stored.definition, definition), *_other_reasons(context, stored, jobs)]
        action = Action.UPDATE if diff.fields or reasons else Action.NO_OP
        marks = any(field.name.startswith(("labels.", "annotations.")) for field in diff.fields)
        if reasons or marks or definition.parts != stored.definition.parts:
            definition = replace(definition, parts=declared.parts, upstream=declared.upstream)
        else:
            jobs = []
    coming = next_ticks(definition, context.snapshot.now)
    return ScheduleChange(
        address,
        action,
        name,
        "; ".join(reasons),
        diff.fields,
        summary=wording.summary(definition, jobs) if action is Action.CREATE else {},
        rules=tuple(wording.rules(context, definition, coming, jobs, action)),
        notes=tuple(note for job in jobs for note in wording.notes(context, job)),
        live=live,
        needed=stamp_of(live).depends_on if live else (),
        swept=True,
        stamp=stamp,
        definition=definition,
        jobs=jobs,
        tick=tick,
        next_ticks=coming,
    )


def _plan_jobs(context: Context, schedule: Schedule) -> list[NewRun]:
    """Each as if it had never run, whatever an apply has done with it."""
    tick = copy.copy(context)
    tick.owned, tick.planned = {}, dict(context.planned)
    # While it is paused, its clusters may be suspended or absent.
    tick.offline = context.offline or schedule.paused
    jobs = []
    for address in context.graph.deferred[schedule.address]:
        job = context.graph.resources[address]
        assert isinstance(job, Job)
        marked = evolve(
            job,
            labels={**schedule.labels, **job.labels},
            annotations={**schedule.annotations, **job.annotations},
        )
        with about(address):
            change = tick.planned[address] = job_planning.plan(tick, marked)
        assert isinstance(change, NewRun)
        jobs.append(change)
    return jobs


def _definition(context: Context, schedule: Schedule, jobs: Sequence[NewRun]) -> Definition:
    needs = context.graph.needs[schedule.address]
    return Definition(
        cron_of(schedule),
        schedule.overlap,
        seconds(schedule.catch_up),
        schedule.paused,
        schedule.keep,
        parts={job.address: _parts(job) for job in jobs},
        upstream=tuple(need for need in needs if context.graph.contents[need].runs),
        labels=schedule.labels,
        annotations=schedule.annotations,
    )


def _parts(job: NewRun) -> dict[str, str]:
    """Without the runs that it depends on: each tick has its own."""
    parts = {name: part for name, part in job.run.parts.items() if name != "depends_on"}
    return {**parts, _REST: job.declaration()}


def _with_ignored_marks(schedule: Schedule, old: Definition, ignored: Ignored) -> Schedule:
    def kept(side: str) -> dict[str, str]:
        declared, stored = getattr(schedule, side).items(), getattr(old, side).items()
        return {
            **{key: value for key, value in declared if not ignored.covers([side, key])},
            **{key: value for key, value in stored if ignored.covers([side, key])},
        }

    return evolve(schedule, labels=kept("labels"), annotations=kept("annotations"))


def _with_ignored(new: Definition, old: Definition, ignored: Ignored) -> Definition:
    kept = {name: getattr(old, name) for name in _SETTINGS if ignored.covers([name])}
    if ignored.covers(["jobs"]):
        kept.update(parts=old.parts, upstream=old.upstream)
    when, where = ((old if ignored.covers([name]) else new).cron for name in ("cron", "timezone"))
    return replace(new, cron=Cron(when.expression, where.zone_name, where.zone_data), **kept)


def _edits(old: Definition, new: Definition) -> Iterator[str]:
    for address, parts in new.parts.items():
        before = old.parts.get(address, parts)
        changed = [
            name for name in sorted({*before, *parts}) if before.get(name) != parts.get(name)
        ]
        # The rest covers some of the identity too.
        if names := [name for name in changed if name != _REST] or changed:
            yield f"the {' and '.join(_PART_NAMES.get(n, n) for n in names)} of {address} changed"


def _other_reasons(context: Context, stored: Stored, jobs: Sequence[NewRun]) -> Iterator[str]:
    if f"schedule.{stored.name}" in context.options.replace:
        yield "--replace stores its jobs again"
    if stored.removing:
        yield "its removal was interrupted"
    # A job's template follows the cluster that it runs on.
    for cluster in sorted({c.address for j in jobs if isinstance(c := j.job.cluster, Cluster)}):
        if context.planned[cluster].action in CREATES:
            yield f"{cluster} is made anew"


def unended(stored: Stored) -> tuple[str, ...]:
    running = (tick for tick in stored.ticks if tick.state is JobState.RUNNING)
    return tuple(f"the tick for {tick.scheduled_at} is running" for tick in running)


def with_running_ticks(
    backend: Backend, context: Context, changes: Sequence[Planned]
) -> list[Planned]:
    """What a running tick's jobs need is busy, though they may not have started yet."""
    needed: dict[str, list[str]] = defaultdict(list)
    removed = {change.address for change in changes if isinstance(change, ScheduleRemoval)}
    for address in context.owned.keys() - removed:
        if (record := record_at(context, address)) and (running := unended(Stored.of(record))):
            for need in stamp_of(record).depends_on:
                needed[need].append(f"{address} needs it, and {running[0]}")

    def reviewed(change: Planned) -> Planned:
        if isinstance(change, ScheduleChange):
            notes = (f"{j.address}: {n}" for j in change.jobs for n in unattended_notes(backend, j))
            return evolve(change, notes=(*change.notes, *notes))
        if change.address in needed and change.action in _ENDING and not change.is_run:
            return evolve(change, busy=(*change.busy, *needed[change.address]))
        return change

    return list(map(reviewed, changes))


def plan_removals(context: Context, address: str) -> Iterator[ScheduleRemoval]:
    live = record_at(context, address)
    if live is None or isinstance(context.planned.get(address), ScheduleChange):
        return
    context.refuse_if_protected(address, stamp_of(live), "delete it")
    stored = Stored.of(live)
    yield ScheduleRemoval(
        address,
        Action.DELETE,
        live.name,
        context.removal_reason,
        rules=("its history goes too, and what is left of its ticks' jobs",),
        busy=unended(stored),
        live=live,
        needed=stamp_of(live).depends_on,
        definition=stored.definition,
    )
