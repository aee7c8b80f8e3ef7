"""A live object, as every store describes it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.stamps import Stamp, UnreadableStamp

# Kinds. A manifest's kind is "<apiVersion>/<Kind>", plus "@<namespace>" if it names another one.
CLUSTER, JOB, RECORD, LOCK, BUNDLE = "cluster", "job", "record", "lock", "bundle"
# On every provider: a service and a manifest of a RayService are one object.
SERVICE = "ray.io/v1/RayService"
# The kinds that say who applied them.
SIGNED = (CLUSTER, JOB, SERVICE)
# Both are nothing but marks. A plan looks for schedules as it does for manifests, and never for
# histories.
SCHEDULE, HISTORY = "rayinfra.io/v1/Schedule", "history"
# The kinds that have a status and a watch, in the order in which the busy check reads them.
WORKLOADS = (CLUSTER, JOB)

# Marks: small texts that rayinfra keeps on an object (annotations, on Kubernetes).
STAMP = "stamp"
CLAIMS = "claims"
IDLE_SINCE = "idle-since"
STOPPED = "stopped"
HEARD = "heard"
SETTLED = "settled"
USED_AT = "used-at"
SIZE = "size"
DATA = "data"
WAITING = "waiting"
USES = "uses"
ROLLOUT = "rollout"
WHY = "why"
APPLIED_BY = "applied-by"


def unversioned(kind: str) -> str:
    """Each apiVersion of a group shows the same objects."""
    versioned, _, name = kind.rpartition("/")
    return f"{versioned.rpartition('/')[0]}/{name}" if versioned else kind


class JobState(str, Enum):
    """Where a job stands. It compares equal to its lower-case name."""

    NOT_STARTED = "not_started"
    SKIPPED = "skipped"
    # Of a tick: its time passed with nothing there to start it.
    MISSED = "missed"
    # It has been handed over, and starts by itself when its turn comes.
    WAITING = "waiting"
    QUEUED = "queued"
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"

    def __str__(self) -> str:
        return self.value

    @property
    def finished(self) -> bool:
        return self in (JobState.SUCCEEDED, JobState.FAILED, JobState.STOPPED)


@dataclass(frozen=True)
class Group:
    """A role's size. `cpu` and `gpu` are per replica, all of its hosts together."""

    replicas: int
    minimum: int
    maximum: int
    cpu: float = 0
    gpu: float = 0

    @property
    def size(self) -> int:
        return max(self.minimum, min(self.replicas, self.maximum))


@dataclass(frozen=True)
class Shape:
    """The size that a cluster's spec asks for."""

    head: Group
    workers: Mapping[str, Group]
    autoscaling: bool = False
    suspended: bool = False
    # What the platform itself does to it once idle: ("suspended" or "deleted", after seconds).
    when_idle: tuple[str, int] | None = None

    def total(self, resource: str) -> float:
        groups = () if self.suspended else (self.head, *self.workers.values())
        return float(sum(group.size * getattr(group, resource) for group in groups))


@dataclass(frozen=True)
class ClusterStatus:
    shape: Shape
    # The head and the workers that the spec asks for are up; or it is suspended, and all are down.
    ready: bool = False
    # It has been ready at some time.
    provisioned: bool = False
    ready_workers: int = 0
    # When the head last came up or went down. Ray forgets its jobs then.
    head_changed_at: float = 0
    dashboard_url: str = ""
    # Only `when_idle` keeps it suspended, so whoever needs it may wake it.
    asleep: bool = False


@dataclass(frozen=True)
class Word:
    """What Ray says of a job. In the mark HEARD, it is Ray's last word."""

    state: JobState
    message: str
    at: float

    def encode(self) -> str:
        return json.dumps({"format": 1, **vars(self)})

    @classmethod
    def decode(cls, text: str) -> Word:
        data = json.loads(text)
        return cls(JobState(data["state"]), data["message"], data["at"])


@dataclass(frozen=True)
class JobStatus:
    """What a provider reports. `Live.job` derives the job's standing from it."""

    state: JobState
    message: str = ""
    cluster: str = ""
    # The shape of the job's own cluster; None if it runs on another's.
    own_shape: Shape | None = None
    job_id: str = ""
    dashboard_url: str = ""
    # When the clock of `timeout` and `start_timeout` started: after any time in a queue.
    started_at: float | None = None
    ended_at: float | None = None
    # Ray itself has reported the end. A job can fail, by a deadline say, while Ray runs on.
    ended_in_ray: bool = False
    timed_out: bool = False
    # Ray's last word, if the platform has heard it. Its own `state` may lag or differ.
    word: Word | None = None
    # The platform has failed the job only because it lost sight of it.
    abandoned: bool = False


