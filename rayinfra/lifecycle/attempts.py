"""The submissions of a run: what each is named, and whether another follows."""

from __future__ import annotations

from dataclasses import replace

from rayinfra.lifecycle.live import JobState, Live
from rayinfra.lifecycle.records import Outcome, run_of
from rayinfra.lifecycle.stamps import Run, Stamp, digest

_LONGEST_JOB_NAME = 47


def job_name(stack: str, job: str, run: Run) -> str:
    """Users' objects carry it, so it can never change."""
    suffix = f"-{digest([stack, job, run.key], 8)}-{run.attempt}"
    room = _LONGEST_JOB_NAME - len(suffix)
    owner = stack.replace(".", "-")[: max(room // 3, room - len(job) - 1)]
    return f"{owner.rstrip('-')}-{job}"[:room].rstrip("-") + suffix


def stamp_for(stamp: Stamp, run: Run) -> Stamp:
    return replace(stamp, run=run, name=job_name(stamp.stack, stamp.address.partition(".")[2], run))


def next_attempt(stamp: Stamp, outcome: Outcome) -> Stamp | None:
    """A stop and a timeout are final, as they are for KubeRay's own retries."""
    run = stamp.run
    if not (run and run.retries_left) or outcome.state is not JobState.FAILED or outcome.timed_out:
        return None
    run = replace(run, attempt=run.attempt + 1, retries_left=run.retries_left - 1)
    return stamp_for(stamp, run)


def recorded_end(stamp: Stamp, record: Live | None) -> Outcome | None:
    """How a submission has ended, if its job's record tells. One that was retried has failed."""
    if record is None:
        return None
    outcome, run, latest = Outcome.of_record(record), stamp.run, run_of(record)
    if outcome.name == stamp.name:
        return outcome if outcome.state.finished else None
    retried = run and run.retries_left and latest.key == run.key and latest.attempt > run.attempt
    return Outcome(stamp.name, JobState.FAILED) if retried else None
