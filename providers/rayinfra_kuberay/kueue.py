"""What Kueue can honour."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra_kuberay.store.objects import dig

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_ELASTIC = "kueue.x-k8s.io/elastic-job"


def is_queued(body: Mapping[str, Any]) -> bool:
    return bool(dig(body, "metadata", "labels", QUEUE_LABEL))


def problems(body: Mapping[str, Any]) -> Iterator[str]:
    if not is_queued(body):
        return
    spec = body["spec"]
    if spec.get("clusterSelector"):
        yield (
            "Kueue does not queue a job on a cluster that is not its own. Move the label "
            f"{QUEUE_LABEL} to the cluster, or give the job a ClusterSpec."
        )
    elif body["kind"] == "RayJob" and not spec.get("shutdownAfterJobFinishes"):
        yield (
            "Kueue needs the job's cluster to go after either outcome. End both on_success and "
            "on_failure with DeleteCluster."
        )
    elif body["kind"] == "RayCluster" and spec.get("suspend"):
        yield "Kueue would undo suspend, a field that it controls. Remove suspend, or the cluster."
    cluster = spec.get("rayClusterSpec") or spec
    elastic = dig(body, "metadata", "annotations", _ELASTIC) == "true"
    if cluster.get("enableInTreeAutoscaling") and not elastic:
        yield (
            "Kueue admits an autoscaling cluster only as an elastic job. Give its groups a fixed "
            f'size, or add annotations={{"{_ELASTIC}": "true"}}.'
        )
    if any(group.get("groupName") == "head" for group in cluster.get("workerGroupSpecs") or ()):
        yield 'Kueue keeps the name "head" for the head. Rename that worker group.'
