"""Plan and apply Ray clusters and jobs, on KubeRay or on your own machine."""

from rayinfra.lifecycle.version import __version__
from rayinfra.resources.clusters import Cluster, ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.deletion import DeleteCluster, DeleteJob, DeleteWorkers, Deletion
from rayinfra.resources.jobs import Job
from rayinfra.resources.manifests import Manifest
from rayinfra.resources.roles import Head, SecretRef, Submitter, WorkerGroup
from rayinfra.resources.variables import var
