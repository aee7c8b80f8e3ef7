"""Moving what a job has under its former name to its new one. Each write can be repeated."""

from dataclasses import replace
from functools import partial

from rayinfra.applying.step import Step
from rayinfra.kinds.job.changes import KeptRun
from rayinfra.lifecycle.history import history_name
from rayinfra.lifecycle.live import HISTORY, JOB, RECORD, STAMP, WAITING, Live
from rayinfra.lifecycle.records import Outcome, record_name, stamp_of
from rayinfra.lifecycle.store import delete_if_there, retry_conflicts


def copy_records(step: Step, change: KeptRun, former: str) -> None:
    """Before the job is stamped anew, so that its outcome always has a record to go to."""
    for kind, name_of in ((HISTORY, history_name), (RECORD, record_name)):
        if old := step.backend.get(kind, name_of(step.stack, former)):
            retry_conflicts(partial(_copy, step, change, old, name_of(step.stack, step.address)))


def remove_former(step: Step, change: KeptRun, former: str) -> None:
    """The record goes last: while it is there, the next plan goes on with the move."""
    backend = step.backend

    def attempt() -> None:
        for planned in change.runs.jobs:
            job = backend.get(JOB, planned.name)
            if job and job.stamp and job.stamp.address == former:
                backend.annotate(job, {STAMP: replace(job.stamp, address=step.address).encode()})
        for kind, name_of in ((HISTORY, history_name), (RECORD, record_name)):
            if old := backend.get(kind, name_of(step.stack, former)):
                # A sweep may have recorded the outcome there in between.
                _copy(step, change, old, name_of(step.stack, step.address))
                delete_if_there(backend, old)

    with step.writing():
        retry_conflicts(attempt)


def _copy(step: Step, change: KeptRun, old: Live, name: str) -> None:
    new = step.backend.get(old.kind, name)
    stamp = replace(stamp_of(new or old), address=step.address, name=name)
    marks = {key: text for key, text in old.marks.items() if key != WAITING}
    marks.update({STAMP: stamp.encode(), **(change.record_marks if old.kind == RECORD else {})})
    if new is None:
        step.backend.create_record(old.kind, name, marks)
    elif old.kind == RECORD and _has_ended(old) and not _has_ended(new):
        step.backend.annotate(new, marks)


def _has_ended(record: Live) -> bool:
    return Outcome.of_record(record).state.finished