@dataclass(frozen=True)
class ServiceStatus:
    # Of the cluster that its body describes.
    shape: Shape
    # The cluster that has the traffic, and the one that is to get it.
    active: str = ""
    pending: str = ""
    # Something answers at its URL.
    serving: bool = False
    suspended: bool = False
    # Serve's states on the active cluster, as the platform last saw them.
    applications: Mapping[str, str] = field(default_factory=dict)
    url: str = ""


@dataclass(frozen=True)
class Live:
    kind: str
    name: str
    uid: str
    # Moves with every write; `generation` moves only with the spec.
    version: str
    created_at: float
    generation: int = 0
    deleting: bool = False
    # What a deletion waits for.
    finalizers: tuple[str, ...] = ()
    # The uid of the object that made and manages this one.
    controller: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    cluster_status: ClusterStatus | None = None
    job_status: JobStatus | None = None
    # The provider's own form of the object. The core only compares it.
    body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    service_status: ServiceStatus | None = None

    @cached_property
    def _reading(self) -> tuple[Stamp | None, str]:
        if STAMP not in self.marks or self.controller:
            return None, ""
        try:
            stamp = Stamp.decode(self.marks[STAMP])
        except UnreadableStamp as error:
            return None, str(error)
        same_kind = stamp.kind == self.kind or unversioned(stamp.kind) == unversioned(self.kind)
        return (stamp if same_kind and stamp.name == self.name else None), ""

    @property
    def stamp(self) -> Stamp | None:
        """The stamp, if it names this very object."""
        return self._reading[0]

    @property
    def unreadable(self) -> str:
        """Why the stamp cannot be read, if that is so."""
        return self._reading[1]

    @property
    def shared(self) -> bool:
        """It is rayinfra's, and no stack owns it."""
        return self.stamp is not None and not self.stamp.stack

    def is_kept_by(self, owner: Live) -> bool:
        """Whether that object made this one, and this is not on its way out."""
        return self.controller == owner.uid and not self.deleting

    @property
    def cluster(self) -> ClusterStatus:
        assert self.cluster_status, f"{self.kind} {self.name} is no cluster"
        return self.cluster_status

    @property
    def service(self) -> ServiceStatus:
        assert self.service_status, f"{self.kind} {self.name} is no service"
        return self.service_status

    @property
    def reported(self) -> JobStatus:
        assert self.job_status, f"{self.kind} {self.name} is no job"
        return self.job_status

    @cached_property
    def job(self) -> JobStatus:
        """Where the job stands, on every provider.

        A success in Ray comes first, then a stop by rayinfra, then whatever else Ray has said.
        """
        status, stopped = self.reported, STOPPED in self.marks
        heard = Word.decode(self.marks[HEARD]) if HEARD in self.marks else None
        word = heard or (status.word if status.state.finished or stopped else None)
        if word and (word.state is JobState.SUCCEEDED or (heard and not stopped)):
            at = word.at if heard else status.ended_at or word.at
            told = replace(status, state=word.state, message=word.message, ended_at=at)
            return replace(told, ended_in_ray=True, timed_out=False, abandoned=False)
        if stopped and status.state is not JobState.SUCCEEDED:
            stop = json.loads(self.marks[STOPPED])
            return replace(
                status,
                state=JobState(stop["state"]),
                message=stop["reason"],
                ended_at=stop["at"] if status.abandoned else status.ended_at or stop["at"],
                timed_out=stop["timed_out"],
                abandoned=False,
            )
        if status.abandoned and self.stamp and SETTLED not in self.marks:
            return replace(status, state=JobState.RUNNING, ended_at=None)  # until Ray is asked
        return status


@contextmanager
def reading(
    live: Live, mark: str, newest: int, what: str, remedy: str, plural: bool = False
) -> Iterator[dict[str, Any]]:
    """A mark's data, less its format. It refuses a newer one, and what the block cannot read."""
    try:
        data = json.loads(live.marks[mark])
        if data.pop("format") > newest:
            raise ValueError(f"{'they come' if plural else 'it comes'} from a newer rayinfra")
        yield data
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise RayInfraError(
            f"{what} cannot be read ({error}). Upgrade rayinfra, or {remedy}."
        ) from error
