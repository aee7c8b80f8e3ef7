"""Run records: one per job, so that its outcome is remembered after the job is gone.

Apply writes the record before it creates the job. That makes the record the one place where two
applies of a stack find out about each other's submissions.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rayinfra.lifecycle import history, outputs
from rayinfra.lifecycle.errors import Gone, ProviderError
from rayinfra.lifecycle.live import APPLIED_BY, DATA, RECORD, STAMP, WHY, JobState, Live, reading
from rayinfra.lifecycle.messages import cause
from rayinfra.lifecycle.outputs import Values
from rayinfra.lifecycle.stamps import Run, Stamp, digest, to_json
from rayinfra.lifecycle.stopping import explained
from rayinfra.lifecycle.store import Store, refreshed, retry_conflicts

RECORD_FORMAT = 1
# By the run's name, since version 0.1 leaves the mark when it gives the record to another run.
_STARTED_AT = "started-at"
# On a record that was made for a job that had none, until that job is seen to be still there.
_UNCONFIRMED = "unconfirmed"
LOG_TAIL_CHARACTERS = 4000
# How long a head that does not answer is given to hand over a job's outputs.
_OUTPUTS_PATIENCE = 600


@dataclass(frozen=True)
class Outcome:
    """What is known of a submission. NOT_STARTED until its end is recorded."""

    name: str
    state: JobState = JobState.NOT_STARTED
    message: str = ""
    job_id: str = ""
    cluster_name: str = ""
    ended_at: float | None = None
    timed_out: bool = False
    log_tail: str = ""
    # None unless it has succeeded, and its declared outputs were read.
    outputs: Values | None = None

    @classmethod
    def of_job(cls, job: Live, log_tail: str = "") -> Outcome:
        status = job.job
        return cls(
            job.name,
            status.state,
            cause(status.message),
            status.job_id,
            status.cluster,
            status.ended_at,
            status.timed_out,
            log_tail[-LOG_TAIL_CHARACTERS:],
        )

    @classmethod
    def of_record(cls, record: Live) -> Outcome:
        remedy = "delete the record, which makes its job run again"
        with reading(record, DATA, RECORD_FORMAT, f"record {record.name}", remedy) as data:
            of_run, values = outputs.decode(record)
            values = values if of_run == data["name"] else None
            return cls(**{**data, "state": JobState(data["state"]), "outputs": values})


def record_name(stack: str, address: str) -> str:
    return f"rayinfra-run-{digest([stack, address])}"


def stamp_of(live: Live) -> Stamp:
    assert live.stamp, f"{live.kind} {live.name} has no stamp"
    return live.stamp


def run_of(live: Live) -> Run:
    run = stamp_of(live).run
    assert run, f"{live.kind} {live.name} is no run"
    return run


def write_record(
    store: Store,
    job_stamp: Stamp,
    outcome: Outcome,
    record: Live | None,
    more: Mapping[str, str | None] | None = None,
) -> Live:
    """Replace `record`, as it was read, or create the record if there was none."""
    name = record_name(job_stamp.stack, job_stamp.address)
    data = {key: value for key, value in vars(outcome).items() if key != "outputs"}
    marks = {
        **(more or {}),
        STAMP: replace(job_stamp, kind=RECORD, name=name, fields={}).encode(),
        DATA: to_json({"format": RECORD_FORMAT, **data}),
    }
    if outcome.outputs is not None:
        marks[outputs.OUTPUTS] = outputs.encode(outcome.name, outcome.outputs)
    if record is None:
        return store.create_record(RECORD, name, {key: text for key, text in marks.items() if text})
    earlier = past_run(record)
    displaces = earlier.name != outcome.name and earlier.state is not JobState.NOT_STARTED
    if displaces:
        history.add_run(store, record, job_stamp, earlier)
    try:
        return store.annotate(record, marks)
    except Gone:
        if displaces:  # a destroy came in between
            history.erase(store, job_stamp.stack, job_stamp.address)
        raise


def past_run(record: Live) -> history.PastRun:
    outcome, started = Outcome.of_record(record), started_at(record)
    skipped = outcome.state is JobState.NOT_STARTED and outcome.message
    # Version 0.1 leaves these marks as an earlier run set them, and records no start.
    marks = record.marks if started or not outcome.job_id else {}
    return history.PastRun(
        outcome.name,
        JobState.SKIPPED if skipped else outcome.state,
        outcome.message,
        started,
        outcome.ended_at,
        marks.get(WHY, ""),
        marks.get(APPLIED_BY, ""),
        outcome.outputs,
        outcome.log_tail,
    )


def owes_outputs(job: Live, record: Live | None) -> bool:
    """An older rayinfra may have recorded the success, and knew nothing of outputs."""
    due = job.job.state is JobState.SUCCEEDED and outputs.declares_outputs(job)
    return due and (record is None or outputs.decode(record)[0] != job.name)


def read_outputs(store: Store, job: Live) -> Values | None:
    try:
        return store.outputs(job)
    except ProviderError:
        if store.now() < (job.job.ended_at or job.created_at) + _OUTPUTS_PATIENCE:
            raise
        return None


def started_at(run: Live) -> float | None:
    """Of a job, or of the run that a record tells of. Version 0.1 recorded none."""
    if run.kind != RECORD:
        return run.job.started_at
    at = json.loads(run.marks.get(_STARTED_AT, "{}")).get(Outcome.of_record(run).name)
    return None if at is None else float(at)


def remember(
    store: Store,
    job: Live,
    log_tail: str | None = None,
    create: bool = False,
    causes: Sequence[str] = (),
) -> Outcome | None:
    """Record a finished job's outcome, unless a later run has the record. Gives what that holds.

    A recorded success stands, as `job` may have been read before Ray's word of it came.
    A missing record is made only with `create`: it may be missing because of a destroy.
    """
    stamp = stamp_of(job)
    if stamp.ephemeral:
        return None

    def attempt() -> Outcome | None:
        record = store.get(RECORD, record_name(stamp.stack, stamp.address))
        if record is None and not (create and _is_there(store, job)):
            return None
        if record is not None:
            known = Outcome.of_record(record)
            if (create and not _confirm(store, record, job)) or known.name != job.name:
                return None
            if known.state in (job.job.state, JobState.SUCCEEDED) and not owes_outputs(job, record):
                return known
        tail = store.log_tail(job) if log_tail is None else log_tail
        message = cause(explained(store, job, job.job.message, causes))
        outcome = replace(Outcome.of_job(job, tail), message=message)
        more = {_STARTED_AT: to_json({job.name: job.job.started_at or job.created_at})}
        more.update({mark: job.marks.get(mark, "") for mark in (WHY, APPLIED_BY)})
        if owes_outputs(job, record):
            outcome = replace(outcome, outputs=read_outputs(store, job))
            more[outputs.OUTPUTS] = outputs.encode(job.name, outcome.outputs)
        with contextlib.suppress(Gone):
            if record is None:
                more[_UNCONFIRMED] = job.uid
                _confirm(store, write_record(store, stamp, outcome, None, more), job)
            else:
                write_record(store, stamp, outcome, record, more)
        return outcome

    return retry_conflicts(attempt)


def _is_there(store: Store, job: Live) -> bool:
    current = refreshed(store, job)
    return bool(current and current.stamp and not current.deleting)


def _confirm(store: Store, record: Live, job: Live) -> bool:
    """A destroy deletes the job first and its record after, so one that it missed is undone here.

    Whoever goes on to delete the job has confirmed the record, so no other caller can undo it.
    """
    if record.marks.get(_UNCONFIRMED) != job.uid:
        return True
    with contextlib.suppress(Gone):
        if _is_there(store, job):
            store.annotate(record, {_UNCONFIRMED: None})
        else:
            store.delete(record)
    return False
