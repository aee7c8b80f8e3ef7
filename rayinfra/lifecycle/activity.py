"""Whether a cluster is busy. The busy check and idle TTLs both rest on this."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.errors import Forbidden, NoHead, Unanswered
from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.stopping import UNFINISHED_IN_RAY
from rayinfra.lifecycle.store import Store

_LIVING_ACTORS = (
    "/api/v0/actors?detail=true&limit=10000"
    "&filter_keys=state&filter_predicates=!%3D&filter_values=DEAD"
)
_SERVE_NAMESPACE = "serve"
# Ray and its libraries leave detached actors in these namespaces.
_RAYS_OWN_NAMESPACES = (
    "_ray_internal",
    "_dataset_stats",
    "_train_state_actor",
    "ActorLocationTracker",
    "AutoscalingCoordinator",
    "AutoscalingRequester",
    "DataUsageCollectionActor",
    "llm_batch_telemetry",
    "llm_serve_telemetry",
    "ray.dataset",
    "ray_data_shuffle",
)
# And these in their caller's namespace. Users have such classes too, so the name has to fit.
_RAYS_OWN_ACTORS = {
    "Info": "info_",
    "NCCLUniqueIDStore": "",
    "PlacementGroupCleaner": "",
    "PrefixTreeActor": "LlmPrefixTreeActor",
    "SignalActor": "gloo_",
    "WorkflowManagementActor": "",
    "_MemActor": "mem_tracing_actor",
    "glooQueue": "gloo_queue",
}


@dataclass(frozen=True)
class Activity:
    """What runs on a cluster, in words, and when something last did."""

    work: tuple[str, ...] = ()
    last_active: float = 0
    # Some of the work leaves no time behind when it ends: an actor, or a head that was silent.
    untimed: bool = False
    # Ray could not be asked, for lack of a permission.
    forbidden: str = ""

    @property
    def busy(self) -> bool:
        return bool(self.work or self.forbidden)


def _is_followed(job: Live) -> bool:
    """Of a job that the platform has lost sight of, only Ray knows whether it runs."""
    return not (job.job.state.finished or job.deleting or job.job.abandoned)


def known_activity(
    cluster: Live, jobs: Iterable[Live], now: float, locked_stack: str | None = None
) -> Activity:
    """The activity that stored objects show. `jobs` must have been read after `cluster`.

    The holder of a stack's lock passes `locked_stack`: holds of its earlier applies are left over.
    """
    claims = Claims.of(cluster)
    work = [
        f"stack {hold.stack} holds it for {hold.purpose}"
        for hold in claims.fresh(now)
        if hold.session or hold.stack != locked_stack
    ]
    times = [cluster.created_at, cluster.cluster.head_changed_at, claims.last_used]
    for job in jobs:
        if job.job.cluster != cluster.name:
            continue
        if job.job.state.finished:
            times.append(job.job.ended_at or 0)
        elif _is_followed(job):
            owner = f" ({job.stamp.address} of stack {job.stamp.stack})" if job.stamp else ""
            work.append(f"job {job.name}{owner} is {job.job.state}")
    return Activity(tuple(work), max(times))


def activity(
    store: Store,
    cluster: Live,
    jobs: Iterable[Live],
    locked_stack: str | None = None,
    ending: Collection[str] = (),
) -> Activity:
    """All activity: what stored objects show, and what Ray says of jobs other than `ending`."""
    jobs = [job for job in jobs if job.job.cluster == cluster.name]
    known = known_activity(cluster, jobs, store.now(), locked_stack)
    listed = {job.job.job_id for job in jobs if _is_followed(job)}
    listed.update(ending)
    try:
        ray_jobs = _answer(store, cluster, "/api/jobs/")
        running = [
            _describe(job)
            for job in ray_jobs
            if job["status"] in UNFINISHED_IN_RAY and job.get("submission_id") not in listed
        ]
        ends = [(job.get("end_time") or 0) / 1000 for job in ray_jobs]
        lasting = _lasting_work(store, cluster)
    except NoHead:
        return known
    except Forbidden as error:
        return replace(known, forbidden=str(error))
    except (Unanswered, KeyError, TypeError) as error:
        silent = f"its head runs but does not answer ({error})"
        return replace(known, work=(*known.work, silent), untimed=True)
    work = (*known.work, *running, *lasting)
    return Activity(work, max([known.last_active, *ends]), untimed=bool(lasting))


def _answer(store: Store, cluster: Live, path: str) -> Any:
    answer = store.ask_ray(cluster, path)
    if answer is None:
        raise Unanswered(f"404 for {path.partition('?')[0]}")
    return answer


def _describe(job: Mapping[str, Any]) -> str:
    # Not the entrypoint: it is someone else's text, and may hold a secret.
    if job.get("submission_id"):
        return f"Ray job {job['submission_id']} is {job['status'].lower()}"
    return f"driver {job.get('job_id')} is connected"


def _lasting_work(store: Store, cluster: Live) -> list[str]:
    """Detached actors and Serve applications, which outlive the job that made them."""
    actors = _answer(store, cluster, _LIVING_ACTORS)["data"]["result"]["result"]
    work, serving = [], False
    for actor in filter(lambda actor: actor["is_detached"], actors):
        namespace, name = actor.get("ray_namespace") or "", actor.get("name") or ""
        if namespace == _SERVE_NAMESPACE and name.startswith("SERVE_"):
            serving = True
        elif not _is_rays_own(namespace, name, actor["class_name"]):
            work.append(f"detached actor {name or actor['class_name']} is alive")
    if serving:
        applications = _answer(store, cluster, "/api/serve/applications/")["applications"]
        work += [f"Serve application {name} is deployed" for name in applications]
    return work


def _is_rays_own(namespace: str, name: str, class_name: str) -> bool:
    if namespace.startswith(_RAYS_OWN_NAMESPACES) or name.startswith("_ray_internal"):
        return True
    return class_name in _RAYS_OWN_ACTORS and name.startswith(_RAYS_OWN_ACTORS[class_name])
