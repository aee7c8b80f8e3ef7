"""Running a schedule's tick now, or for times gone by; and cancelling its ticks."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta

from rayinfra.applying.events import EventKind
from rayinfra.applying.holders import author
from rayinfra.applying.results import ApplyResult, JobFailedError, ResourceResult, StepFailed
from rayinfra.applying.step import Step
from rayinfra.commands.history import tick_entry
from rayinfra.history import History
from rayinfra.kinds.job.handing_over import delegating
from rayinfra.kinds.schedule import steps as schedule_steps
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.cron import Cron
from rayinfra.lifecycle.errors import DeclarationError, Forbidden, PlanError
from rayinfra.lifecycle.live import RECORD, SCHEDULE, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, stamp_of
from rayinfra.lifecycle.schedules import (
    BACKFILLED,
    DUE,
    TRIGGERED,
    Stored,
    Tick,
    all_ticks,
    past_ticks,
    rewrite,
    schedule_name,
)
from rayinfra.lifecycle.store import refreshed
from rayinfra.lifecycle.ticking import keep_ticking
from rayinfra.lifecycle.waiting import outcome_of
from rayinfra.planning.graph import Graph
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Obstacle

Time = str | date | datetime

# A schedule's history is one object.
MOST_TRIGGERED = 500
# At first, and then once in so many looks, the command starts what the reaper has not.
_LOOKS_PER_NUDGE = 10
_SHOWN_LINES = 20


def applied_schedule(step: Step) -> Live:
    record = step.backend.get(SCHEDULE, schedule_name(step.stack, step.address))
    if record is None or record.stamp is None:
        raise PlanError(
            f"stack {step.stack} has no {step.address} on {step.backend.target.description}. If "
            "it is declared, run `rayinfra apply` first. `rayinfra status` lists what it has."
        )
    return record


def trigger(
    step: Step, secrets: Secrets, times: Sequence[Time], again: bool, detach: bool
) -> History:
    backend, record = step.backend, applied_schedule(step)
    cron, now = Stored.of(record).definition.cron, backend.now()
    if again and not times:
        raise DeclarationError("--replace runs an earlier tick again. Say which, with --at.")
    moments = sorted({moment_of(cron, each, now) for each in times}) or [int(now)]
    backend.authorize([("update", SCHEDULE)])
    if detach and backend.reaper:
        if problem := backend.reaper.pending():
            raise PlanError(f"the reaper would run it, but {problem}. Run `rayinfra apply` first.")
        for obstacle in backend.reaper.obstacles():
            step.emit(EventKind.WAITING, f"the reaper is not ready: {obstacle.message}")
    ticks = _take_on(step, record, moments, BACKFILLED if times else TRIGGERED, again)
    names = {tick.name for tick in ticks if not tick.over}
    for tick in ticks:
        said = "has succeeded already; --replace runs it again" if tick.over else f"is {tick.name}"
        step.emit(EventKind.PROGRESS, f"the tick for {tick.scheduled_at} {said}")
    if names:
        latest = _follow(step, record, names, detach)
        ticks = [latest.get(tick.name, tick) for tick in ticks]
    if failed := [tick for tick in ticks if tick.over and tick.state is not JobState.SUCCEEDED]:
        raise _failure(step, failed)
    if not detach and (unseen := next((tick for tick in ticks if not tick.over), None)):
        raise StepFailed(
            f"{step.address}: the tick for {unseen.scheduled_at} has ended unseen, and its outcome "
            "is no longer kept. Raise the schedule's `keep`; check the tick's work, or trigger it."
        )
    entries = [tick_entry(step.address, tick, secrets) for tick in reversed(ticks)]
    return History(step.stack, backend.target.description, entries)


def moment_of(cron: Cron, given: Time, now: float) -> int:
    """A time with no offset is in the schedule's zone. A date with one tick means that tick."""
    try:
        when = _parse(given) if isinstance(given, str) else given
        if isinstance(when, datetime):
            wall = when.replace(microsecond=0)
            moment = int(wall.timestamp()) if wall.tzinfo else cron.first_showing(wall)
        else:
            midnight = datetime.combine(when, time())
            moment, end = (cron.first_showing(midnight + timedelta(days)) for days in (0, 1))
            that_day = cron.latest(2, moment - 1, end - 1)
            moment = that_day[0] if len(that_day) == 1 else moment
        shown = cron.format(moment)
    except (ValueError, TypeError, OverflowError):
        raise DeclarationError(
            f'--at {str(given)[:40]!r} is not a time. Write it like "2026-03-01", '
            '"2026-03-01T02:00" or "2026-03-01T02:00+01:00".'
        ) from None
    if moment > now:
        raise DeclarationError(
            f"--at {shown} is yet to come. Give a time that has passed, or none for a tick now."
        )
    return moment


def _parse(text: str) -> date:
    with contextlib.suppress(ValueError):
        return date.fromisoformat(text.strip())
    return datetime.fromisoformat(text.strip())


def _take_on(step: Step, record: Live, moments: Sequence[int], why: str, again: bool) -> list[Tick]:
    """For each time: the tick that is under way, the one that has succeeded, or a new one."""
    backend, by = step.backend, author(step.backend)
    chosen: dict[int, Tick] = {}

    def add(stored: Stored) -> Stored:
        if stored.removing:
            raise PlanError(f"{step.address} is being removed. To keep it, run `rayinfra apply`.")
        known = (*past_ticks(backend, record), *stored.ticks)
        latest = {tick.at: tick for tick in sorted(known, key=lambda tick: tick.round)}
        new = []
        for at in moments:
            last = latest.get(at)
            if last and (not last.over or (last.state is JobState.SUCCEEDED and not again)):
                chosen[at] = last
                continue
            tick = stored.new_tick(at, why, by, backend.now(), last.round + 1 if last else 1)
            chosen[at] = replace(tick, done=_done(step, last) if last and not again else {})
            new.append(chosen[at])
        if new and len(new) + sum(tick.why != DUE for tick in known) > MOST_TRIGGERED:
            raise PlanError(
                f"{step.address} would hold more than {MOST_TRIGGERED} triggered ticks. Trigger "
                "fewer; earlier ones go once `keep` ticks have run by the clock after them."
            )
        return replace(stored, ticks=(*stored.ticks, *new))

    rewrite(backend, record, add)
    return list(chosen.values())


