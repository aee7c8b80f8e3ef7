"""What is stored of a schedule: its record, which plans read, and its past ticks.

A tick's jobs are a stack of their own, under the tick's name. So they have their own run records,
and no plan of any version takes them for its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rayinfra.lifecycle import history
from rayinfra.lifecycle.cron import Cron
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import DATA, USES, JobState, Live, reading
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.stamps import digest, to_json
from rayinfra.lifecycle.store import Store, refreshed, retry_conflicts

SCHEDULE_FORMAT = 1
# Why a tick runs.
DUE, TRIGGERED, BACKFILLED = "schedule", "trigger", "backfill"


@dataclass(frozen=True)
class Definition:
    """What an apply declared."""

    cron: Cron
    overlap: str
    catch_up: int
    paused: bool
    keep: int
    templates: Sequence[str] = ()
    # By a job's address: a digest of each of its parts, by which a plan sees an edit.
    parts: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The jobs that run only at apply, and have to have succeeded.
    upstream: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    applied_by: str = ""


@dataclass(frozen=True)
class Tick:
    """WAITING for its turn, RUNNING once it has begun, and then how it ended."""

    name: str
    at: int
    # `at` as its jobs are told it.
    scheduled_at: str
    why: str
    # When it was taken on.
    created_at: float
    applied_by: str = ""
    # It counts the times that the tick for `at` was run.
    round: int = 1
    state: JobState = JobState.WAITING
    message: str = ""
    started_at: float | None = None
    ended_at: float | None = None
    # By a job's address: the name of the earlier round in which it succeeded.
    done: Mapping[str, str] = field(default_factory=dict)
    # Why it is to be ended.
    cancelled: str = ""
    # Fixed when it begins, and dropped once its jobs' records are written.
    templates: Sequence[str] = ()
    outputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Its jobs, and so their whole logs, may still exist.
    has_jobs: bool = False

    @property
    def over(self) -> bool:
        return self.state not in (JobState.WAITING, JobState.RUNNING)

    @property
    def ending(self) -> str:
        """In words, to follow "the tick"."""
        was = "" if self.state in (JobState.SUCCEEDED, JobState.FAILED) else "was "
        return f"{was}{self.state}" + (f" ({self.message})" if self.message else "")

    @classmethod
    def decode(cls, data: Mapping[str, Any]) -> Tick:
        templates = tuple(data.get("templates", ()))
        return cls(**{**data, "state": JobState(data["state"]), "templates": templates})


@dataclass(frozen=True)
class Stored:
    """A schedule's record. Its version decides who takes on a tick, begins it, or ends it."""

    stack: str
    name: str
    # Tells its ticks from those of any other schedule, and of an earlier one of this name.
    salt: str
    definition: Definition
    # Every tick up to this time has been dealt with.
    last: float
    # Those that are not yet among the past ones.
    ticks: Sequence[Tick] = ()
    removing: bool = False

    @classmethod
    def of(cls, record: Live) -> Stored:
        remedy = "delete that record and apply again"
        with reading(record, DATA, SCHEDULE_FORMAT, f"schedule {record.name}", remedy) as data:
            declared = data["definition"]
            declared.update({key: tuple(declared[key]) for key in ("templates", "upstream")})
            definition = Definition(**{**declared, "cron": Cron(*declared["cron"])})
            ticks = tuple(map(Tick.decode, data["ticks"]))
            return cls(**{**data, "definition": definition, "ticks": ticks})

    @property
    def emptied(self) -> bool:
        """Its removal has ended its ticks, and is deleting what they left."""
        return self.removing and not self.ticks

    def marks(self) -> dict[str, str]:
        cron = self.definition.cron
        definition = {
            **vars(self.definition),
            "cron": [cron.expression, cron.zone_name, cron.zone_data],
        }
        ticks = list(map(history.compact, self.ticks))
        data = {**vars(self), "format": SCHEDULE_FORMAT, "definition": definition, "ticks": ticks}
        used = {name for tick in self.ticks for name in tick.templates}
        used.update(self.definition.templates)
        return {DATA: to_json(data), USES: to_json(sorted(used))}

    def new_tick(self, at: int, why: str, by: str, now: float, round: int = 1) -> Tick:
        scheduled_at = self.definition.cron.format(at)
        when = scheduled_at[:19].replace("-", "").replace(":", "").replace("T", "-")
        # An hour that daylight saving repeats shows the same time twice.
        suffix = digest([self.salt, at, round], 6)
        # It is a label's value, and has dots so that no real stack has this name.
        owner = f"{self.stack[:20].rstrip('-')}.{self.name[:19].rstrip('-')}"
        return Tick(f"{owner}.{when}-{suffix}", at, scheduled_at, why, now, by, round)

    def with_tick(self, tick: Tick) -> Stored:
        ticks = tuple(tick if each.name == tick.name else each for each in self.ticks)
        return replace(self, ticks=ticks)


def schedule_name(stack: str, address: str) -> str:
    return f"rayinfra-schedule-{digest([stack, address])}"


def rewrite(store: Store, record: Live, edit: Callable[[Stored], Stored]) -> Live:
    """Edit the record as it is now, by compare-and-swap."""

    def attempt() -> Live:
        if (current := refreshed(store, record)) is None:
            raise Gone(f"{stamp_of(record).address} was removed")
        stored = Stored.of(current)
        edited = edit(stored)
        return current if edited == stored else store.annotate(current, edited.marks())

    return retry_conflicts(attempt)


def past_ticks(store: Store, record: Live) -> list[Tick]:
    """In the order in which they ended. Read the record first: a tick comes here before it goes."""
    stamp = stamp_of(record)
    return history.read(store, stamp.stack, stamp.address, Tick.decode)


def all_ticks(store: Store, record: Live) -> list[Tick]:
    ticks = (*Stored.of(record).ticks, *past_ticks(store, record))
    return sorted({tick.name: tick for tick in ticks}.values(), key=lambda t: (t.at, t.round))
