"""Every RayJob of a namespace, in little memory: of others' jobs, only which cluster they use."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple, Union

from rayinfra.provider import JOB, SETTLED, STAMP, JobState, JobStatus, Live
from rayinfra_kuberay.store.cache import Cache
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore


class ForeignJob(NamedTuple):
    name: str
    uid: str
    cluster: str
    state: JobState
    ended_at: float | None
    deleting: bool
    job_id: str

    def live(self) -> Live:
        status = JobStatus(self.state, "", self.cluster, job_id=self.job_id, ended_at=self.ended_at)
        return Live(JOB, self.name, self.uid, "", 0, deleting=self.deleting, job_status=status)


Entry = Union[Live, ForeignJob]


def job_census(store: KubernetesStore) -> Cache[Entry]:
    return Cache(store.api, store.resource(JOB).path, lambda body: _entry(store.live(JOB, body)))


def _entry(job: Live) -> Entry:
    if STAMP in job.marks:
        return replace(job, body={}) if SETTLED in job.marks else job
    status = job.job
    job_id = "" if status.state.finished else status.job_id
    return ForeignJob(
        job.name, job.uid, status.cluster, status.state, status.ended_at, job.deleting, job_id
    )


def jobs_of(entries: Iterable[Entry], clusters: Collection[str]) -> list[Live]:
    """All of rayinfra's jobs, and those of others that bear on whether these clusters are idle."""
    jobs: list[Live] = []
    last_ended: dict[str, ForeignJob] = {}
    for each in entries:
        if isinstance(each, Live):
            jobs.append(each)
        elif each.cluster in clusters and not each.state.finished:
            jobs.append(each.live())
        elif each.cluster in clusters:
            known = last_ended.setdefault(each.cluster, each)
            if (each.ended_at or 0) > (known.ended_at or 0):
                last_ended[each.cluster] = each
    return [*jobs, *(each.live() for each in last_ended.values())]
