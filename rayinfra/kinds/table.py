"""Every kind, with all of its parts. The engine is given these, and knows no kind itself."""

from collections.abc import Callable, Iterable
from typing import Any, Generic

from attrs import frozen

from rayinfra.applying.step import Step
from rayinfra.applying.step_runner import Steps
from rayinfra.kinds import busy_check, in_use
from rayinfra.kinds.cluster import planning as cluster
from rayinfra.kinds.cluster import status as cluster_status
from rayinfra.kinds.cluster import steps as cluster_steps
from rayinfra.kinds.existing_cluster import planning as existing
from rayinfra.kinds.existing_cluster import status as existing_status
from rayinfra.kinds.job import overtaking, submitting
from rayinfra.kinds.job import planning as job
from rayinfra.kinds.job import status as job_status
from rayinfra.kinds.job import steps as job_steps
from rayinfra.kinds.job.changes import JobRemoval, KeptRun, NewRun
from rayinfra.kinds.manifest import planning as manifest
from rayinfra.kinds.manifest import status as manifest_status
from rayinfra.kinds.manifest import steps as manifest_steps
from rayinfra.kinds.manifest import unread
from rayinfra.kinds.named_object.planning import ObjectChange, ObjectRemoval
from rayinfra.kinds.named_object.steps import tear_down
from rayinfra.kinds.reaper import planning as reaper
from rayinfra.kinds.reaper import steps as reaper_steps
from rayinfra.kinds.schedule import planning as schedule
from rayinfra.kinds.schedule import status as schedule_status
from rayinfra.kinds.schedule import steps as schedule_steps
from rayinfra.kinds.schedule.changes import ScheduleChange, ScheduleRemoval
from rayinfra.kinds.service import planning as service
from rayinfra.kinds.service import status as service_status
from rayinfra.kinds.service import steps as service_steps
from rayinfra.kinds.shared_cluster import planning as shared
from rayinfra.kinds.shared_cluster import status as shared_status
from rayinfra.kinds.shared_cluster import steps as shared_steps
from rayinfra.kinds.volume import planning as volume
from rayinfra.kinds.volume import steps as volume_steps
from rayinfra.planning.changes import Planned
from rayinfra.planning.context import Context
from rayinfra.planning.walk import C, D, Planning, R
from rayinfra.resources.clusters import Cluster, ExistingCluster, SharedCluster
from rayinfra.resources.jobs import Job
from rayinfra.resources.manifests import Manifest
from rayinfra.resources.schedules import Schedule
from rayinfra.resources.services import Service
from rayinfra.resources.volumes import Volume
from rayinfra.status import ResourceStatus, View


@frozen
class Kind(Generic[R, C, D]):
    planning: Planning[R, C, D]
    steps: Steps[C, D]
    describe: Callable[[View, str], Iterable[ResourceStatus]]


def _never(step: Step, change: Planned) -> None:
    raise AssertionError(f"{change.address} has no such step")


def _nothing(source: Context | View, address: str) -> tuple[()]:
    return ()


# Jobs come after all that they could run on; services beside them, as either may wait for the
# other. A shared cluster depends on what is to use it.
_JOBS, _AFTER_JOBS, _LAST = 1, 2, 3

_SHARED_CLUSTER = Kind[SharedCluster, shared.Acquisition, shared.SharedChange](
    Planning(SharedCluster, shared.plan, shared.plan_removals, _LAST, replaceable=False),
    Steps(
        (shared.Acquisition, shared.SharedChange),
        shared_steps.build,
        shared_steps.tear_down,
        cluster_steps.standing,
    ),
    shared_status.describe,
)
_CLUSTER = Kind[Cluster, cluster.ClusterChange, ObjectRemoval](
    Planning(Cluster, cluster.plan, cluster.plan_removals),
    Steps(
        (cluster.ClusterChange, ObjectRemoval),
        cluster_steps.build,
        tear_down,
        cluster_steps.standing,
    ),
    cluster_status.describe,
)
_EXISTING_CLUSTER = Kind[ExistingCluster, existing.Unchanged, existing.Unchanged](
    Planning(ExistingCluster, existing.plan, _nothing, replaceable=False),
    Steps((existing.Unchanged,), _never, _never),
    existing_status.describe,
)
_JOB = Kind[Job, NewRun | KeptRun, JobRemoval](
    Planning(Job, job.plan, job.plan_removals, _JOBS),
    Steps(
        (NewRun, KeptRun, JobRemoval),
        job_steps.build,
        submitting.tear_down,
        job_steps.standing,
        job_steps.prepare,
    ),
    job_status.describe,
)
_MANIFEST = Kind[Manifest, ObjectChange, ObjectRemoval](
    Planning(Manifest, manifest.plan, manifest.plan_removals),
    Steps(
        (ObjectChange, ObjectRemoval), manifest_steps.build, tear_down, check=manifest_steps.check
    ),
    manifest_status.describe,
)
_SERVICE = Kind[Service, service.ServiceChange, service.ServiceRemoval](
    Planning(Service, service.plan, service.plan_removals, _JOBS),
    Steps(
        (service.ServiceChange, service.ServiceRemoval),
        service_steps.build,
        tear_down,
        service_steps.standing,
    ),
    service_status.describe,
)
# Its claim is described as a manifest, and removed as one.
_VOLUME = Kind[Volume, volume.VolumeChange, ObjectRemoval](
    Planning(Volume, volume.plan, _nothing),
    Steps((volume.VolumeChange,), volume_steps.build, tear_down),
    _nothing,
)
_SCHEDULE = Kind[Schedule, ScheduleChange, ScheduleRemoval](
    Planning(Schedule, schedule.plan, schedule.plan_removals, _AFTER_JOBS),
    Steps(
        (ScheduleChange, ScheduleRemoval),
        schedule_steps.build,
        schedule_steps.tear_down,
        check=schedule_steps.check,
    ),
    schedule_status.describe,
)
KINDS: list[Kind[Any, Any, Any]] = [
    _JOB,
    _CLUSTER,
    _SHARED_CLUSTER,
    _EXISTING_CLUSTER,
    _MANIFEST,
    _VOLUME,
    _SERVICE,
    _SCHEDULE,
]

PLANNING = [kind.planning for kind in KINDS]
STEPS = [
    *(kind.steps for kind in KINDS),
    Steps((reaper.ReaperChange,), reaper_steps.build, _never),
    Steps((unread.Unread,), unread.refuse, unread.refuse, check=unread.refuse),
]
# Passes over a whole plan that may ask the target, in order.
REVIEWS = (
    busy_check.with_activity,
    in_use.with_users,
    overtaking.with_waiting_runs,
    schedule.with_running_ticks,
    reaper.with_reaper,
    unread.with_unread,
)
# A claim that has expired, or a reaper that someone has installed, leaves a saved plan less to do.
LAPSING = ("reaper.", "shared_cluster.")
