"""The reaper's store. Its lists come from watches, so at rest it reads nothing again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    JOB,
    RECORD,
    SCHEDULE,
    STAMP,
    TEMPLATE_PREFIX,
    Conflict,
    Live,
)
from rayinfra_kuberay.store.api import Api
from rayinfra_kuberay.store.cache import Cache, Stream
from rayinfra_kuberay.store.job_census import job_census, jobs_of
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import KIND_LABEL, RECORD_KINDS, WAITING_LABEL


class WatchingStore(KubernetesStore):
    """A list may lag. Writes carry their object's version, so they fail if that was stale; and
    what jobs may be using is deleted only if they still are as they were listed."""

    def __init__(self, api: Api, namespace: str, stream: Stream) -> None:
        super().__init__(api, namespace)
        self._stream, self._closed = stream, threading.Event()
        # Set whenever one of rayinfra's jobs, or of the watched ConfigMaps, changes.
        self.changed = threading.Event()
        self._caches: dict[tuple[str, str], Cache[Live]] = {}
        self._listed_jobs: Sequence[Live] = ()
        self._jobs = job_census(self)
        self._jobs.follow(stream, self._notice, self._closed)

    def close(self) -> None:
        self._closed.set()

    def _notice(self, changed: Any) -> None:
        if isinstance(changed, Live) and STAMP in changed.marks:
            self.changed.set()

    def watched(self, kind: str, selector: str = "") -> Sequence[Live]:
        if (kind, selector) not in self._caches:
            keep: Callable[[Any], Live] = partial(self.live, kind)
            query = {"labelSelector": selector} if selector else {}
            cache = self._caches[kind, selector] = Cache(
                self.api, self.resource(kind).path, keep, **query
            )
            cache.follow(self._stream, self._notice, self._closed)
        return self._caches[kind, selector].recent()

    def list(self, kind: str, stack: str | None = None) -> Sequence[Live]:
        if stack or kind not in (CLUSTER, JOB, BUNDLE):
            return super().list(kind, stack)
        if kind != JOB:
            return self.watched(kind, f"{KIND_LABEL}={kind}" if kind == BUNDLE else "")
        ours = {cluster.name for cluster in self.watched(CLUSTER) if cluster.stamp}
        self._listed_jobs = jobs_of(self._jobs.recent(), ours)
        return self._listed_jobs

    def delete(self, live: Live) -> None:
        if live.kind in (CLUSTER, BUNDLE):
            listed = _users(live, self._listed_jobs)
            if not _users(live, jobs_of(self._jobs.current(), [live.name])) <= listed:
                raise Conflict(f"the jobs that use {live.name} have changed")
        if not live.body:  # a settled job is kept without it, and it says how to delete
            live = replace(live, body=(self.get(live.kind, live.name) or live).body)
        super().delete(live)


class Watched:
    """For `advance`. The store's own `waiting` stays current, as deletions rest on it."""

    def __init__(self, store: WatchingStore) -> None:
        self._store = store

    def list(self, kind: str, stack: str | None = None) -> Sequence[Live]:
        return self._store.list(kind, stack)

    def waiting(self, stack: str | None = None) -> Sequence[Live]:
        return self._store.waiting(stack) if stack else self._store.watched(RECORD, WAITING_LABEL)

    def schedules(self) -> Sequence[Live]:
        """Where there is no template there is no schedule, and they are not watched."""
        if any(bundle.name.startswith(TEMPLATE_PREFIX) for bundle in self._store.list(BUNDLE)):
            return self._store.watched(SCHEDULE, f"{KIND_LABEL}={RECORD_KINDS[SCHEDULE]}")
        return ()


def _users(used: Live, jobs: Iterable[Live]) -> set[tuple[str, bool]]:
    if used.controller:
        return set()  # a job's own cluster goes by that job's stages alone
    return {
        (job.uid, job.job.state.finished)
        for job in jobs
        if used.name in (job.job.cluster, job.stamp and job.stamp.run and job.stamp.run.bundle)
    }
