"""What Kueue can honour, and what it makes of an edit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra.provider import Effect, Path
from rayinfra_kuberay.store.objects import cluster_in, dig, has_submitter_pod

_PREFIX = "kueue.x-k8s.io/"
QUEUE_LABEL = f"{_PREFIX}queue-name"
NOT_QUEUED = "Kueue does not queue a job on a cluster that is not its own"
_ELASTIC, _PRIORITY = f"{_PREFIX}elastic-job", f"{_PREFIX}priority-class"
# A workload has at most this many kinds of pod: the head, the groups, and a job's submitter.
_MOST_POD_SETS = 18
# Older releases take fewer, and the installed one cannot be seen.
_POD_SETS_BEFORE = {"0.19": 10, "0.18": 8}


def is_queued(body: Mapping[str, Any]) -> bool:
    return bool(dig(body, "metadata", "labels", QUEUE_LABEL))


def _is_elastic(body: Mapping[str, Any]) -> bool:
    return bool(dig(body, "metadata", "annotations", _ELASTIC) == "true")


def controls(path: Path, live: Mapping[str, Any]) -> bool:
    """Whether Kueue writes this field, in an object of any kind."""
    return path == ("spec", "suspend") and is_queued(live)


def effect(path: Path, live: Mapping[str, Any]) -> Effect | None:
    """What it takes to change a RayCluster's or a RayJob's field, if Kueue decides that."""
    if path[0] == "metadata":
        return _metadata_effect(path[-1], live) if path[-1].startswith(_PREFIX) else None
    if controls(path, live):
        return Effect.IGNORED
    if is_queued(live) and path[:2] == ("spec", "workerGroupSpecs"):
        # Once the pods differ from those that it admitted, it ends them all and queues it again.
        resized = path[3:] == ("replicas",) and not _is_elastic(live)
        return Effect.RESTART if len(path) <= 3 or resized else None
    return None


def _metadata_effect(key: str, live: Mapping[str, Any]) -> Effect:
    """Kueue refuses most changes of its own keys, once it has admitted the object."""
    if live.get("kind") == "RayJob":
        waiting = dig(live, "spec", "suspend") and key != _ELASTIC
        return Effect.IN_PLACE if waiting else Effect.IGNORED
    has_priority = key == _PRIORITY and dig(live, "metadata", "labels", key)
    return Effect.IN_PLACE if has_priority else Effect.RESTART


def _pod_sets(body: Mapping[str, Any]) -> tuple[int, int]:
    """How many are worker groups, and how many are not."""
    spec = body["spec"]
    groups = cluster_in(spec).get("workerGroupSpecs") or ()
    return len(groups), 1 + (body["kind"] == "RayJob" and has_submitter_pod(spec))


def warnings(body: Mapping[str, Any]) -> tuple[str, ...]:
    if not is_queued(body):
        return ()
    if body["spec"].get("clusterSelector"):
        return (f"warning: {NOT_QUEUED}, so the label {QUEUE_LABEL} holds nothing back",)
    groups, others = _pod_sets(body)
    for release, most in _POD_SETS_BEFORE.items():
        if groups + others > most:
            return (f"warning: {groups} worker groups need Kueue {release} or later",)
    return ()


def problems(body: Mapping[str, Any]) -> Iterator[str]:
    spec = body["spec"]
    if not is_queued(body) or spec.get("clusterSelector"):
        return
    if body["kind"] == "RayJob" and not spec.get("shutdownAfterJobFinishes"):
        yield (
            "Kueue needs the job's cluster to go after either outcome. End both on_success and "
            "on_failure with DeleteCluster."
        )
    elif body["kind"] == "RayCluster" and spec.get("suspend"):
        yield "Kueue would undo suspend, a field that it controls. Remove suspend, or the cluster."
    cluster = cluster_in(spec)
    groups = cluster.get("workerGroupSpecs") or ()
    if len(groups) > (most := _MOST_POD_SETS - _pod_sets(body)[1]):
        yield f"Kueue admits at most {most} worker groups here. Merge or remove some."
    if cluster.get("enableInTreeAutoscaling") and not _is_elastic(body):
        yield (
            "Kueue admits an autoscaling cluster only as an elastic job. Give its groups a fixed "
            f'size, or add annotations={{"{_ELASTIC}": "true"}}.'
        )
    if any(group.get("groupName") == "head" for group in groups):
        yield 'Kueue keeps the name "head" for the head. Rename that worker group.'
