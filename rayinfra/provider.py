"""All that a provider needs of rayinfra. The contract is in `rayinfra.protocols`' docstrings."""

from rayinfra.capacity.amounts import added, read_amounts
from rayinfra.capacity.cost import PRICES, Prices
from rayinfra.capacity.demand import Container, Demand, Phase, Pod, Pods, Requirement, Toleration
from rayinfra.capacity.room import Bounds, Machine, Quota, Room, Taint, why_unread
from rayinfra.forwarding import forwarding
from rayinfra.lifecycle.exports import *
from rayinfra.protocols import (
    RETRIES,
    TIMEOUT,
    Backend,
    Body,
    Connection,
    Dialect,
    Effect,
    Field,
    Measuring,
    MonitoredReaper,
    Obstacle,
    Path,
    Provider,
    Reaper,
    ReaperHealth,
    Rendered,
    Submission,
    Surveyor,
    Target,
)
from rayinfra.resources import checks
from rayinfra.resources.base import Resource
from rayinfra.resources.checks import check, optional
from rayinfra.resources.clusters import (
    Cluster,
    ClusterSpec,
    ExistingCluster,
    SharedCluster,
    auth_mode,
    autoscales,
    nodes,
    ray_version,
)
from rayinfra.resources.declared import Declared
from rayinfra.resources.deletion import DeleteCluster, DeleteJob, DeleteWorkers, Deletion
from rayinfra.resources.errors import DeclarationError
from rayinfra.resources.jobs import (
    Job,
    local_folder,
    local_modules,
    ray_runtime_env,
    stages,
)
from rayinfra.resources.manifests import (
    CLAIM,
    CLAIM_KIND,
    SECRET_KIND,
    Manifest,
    manifest_body,
    manifest_kind,
    secret_values,
)
from rayinfra.resources.outputs import collecting, with_collector
from rayinfra.resources.pods import (
    GPU_RESOURCE,
    Head,
    Node,
    Role,
    SecretRef,
    Submitter,
    WorkerGroup,
    bounds,
    sizes,
    start_params,
)
from rayinfra.resources.references import NAMED_KINDS, references
from rayinfra.resources.schedules import Schedule
from rayinfra.resources.secret_fields import is_secret
from rayinfra.resources.services import CODE_URI, IN_PLACE, Application, Service
from rayinfra.resources.units import amount, seconds
from rayinfra.resources.volumes import Volume, VolumeClaim, VolumePath, mounted
from rayinfra.service_protocols import ABANDON, Release, ServiceDialect, ServiceParts
from rayinfra.stack import Stack
from rayinfra.yaml_text import to_yaml
