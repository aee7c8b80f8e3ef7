"""Plan and apply Ray clusters and jobs, on KubeRay or on your own machine."""

from rayinfra.applying.events import Event, EventKind
from rayinfra.applying.results import (
    ApplyError,
    ApplyResult,
    Interrupted,
    JobFailedError,
    LockError,
    ResourceResult,
)
from rayinfra.commands.ls import ls
from rayinfra.commands.reap import reap
from rayinfra.commands.run import run
from rayinfra.history import History, HistoryEntry
from rayinfra.lifecycle.errors import (
    BusyError,
    DeclarationError,
    Forbidden,
    PlanError,
    ProviderError,
    RayInfraError,
    StalePlanError,
    Unreachable,
)
from rayinfra.lifecycle.live import JobState
from rayinfra.lifecycle.sweep import Decision
from rayinfra.lifecycle.version import __version__
from rayinfra.listing import Listed, Listing
from rayinfra.loading import load
from rayinfra.planning.changes import Action, Change
from rayinfra.planning.diff import FieldChange
from rayinfra.planning.plan import Plan
from rayinfra.protocols import Connection
from rayinfra.resources.clusters import Cluster, ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.deletion import DeleteCluster, DeleteJob, DeleteWorkers, Deletion
from rayinfra.resources.jobs import Job
from rayinfra.resources.manifests import Manifest
from rayinfra.resources.pods import Head, SecretRef, Submitter, WorkerGroup
from rayinfra.resources.schedules import Schedule
from rayinfra.resources.services import Application, Service
from rayinfra.resources.variables import var
from rayinfra.resources.volumes import Volume
from rayinfra.stack import Stack
from rayinfra.status import ResourceStatus, Status

__all__ = [
    "Action",
    "Application",
    "ApplyError",
    "ApplyResult",
    "BusyError",
    "Change",
    "Cluster",
    "ClusterSpec",
    "Connection",
    "Decision",
    "DeclarationError",
    "DeleteCluster",
    "DeleteJob",
    "DeleteWorkers",
    "Deletion",
    "Event",
    "EventKind",
    "ExistingCluster",
    "FieldChange",
    "Forbidden",
    "Head",
    "History",
    "HistoryEntry",
    "Interrupted",
    "Job",
    "JobFailedError",
    "JobState",
    "Listed",
    "Listing",
    "LockError",
    "Manifest",
    "Plan",
    "PlanError",
    "ProviderError",
    "RayInfraError",
    "ResourceResult",
    "ResourceStatus",
    "Schedule",
    "SecretRef",
    "Service",
    "SharedCluster",
    "Stack",
    "StalePlanError",
    "Status",
    "Submitter",
    "Unreachable",
    "Volume",
    "WorkerGroup",
    "__version__",
    "load",
    "ls",
    "reap",
    "run",
    "var",
]
