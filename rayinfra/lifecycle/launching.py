"""Starting one waiting run from its template, once all that it needs has succeeded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rayinfra.lifecycle import reserving, stopping
from rayinfra.lifecycle.abilities import awake
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.errors import Conflict, Forbidden, RayInfraError, Unreachable
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, STAMP, JobState, Live
from rayinfra.lifecycle.outputs import Values, env_of
from rayinfra.lifecycle.stamps import Stamp, digest
from rayinfra.lifecycle.starting import note_started, start
from rayinfra.lifecycle.stopping import UNATTENDED
from rayinfra.lifecycle.store import Launcher, delete_if_there, retry_conflicts
from rayinfra.lifecycle.templates import SCHEDULED_AT, JobTemplate, Pool, Templates
from rayinfra.lifecycle.waiting import Waiting, close, job_stamp

# There is no compare-and-swap across objects. So the job is created by one request, which is sent
# early in a lease, and nobody else starts or cancels the run until that lease is over.
LEASE_SECONDS, SEND_SECONDS = 30, 10
_REFUSED_PAUSE_SECONDS = 10
_REFUSED_PATIENCE_SECONDS = 1800
_MESSAGE_CHARACTERS = 500


class _NotNow(Exception):
    """Nothing was created, and the run goes on waiting."""


class Launch:
    def __init__(
        self,
        store: Launcher,
        record: Live,
        waiting: Waiting,
        outputs: Mapping[str, Values | None],
        load: Counter[str],
    ) -> None:
        self._store, self._record, self._waiting = store, record, waiting
        self._outputs, self._load = {**waiting.outputs, **outputs}, load
        self._stamp = job_stamp(record)
        self._token = f"starting-{digest(self._stamp.name, 12)}"
        self._job: JobTemplate | None = None
        self._pool: Pool | None = None

    def run(self, load_templates: Callable[[str], Templates]) -> Live | None:
        """The job. None if the run waits on; `RayInfraError` if its start was refused."""
        store, waiting = self._store, self._waiting
        if existing := store.get(JOB, self._stamp.name):
            note_started(store, self._record, waiting, existing.name)
            return existing
        if not all(self._clear_away(name) for name in waiting.earlier):
            return None
        try:
            templates = load_templates(waiting.template)
            self._job = templates.job(self._stamp.address)
            self._pool = templates.pools.get(self._job.pool)
            return self._start(self._job)
        except (Conflict, Unreachable):
            raise  # the job may exist, so a lease has to run out
        except _NotNow:
            self._give_back()
            return None
        except RayInfraError as error:
            raise self._refused(error) from None

    def _start(self, job: JobTemplate) -> Live | None:
        store = self._store
        if self._pool and not (slot := self._slot(self._pool)).takes_jobs:
            if slot.live and not slot.live.deleting:
                reserving.keep_in_queue(store, self._pool, slot, self._token, job.address)
            return None
        named = store.get(CLUSTER, job.cluster) if job.cluster else None
        if named and named.cluster.shape.suspended and not (named.deleting or named.cluster.asleep):
            return None
        env, now = self._env(job), store.now()
        self._waiting = replace(self._waiting, leased_until=now + LEASE_SECONDS)
        stamp = replace(self._stamp, fields=Stamp.decode(job.stamp).fields)
        marks = {**job.marks, **self._waiting.marks, STAMP: stamp.encode(), UNATTENDED: "true"}

        def create() -> Live:
            cluster = self._cluster(job)
            if store.now() > now + SEND_SECONDS:
                raise _NotNow
            try:
                return store.create_from(JOB, stamp.name, job.template, marks, cluster, env)
            except Conflict:  # an apply of version 0.1, which knows no lease, has created it
                raise _NotNow from None

        created = start(store, stamp, self._record, create, self._waiting.encode())
        if created and self._pool:
            self._load[created.job.cluster] += 1
            reserving.let_go(store, created.job.cluster, self._token)
        return created

    def _env(self, job: JobTemplate) -> dict[str, str]:
        """Only the template says which variables are set: a record is easier to write."""
        env = {name: text for name, text in self._waiting.env.items() if name == SCHEDULED_AT}
        inputs = {name: (address, key) for name, (address, key) in job.inputs.items()}
        return {**env, **env_of(inputs, self._outputs)}

    def _slot(self, pool: Pool) -> reserving.Slot:
        return reserving.least_busy(self._store, pool, self._load)

    def _cluster(self, job: JobTemplate) -> str:
        def acquire(pool: Pool) -> Live:
            if not (slot := self._slot(pool)).takes_jobs:
                raise _NotNow
            return reserving.claim(self._store, pool, slot, self._token, job.address)

        if pool := self._pool:
            shared = awake(self._store, retry_conflicts(lambda: acquire(pool)))
            if shared.cluster.shape.suspended:
                raise _NotNow
            return shared.name
        if job.cluster:
            named = self._store.get(CLUSTER, job.cluster)
            if named is None or named.deleting:
                raise RayInfraError(f"its cluster {job.cluster} expired or was deleted")
            awake(self._store, named)
        return job.cluster

    def _clear_away(self, name: str) -> bool:
        """Whether an earlier job is known to have ended. It goes, unless its cluster is in use."""
        store = self._store
        job = store.get(JOB, name)
        if job is None or job.deleting or job.stamp is None:
            return True
        if (job.stamp.stack, job.stamp.address) != (self._stamp.stack, self._stamp.address):
            return True
        if not (job.job.state.finished and stopping.settle(store, job)):
            return False
        own = stopping.own_cluster(store, job)
        if own is None or not activity(store, own, [job]).busy:
            delete_if_there(store, job)
        return True

    def _refused(self, error: RayInfraError) -> RayInfraError:
        """A quota or a permission may yet change, so those are tried again for a while."""
        store, now, reason = self._store, self._store.now(), str(error)
        for secret in sorted(self._job.secrets if self._job else (), key=len, reverse=True):
            reason = reason.replace(secret, "(sensitive value)")
        reason = f"it could not be started: {reason}"[:_MESSAGE_CHARACTERS]
        since = self._waiting.refused_at or now
        patience = self._stamp.start_timeout or _REFUSED_PATIENCE_SECONDS
        if isinstance(error, Forbidden) and now < since + patience:
            self._give_back(refusal=reason, refused_at=since, retry_at=now + _REFUSED_PAUSE_SECONDS)
        else:
            close(store, self._unchanged_record(), JobState.FAILED, reason)
        return RayInfraError(reason)

    def _give_back(self, **changes: Any) -> None:
        """End the lease."""
        waiting = replace(self._waiting, leased_until=0, **changes)
        self._store.annotate(self._unchanged_record(), waiting.encode())

    def _unchanged_record(self) -> Live:
        """`Conflict` unless the run is still as this starter has left it."""
        record = self._store.get(RECORD, self._record.name)
        if record is None or Waiting.of(record) != self._waiting:
            raise Conflict(f"{self._stamp.name} has been withdrawn or taken over")
        return record
