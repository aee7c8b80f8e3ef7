"""All that a provider needs of rayinfra. The contract is in `rayinfra.protocols`' docstrings."""

from rayinfra import *
from rayinfra.capacity.amounts import added, read_amounts
from rayinfra.capacity.cost import PRICES, Prices
from rayinfra.capacity.demand import Container, Demand, Phase, Pod, Pods, Requirement, Toleration
from rayinfra.capacity.room import Bounds, Machine, Quota, Room, Taint, why_unread
from rayinfra.forwarding import forwarding
from rayinfra.lifecycle.exports import *
from rayinfra.protocols import *
from rayinfra.resources import checks
from rayinfra.resources.base import Resource
from rayinfra.resources.checks import Declared, check, optional
from rayinfra.resources.clusters import auth_mode, autoscales, nodes, ray_version
from rayinfra.resources.jobs import local_folder, local_modules, ray_runtime_env, stages
from rayinfra.resources.manifests import (
    CLAIM,
    CLAIM_KIND,
    SECRET_KIND,
    manifest_body,
    manifest_kind,
    secret_values,
)
from rayinfra.resources.outputs import collecting, with_collector
from rayinfra.resources.pods import GPU_RESOURCE, Node, Role, bounds, sizes, start_params
from rayinfra.resources.references import NAMED_KINDS, references
from rayinfra.resources.secret_fields import is_secret
from rayinfra.resources.services import CODE_URI, IN_PLACE
from rayinfra.resources.units import amount, seconds
from rayinfra.resources.volumes import VolumeClaim, VolumePath, mounted
from rayinfra.service_protocols import ABANDON, Release, ServiceParts
from rayinfra.yaml_text import to_yaml

__all__ = [
    "ABANDON", "BUNDLE", "CLAIM", "CLAIM_KIND", "CLUSTER", "CODE_URI", "DATA", "DOLLAR_GUARD",
    "GPU_RESOURCE", "HISTORY", "IN_PLACE", "JOB", "JOB_ITSELF", "LOCK", "NAMED_KINDS",
    "OWN_CLUSTER", "PRICES", "RECORD", "RETRIES", "ROLLOUT", "SCHEDULE", "SECRET_KIND", "SERVICE",
    "SETTLED", "SIZE", "STAMP", "TEMPLATE_PREFIX", "TIMEOUT", "UNFINISHED_IN_RAY", "WAITING",
    "WORKERS", "Application", "Backend", "Body", "Bounds", "Cluster", "ClusterSpec",
    "ClusterStatus", "Conflict", "Connection", "Container", "DeclarationError", "Declared",
    "DeleteCluster", "DeleteJob", "DeleteWorkers", "Deletion", "Demand", "Dialect", "Effect",
    "ExistingCluster", "Field", "Forbidden", "Gone", "Group", "Head", "Job", "JobState",
    "JobStatus", "Journal", "Live", "Machine", "Manifest", "NoHead", "Node", "Obstacle", "Path",
    "Phase", "Pod", "Pods", "Prices", "Provider", "ProviderError", "Quota", "Reaper",
    "ReaperHealth", "Release", "Rendered", "Requirement", "Resource", "Role", "Room", "Schedule",
    "SecretRef", "Service", "ServiceParts", "ServiceStatus", "Shape", "SharedCluster", "Stack",
    "Stage", "Store", "Submission", "Submitter", "Taint", "Target", "Templates", "Toleration",
    "Unanswered", "Unreachable", "Volume", "VolumeClaim", "VolumePath", "Word", "WorkerGroup",
    "added", "advance", "amount", "auth_mode", "autoscales", "awaits_sweep", "bounds", "cause",
    "check", "checks", "collecting", "dashboard_headers", "digest", "format_duration",
    "format_time", "forwarding", "is_gpu", "is_secret", "local_folder", "local_modules",
    "manifest_body", "manifest_kind", "mounted", "needs_guard", "nodes", "optional",
    "parse_quantity", "parse_time", "ray_runtime_env", "ray_version", "read_amounts", "references",
    "retry_conflicts", "seconds", "secret_values", "sizes", "stages", "start_params", "sweep",
    "tick_schedules", "to_yaml", "why_unread", "with_collector", "with_env",
    "without_shortened_input",
]  # fmt: skip