def _outcomes(step: Step, tick: Tick) -> dict[str, Outcome]:
    records = step.backend.list(RECORD, tick.name) if tick.started_at is not None else ()
    return {stamp_of(record).address: outcome_of(record) for record in records if record.stamp}


def _done(step: Step, last: Tick) -> dict[str, str]:
    succeeded = (a for a, o in _outcomes(step, last).items() if o.state is JobState.SUCCEEDED)
    return {**last.done, **dict.fromkeys(succeeded, last.name)}


def _follow(step: Step, record: Live, names: Collection[str], detach: bool) -> dict[str, Tick]:
    """By name, each as it was last seen: the history may drop one while others run."""
    backend, wait = delegating(step.backend), step.wait("its ticks to end", None)
    told: dict[str, str] = {}
    latest: dict[str, Tick] = {}
    for look in itertools.count():
        nudges = look < _LOOKS_PER_NUDGE or look % _LOOKS_PER_NUDGE == 0
        with contextlib.suppress(Forbidden):  # then only the reaper can
            keep_ticking(backend, _current(step, record), backend.now())
        ticks = [tick for tick in all_ticks(backend, _current(step, record)) if tick.name in names]
        latest.update((tick.name, tick) for tick in ticks)
        if detach:
            break
        troubles = []
        for tick in (tick for tick in ticks if told.get(tick.name) != tick.state or not tick.over):
            if nudges and tick.state is JobState.RUNNING:
                decisions = advance(backend, stack=tick.name)
                troubles += [str(each) for each in decisions if each.failed]
            troubles += _tell(step, tick, told)
        if all(tick.over for tick in ticks):
            break
        try:
            wait.check(map(Obstacle, troubles))
        except StepFailed as error:
            gave_up = str(error).partition(" It is left")[0]
            hint = f"They run on: see `rayinfra history --of {step.address}`."
            raise StepFailed(f"{step.address}: {gave_up} {hint}") from None
        step.tracker.pause(min(1, 0.05 * look))
    return latest


def _current(step: Step, record: Live) -> Live:
    if (current := refreshed(step.backend, record)) is None:
        raise PlanError(f"{step.address} was removed meanwhile, and its ticks with it.")
    return current


def _tell(step: Step, tick: Tick, told: dict[str, str]) -> list[str]:
    """Report what is new of a tick and its jobs. Returns why any of those cannot start."""
    outcomes = _outcomes(step, tick)
    for address, outcome in outcomes.items():
        if outcome.state is not JobState.WAITING and told.get(outcome.name) != outcome.state:
            told[outcome.name] = outcome.state
            said = "submitted" if outcome.state is JobState.PENDING else outcome.state
            step.events.emit(EventKind.PROGRESS, address, f"{said} ({outcome.name})")
    if tick.over:
        told[tick.name] = tick.state
        kind = EventKind.DONE if tick.state is JobState.SUCCEEDED else EventKind.FAILED
        step.emit(kind, f"the tick for {tick.scheduled_at} {tick.ending}")
    held = ((address, o) for address, o in outcomes.items() if o.state is JobState.WAITING)
    return [f"{address}: {outcome.message}" for address, outcome in held if outcome.message]


def _failure(step: Step, failed: Sequence[Tick]) -> JobFailedError:
    name, lines = step.address.partition(".")[2], []
    for tick in failed:
        lines.append(f"{step.address}: the tick for {tick.scheduled_at} {tick.ending}")
        for address, outcome in _outcomes(step, tick).items() if tick is failed[0] else ():
            if outcome.state is JobState.FAILED and (tail := outcome.log_tail.splitlines()):
                hint = f"`rayinfra logs {address.partition('.')[2]} --run {outcome.name}`"
                lines += [
                    f"  The end of {hint}:",
                    *(f"  | {line}" for line in tail[-_SHOWN_LINES:]),
                ]
    times = " ".join(f"--at {tick.scheduled_at}" for tick in failed)
    lines.append(f"  `rayinfra trigger {name} {times}` goes on from the jobs that failed.")
    first = failed[0]
    result = ResourceResult(step.address, first.state, first.name, step.events.mask(first.message))
    return JobFailedError(step.events.mask("\n".join(lines)), ApplyResult({step.address: result}))


def cancel_ticks(step: Step, graph: Graph, name: str) -> ResourceResult | None:
    """None if `name` means a job, as a bare one does wherever there is such a job."""
    backend, job = step.backend, f"job.{name.removeprefix('job.')}"
    if name.startswith("schedule."):
        return schedule_steps.cancel(step.at(name), applied_schedule(step.at(name)))
    if backend.get(RECORD, record_name(step.stack, job)):
        return None
    address = f"schedule.{name}"
    applied = job in graph.resources and job not in graph.dormant
    if not applied and (record := backend.get(SCHEDULE, schedule_name(step.stack, address))):
        return schedule_steps.cancel(step.at(address), record)
    if job in graph.dormant:
        owner = next(owner for owner, jobs in graph.deferred.items() if job in jobs)
        raise PlanError(
            f"{job} runs only at the ticks of {owner}. `rayinfra cancel {owner}` stops those."
        )
    return None
