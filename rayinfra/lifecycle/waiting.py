"""Waiting runs: what a stack intends, stored so that no client has to stay.

A waiting run is its job's record with one more mark, which stays until the run has ended for
good. So the record's version is the fence between all who start, edit or cancel the run.

    waiting  --compare-and-swap-->  starting, under a lease  --create-->  started  -->  outcome
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rayinfra.lifecycle.attempts import next_attempt
from rayinfra.lifecycle.live import JOB, WAITING, JobState, Live, reading
from rayinfra.lifecycle.outputs import Values
from rayinfra.lifecycle.records import Outcome, run_of, stamp_of, write_record
from rayinfra.lifecycle.stamps import Stamp, to_json
from rayinfra.lifecycle.store import Store

WAITING_FORMAT = 1
TO_BE_RETRIED = "it failed, and will be retried"


@dataclass(frozen=True)
class Waiting:
    # The run's key. A release that does not know this mark leaves it on the record of another.
    key: str
    # The bundle that holds the job's template.
    template: str
    # By address, the keys of the runs that have to succeed first.
    needs: Mapping[str, str] = field(default_factory=dict)
    parallelism: int = 10
    # Runs take turns by when they were handed over, and then by their place in the graph.
    turn: Sequence[float] = ()
    # The cluster to keep for it, unless that is its own or a shared one.
    cluster: str = ""
    # The kind and name of each object that its pods will need: claims, Secrets and the like.
    refers: Sequence[Sequence[str]] = ()
    # A digest of what was declared, by which a plan sees an edit.
    declared: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    # By address, the outputs of jobs that it does not wait for.
    outputs: Mapping[str, Values | None] = field(default_factory=dict)
    # For the job.
    marks: Mapping[str, str] = field(default_factory=dict)
    # Jobs of earlier runs and attempts. They end and go before this one starts.
    earlier: Sequence[str] = ()
    # Until then, only the starter that wrote this may create the job.
    leased_until: float = 0
    # The job that has been created.
    started: str = ""
    # Why its last start was refused, when that first happened, and when to try again.
    refusal: str = ""
    refused_at: float = 0
    retry_at: float = 0

    @classmethod
    def of(cls, record: Live | None) -> Waiting | None:
        if record is None or WAITING not in record.marks:
            return None
        what = f"the waiting run in record {record.name}"
        remedy = "remove the record's rayinfra.io/waiting annotation"
        with reading(record, WAITING, WAITING_FORMAT, what, remedy) as data:
            waiting = cls(**data)
        return waiting if waiting.key == run_of(record).key else None

    def encode(self) -> dict[str, str]:
        said = {name: value for name, value in vars(self).items() if value}
        return {WAITING: to_json({"format": WAITING_FORMAT, **said})}


def job_stamp(record: Live) -> Stamp:
    """The stamp of the job that a record is about, without its fields."""
    return replace(stamp_of(record), kind=JOB, name=Outcome.of_record(record).name)


def outcome_of(record: Live) -> Outcome:
    """The recorded outcome, in the states that earlier releases could not read if stored."""
    outcome, waiting = Outcome.of_record(record), Waiting.of(record)
    if waiting and next_attempt(job_stamp(record), outcome):
        return replace(outcome, state=JobState.WAITING, message=TO_BE_RETRIED)
    if outcome.state.finished:
        return outcome
    if waiting and waiting.started == outcome.name:
        return replace(outcome, state=JobState.PENDING)
    if waiting:
        return replace(outcome, state=JobState.WAITING, message=waiting.refusal)
    return replace(outcome, state=JobState.SKIPPED) if outcome.message else outcome


def hand_over(
    store: Store,
    stamp: Stamp,
    waiting: Waiting,
    record: Live | None,
    more: Mapping[str, str] | None = None,
) -> Live:
    """Give `record`, as it was read, to a run. What has become of that run already stays so."""
    marks = {**(more or {}), **waiting.marks, **waiting.encode()}
    if record is None or (outcome := Outcome.of_record(record)).name != stamp.name:
        return write_record(store, stamp, Outcome(stamp.name), record, marks)
    if known := Waiting.of(record):
        waiting = replace(waiting, leased_until=known.leased_until, started=known.started)
    outcome = outcome if outcome.state.finished else Outcome(stamp.name)
    return write_record(store, stamp, outcome, record, {**marks, **waiting.encode()})


def close(store: Store, record: Live, state: JobState | None = None, reason: str = "") -> Live:
    """End the waiting. With a state, that is the end of a run that has no job to tell it."""
    if state is None:
        return store.annotate(record, {WAITING: None})
    stamp = job_stamp(record)
    # A skipped run is stored as one that has not started, for a reason.
    stored = JobState.NOT_STARTED if state is JobState.SKIPPED else state
    outcome = Outcome(stamp.name, stored, reason, ended_at=store.now())
    return write_record(store, stamp, outcome, record, {WAITING: None})


def withdraw(store: Store, record: Live, reason: str, state: JobState = JobState.STOPPED) -> bool:
    """See that nothing more starts for `record`, as it was read. A job that exists runs on.

    False while it is being started: read the record again in a moment.
    """
    waiting, outcome = Waiting.of(record), Outcome.of_record(record)
    if waiting is None:
        return True
    if waiting.leased_until > store.now():
        return False
    if outcome.state.finished or store.get(JOB, outcome.name):
        close(store, record)
    else:
        close(store, record, state, reason)
    return True
