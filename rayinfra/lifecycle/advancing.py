"""One pass over the waiting runs. The reaper, the supervisor and a waiting apply all call it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Protocol

from rayinfra.lifecycle import reserving
from rayinfra.lifecycle.attempts import next_attempt
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.launching import Launch
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, JobState, Live
from rayinfra.lifecycle.outputs import Values
from rayinfra.lifecycle.records import (
    Outcome,
    record_name,
    remember,
    run_of,
    stamp_of,
    write_record,
)
from rayinfra.lifecycle.starting import note_started
from rayinfra.lifecycle.store import Launcher
from rayinfra.lifecycle.sweep import ERROR, SKIP, Decision
from rayinfra.lifecycle.templates import Templates
from rayinfra.lifecycle.waiting import Waiting, close, job_stamp, outcome_of

START, RETRY = "start", "retry"
_THREADS = 4


class View(Protocol):
    """A store, or a copy that lags behind it. It says where to look, and decides nothing."""

    def list(self, kind: str, stack: str | None = None) -> Sequence[Live]: ...

    def waiting(self, stack: str | None = None) -> Sequence[Live]: ...


def advance(store: Launcher, view: View | None = None, stack: str | None = None) -> list[Decision]:
    """Record what has ended, and retry, skip or start what can be; of one stack, or of all."""
    view = view or store
    by_stack: dict[str, list[Live]] = defaultdict(list)
    for record in view.waiting(stack):
        if record.stamp:
            by_stack[record.stamp.stack].append(record)
    jobs = {job.name: job for job in view.list(JOB, stack)} if by_stack else {}
    passes = [_Pass(store, name, records, jobs) for name, records in by_stack.items()]
    with ThreadPoolExecutor(_THREADS) as pool:
        decisions = [decision for made in pool.map(_Pass.run, passes) for decision in made]
    users: dict[str, set[str]] = defaultdict(set)
    for each in passes:
        for _, waiting in each.open.values():
            users[waiting.cluster].add(each.stack)
    for cluster in view.list(CLUSTER) if stack is None else ():
        if cluster.stamp and not cluster.deleting:
            with _going_on(decisions, cluster):
                reserving.keep_reservations(store, cluster, users[cluster.name])
    return decisions


@contextmanager
def _going_on(decisions: list[Decision], live: Live) -> Iterator[None]:
    """Whatever is wrong with one object, the others go on."""
    try:
        yield
    except (Conflict, Gone):
        pass  # it has changed, so there will be another pass
    except Exception as error:
        name = f"{live.stamp.address} of stack {live.stamp.stack}" if live.stamp else live.name
        what = (JOB, name) if live.kind == RECORD else (live.kind, live.name)
        decisions.append(Decision(ERROR, *what, str(error) or repr(error)))


class _Pass:
    """Over the runs of one stack."""

    def __init__(
        self, store: Launcher, stack: str, records: Sequence[Live], jobs: Mapping[str, Live]
    ) -> None:
        self.stack, self._store, self._records, self._jobs = stack, store, records, jobs
        self._now = store.now()
        # By address, the runs that have not ended for good.
        self.open: dict[str, tuple[Live, Waiting]] = {}
        self._decisions: list[Decision] = []
        self._load = reserving.load_of(jobs.values())
        self._templates: Callable[[str], Templates] = lru_cache(2)(partial(Templates.load, store))
        self._upstream: dict[str, Live | None] = {}

    def run(self) -> list[Decision]:
        for record in self._records:
            with _going_on(self._decisions, record):
                self._follow(record)
        queue = [run for run in self.open.values() if not self._is_active(*run)]
        active = len(self.open) - len(queue)
        for record, waiting in sorted(queue, key=lambda run: list(run[1].turn)):
            free = active < waiting.parallelism and waiting.retry_at <= self._now
            if free and not any(need in self.open for need in waiting.needs):
                # If the attempt fails, its job may exist all the same.
                active += 1
                with _going_on(self._decisions, record):
                    active -= not self._start(record, waiting)
        return self._decisions

    def _is_active(self, record: Live, waiting: Waiting) -> bool:
        outcome = Outcome.of_record(record)
        started = waiting.started == outcome.name or outcome.state.finished
        return started or waiting.leased_until > self._now

    def _follow(self, record: Live) -> None:
        """Bring a record up to date with its job."""
        store, address, waiting = self._store, stamp_of(record).address, Waiting.of(record)
        if waiting is None:
            close(store, record)
            return
        outcome = Outcome.of_record(record)
        self.open[address] = record, waiting
        if waiting.leased_until > self._now:
            return
        if outcome.state.finished:
            self._conclude(record, waiting, outcome)
        elif waiting.started == outcome.name:
            seen = self._jobs.get(outcome.name)
            if seen is None or seen.job.state.finished:
                self._record_end(record, outcome.name)
        elif waiting.leased_until and store.get(JOB, outcome.name):  # its starter was killed
            self._follow(note_started(store, record, waiting, outcome.name))

    def _record_end(self, record: Live, name: str) -> None:
        job = self._store.get(JOB, name)
        if job is None:
            # Had it finished, its outcome would have changed the record's version.
            close(self._store, record, JobState.STOPPED, "it was deleted before it finished")
            del self.open[stamp_of(record).address]
        elif job.job.state.finished:
            remember(self._store, job)
            current = self._store.get(RECORD, record.name)
            if current and current.version != record.version:
                del self.open[stamp_of(record).address]
                if Waiting.of(current):
                    self._follow(current)

    def _conclude(self, record: Live, waiting: Waiting, outcome: Outcome) -> None:
        retry = next_attempt(job_stamp(record), outcome)
        if retry is None:
            close(self._store, record)
            del self.open[stamp_of(record).address]
            return
        again = replace(waiting, started="", leased_until=0, earlier=[outcome.name])
        record = write_record(self._store, retry, Outcome(retry.name), record, again.encode())
        self.open[retry.address] = record, again
        self._decisions.append(Decision(RETRY, JOB, outcome.name, f"as {retry.name}"))

    def _start(self, record: Live, waiting: Waiting) -> bool:
        stamp = job_stamp(record)
        outputs: dict[str, Values | None] = {}
        for address, key in waiting.needs.items():
            upstream = self._read(address)
            state = outcome_of(upstream).state if upstream and run_of(upstream).key == key else None
            if upstream and state is JobState.SUCCEEDED:
                outputs[address] = Outcome.of_record(upstream).outputs
            elif upstream and state and self._may_yet_succeed(upstream, state):
                return False
            else:
                reason = f"{address}, which it waits for, {_ENDS.get(state, 'did not run')}"
                close(self._store, record, JobState.SKIPPED, reason)
                del self.open[stamp.address]
                self._decisions.append(Decision(SKIP, JOB, stamp.name, reason))
                return False
        job = Launch(self._store, record, waiting, outputs, self._load).run(self._templates)
        if job:
            reason = f"it is the turn of {stamp.address} of stack {stamp.stack}"
            self._decisions.append(Decision(START, JOB, job.name, reason))
        return job is not None

    def _read(self, address: str) -> Live | None:
        """After the records of those that wait for it, so their versions cover what is read."""
        if address not in self._upstream:
            self._upstream[address] = self._store.get(RECORD, record_name(self.stack, address))
        return self._upstream[address]

    def _may_yet_succeed(self, upstream: Live, state: JobState) -> bool:
        if state is not JobState.NOT_STARTED:
            return state in (JobState.WAITING, JobState.PENDING)
        # An attached apply has started it, and a sweep will record its end.
        if self._store.get(JOB, Outcome.of_record(upstream).name):
            return True
        current = self._store.get(RECORD, upstream.name)
        return current is not None and current.version != upstream.version


_ENDS = {
    None: "was changed or removed by a later apply",
    JobState.FAILED: "failed",
    JobState.STOPPED: "was stopped",
    JobState.SKIPPED: "was skipped",
}
