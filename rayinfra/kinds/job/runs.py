"""What is left of a job's runs."""

from dataclasses import replace
from typing import Self

from attrs import frozen

from rayinfra.lifecycle.attempts import next_attempt
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import JOB, RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name, run_of, stamp_of
from rayinfra.lifecycle.supervising import as_known
from rayinfra.lifecycle.waiting import TO_BE_RETRIED, Waiting, outcome_of
from rayinfra.protocols import Backend


@frozen
class Runs:
    jobs: tuple[Live, ...]
    record: Live | None

    @classmethod
    def of(cls, objects: list[Live]) -> Self:
        runs = sorted((o for o in objects if o.kind == JOB), key=lambda job: run_of(job).order)
        record = next((o for o in objects if o.kind == RECORD), None)
        if record:
            Outcome.of_record(record)  # one that cannot be read is reported before any write
        return cls(tuple(runs), record)

    @property
    def job(self) -> Live | None:
        """The latest run, if it still exists."""
        newest = self.jobs[-1] if self.jobs else None
        if newest and self.record and run_of(self.record).order > run_of(newest).order:
            return None
        return newest

    @property
    def latest(self) -> Live | None:
        return self.job or self.record

    @property
    def waiting(self) -> Waiting | None:
        """Set from when the latest run is handed over until it has ended for good."""
        return Waiting.of(self.record)

    @property
    def outcome(self) -> Outcome | None:
        if self.job is None:
            return outcome_of(self.record) if self.record else None
        outcome = Outcome.of_job(self.job)
        if self.waiting and next_attempt(stamp_of(self.job), outcome):
            return replace(outcome, state=JobState.WAITING, message=TO_BE_RETRIED)
        cut_short = self.job.deleting and not outcome.state.finished
        return replace(outcome, state=JobState.STOPPED) if cut_short else outcome


def submitted_runs(backend: Backend, stack: str, address: str) -> Runs:
    runs: list[Live | None] = [*backend.list(JOB, stack)]
    record = backend.get(RECORD, record_name(stack, address))
    if record and (name := Outcome.of_record(record).name) not in {o.name for o in runs if o}:
        runs.append(backend.get(JOB, name))  # it may have been submitted since the list
    stamped = [o for o in (*runs, record) if o and o.stamp and o.stamp.address == address]
    found = Runs.of([as_known(backend, o) if o.kind == JOB else o for o in stamped])
    if found.outcome is None or found.outcome.state is JobState.NOT_STARTED:
        raise PlanError(
            f"{address} has not been submitted by stack {stack} on "
            f"{backend.target.description}. `rayinfra status` lists its jobs."
        )
    if found.job is None and found.outcome.state in (JobState.WAITING, JobState.SKIPPED):
        why = f" ({found.outcome.message})" if found.outcome.message else ""
        raise PlanError(
            f"{address} has not started: it is {found.outcome.state}{why}. `rayinfra apply` "
            "waits for it, or runs it, and shows its log."
        )
    return found
