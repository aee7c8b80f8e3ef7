"""A job's log."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator

from rayinfra.applying.results import Detached
from rayinfra.applying.waiting import Tracker
from rayinfra.commands.history import FoundRun, find_run
from rayinfra.kinds.job.runs import submitted_runs
from rayinfra.kinds.job.status import why_it_ended
from rayinfra.lifecycle.errors import PlanError, RayInfraError
from rayinfra.lifecycle.live import RECORD, JobState, Live
from rayinfra.lifecycle.records import Outcome, record_name
from rayinfra.lifecycle.supervising import as_known
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend


def log_lines(
    backend: Backend, stack: str, secrets: Secrets, address: str, follow: bool, run: str | None
) -> Iterator[str]:
    """The whole log while the job exists, and its end after that."""
    if run is not None or backend.get(RECORD, record_name(stack, address)) is None:
        if earlier := find_run(backend, stack, address, run):
            yield from _of_run(backend, secrets, earlier, follow)
            return
        if run is not None:
            raise PlanError(
                f"no run of {address} named {run[:100]!r} is kept. `rayinfra history --of "
                f"{address}` lists those that are."
            )
    found = submitted_runs(backend, stack, address)
    job = found.job
    has_log = yield from _own_log(backend, job, follow)
    recorded = Outcome.of_record(found.record) if found.record else None
    if has_log:
        return
    if recorded and recorded.log_tail and (job is None or recorded.name == job.name):
        yield from recorded.log_tail.splitlines()
        return
    ended = submitted_runs(backend, stack, address) if follow else found
    if ended.outcome and ended.outcome.state in (JobState.FAILED, JobState.STOPPED):
        why = secrets.mask(why_it_ended(backend, ended))
        yield f"rayinfra: it {ended.outcome.state} with no log: {why}"


def _of_run(backend: Backend, secrets: Secrets, found: FoundRun, follow: bool) -> Iterator[str]:
    if (yield from _own_log(backend, found.job, follow)):
        return
    if found.run.log_tail:
        yield from found.run.log_tail.splitlines()
    elif found.run.message:
        yield f"rayinfra: it has no log ({found.run.state}): {secrets.mask(found.run.message)}"


def _own_log(backend: Backend, job: Live | None, follow: bool) -> Generator[str, None, bool]:
    """Returns whether it had any lines."""
    has_lines = False
    if job:
        until = _when_finished(backend, job) if follow and not job.job.state.finished else None
        for line in backend.logs(job, until):
            has_lines = True
            yield line
    return has_lines


def _when_finished(backend: Backend, job: Live) -> threading.Event:
    finished, tracker = threading.Event(), Tracker(backend, threading.Event())

    def wait() -> None:
        try:
            any(as_known(backend, current).job.state.finished for current in tracker.follow(job))
        except (Detached, RayInfraError):
            pass  # the log's own requests meet the same trouble, and report it
        finally:
            finished.set()
            tracker.close()

    threading.Thread(target=wait, daemon=True).start()
    return finished
