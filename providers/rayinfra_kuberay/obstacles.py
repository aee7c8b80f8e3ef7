"""Why a cluster or a job is not getting on, from its pods and the warnings about them."""

from __future__ import annotations

from collections.abc import Iterator

from rayinfra.provider import JOB, JobState, Live, Obstacle, parse_time
from rayinfra_kuberay import kueue
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.kubernetes_store import SUBMITTER_LABEL
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, GROUP_LABEL, dig
from rayinfra_kuberay.watching import Mirror

_SUBMITTER = "the submitter"
_OPERATOR_SECONDS = 20
_RECENT_SECONDS = 60
_PULL_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_POD_WARNINGS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_OWNER_WARNINGS = ("FailedCreate", "FailedToCreate", "RayClusterNotFound", "Invalid")


def pod_key(pod: Object) -> str | None:
    labels = pod["metadata"].get("labels") or {}
    if SUBMITTER_LABEL in labels:
        return f"submitter/{labels[SUBMITTER_LABEL]}"
    return f"cluster/{labels[CLUSTER_LABEL]}" if CLUSTER_LABEL in labels else None


def warning_key(event: Object) -> str | None:
    wanted = event.get("reason", "").startswith((*_POD_WARNINGS, *_OWNER_WARNINGS))
    return dig(event, "involvedObject", "name") if wanted else None


def find(live: Live, pods: Mirror, warnings: Mirror, now: float) -> list[Obstacle]:
    is_job = live.kind == JOB
    cluster = live.job.cluster if is_job else live.name
    own_pods = pods.get(f"cluster/{cluster}") + (
        pods.get(f"submitter/{live.name}") if is_job else []
    )
    found = [Obstacle(message) for pod in own_pods for message in pod_problems(pod)]
    for pod in own_pods:
        # KubeRay 1.4 would not notice that the submitter has given up.
        for container in dig(pod, "status", "containerStatuses") or ():
            ended = dig(container, "state", "terminated") or {}
            if (
                _role(pod) == _SUBMITTER
                and ended.get("message", "").startswith("Ray has")
                and not ended["exitCode"]
            ):
                found.append(Obstacle(ended["message"], fatal=True))
    if not is_job or live.job.state is not JobState.RUNNING:
        pending = [
            p["metadata"]["name"] for p in own_pods if dig(p, "status", "phase") == "Pending"
        ]
        for name in dict.fromkeys([live.name, cluster, *pending]):
            found += [o for event in warnings.get(name) for o in _warning(event, live, now)]
    if kueue.is_queued(live.body) and dig(live.body, "spec", "suspend"):
        queue = live.body["metadata"]["labels"][kueue.QUEUE_LABEL]
        found.append(Obstacle(f"queued: Kueue has not admitted it from the queue {queue} yet"))
    elif not found and not live.body.get("status") and now - live.created_at > _OPERATOR_SECONDS:
        found.append(
            Obstacle("KubeRay's operator has not picked it up. Does it watch this namespace?")
        )
    found += [Obstacle(f"cannot see why: {m.error}") for m in (pods, warnings) if m.error]
    return list(dict.fromkeys(found))


def _warning(event: Object, live: Live, now: float) -> Iterator[Obstacle]:
    seen = dig(event, "series", "lastObservedTime") or event.get("lastTimestamp")
    seen = seen or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    age = now - parse_time(seen[:19] + "Z")
    if event["reason"].startswith("Invalid"):
        # An older warning may be about a spec that has been corrected since.
        if event["involvedObject"].get("uid") == live.uid and (live.generation == 1 or age < 5):
            yield Obstacle(f"KubeRay rejected it: {event.get('message')}", fatal=True)
    elif age < _RECENT_SECONDS and now - age >= live.created_at:
        yield Obstacle(event.get("message") or event["reason"])


def _role(pod: Object) -> str:
    """Pods are named by role, so that a hundred equal workers give one message."""
    labels = pod["metadata"].get("labels") or {}
    if SUBMITTER_LABEL in labels:
        return _SUBMITTER
    if labels.get("ray.io/node-type") == "head":
        return "the head"
    return f"a worker of group {labels[GROUP_LABEL]}" if GROUP_LABEL in labels else "its pod"


def pod_problems(pod: Object) -> Iterator[str]:
    if "deletionTimestamp" in pod["metadata"]:
        return
    role, status = _role(pod), pod.get("status") or {}
    for condition in status.get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            yield f"{role} is unschedulable: {condition.get('message') or condition.get('reason')}"
    if status.get("reason"):
        yield f"{role} was stopped ({status['reason']}): {status.get('message')}"
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(key) or ():
            yield from _container_problems(role, container, pod["metadata"]["name"])


def _container_problems(role: str, container: Object, pod: str) -> Iterator[str]:
    waiting = dig(container, "state", "waiting") or {}
    ended = dig(container, "state", "terminated") or {}
    before = {} if container.get("ready") else dig(container, "lastState", "terminated") or {}
    reason, look = waiting.get("reason", ""), f"See `kubectl logs {pod} -c {container['name']}`."
    if reason in _PULL_REASONS:
        cause = "" if reason == "ImagePullBackOff" else f": {waiting.get('message')}"
        yield f"{role} cannot pull the image {container['image']} ({reason}){cause}"
    elif "OOMKilled" in (ended.get("reason"), before.get("reason")):
        yield f"{role} ran out of memory (OOMKilled). Raise its memory."
    elif reason == "CrashLoopBackOff":
        yield f"{role} keeps crashing ({reason}, exit code {before.get('exitCode')}). {look}"
    elif reason.endswith("Error"):
        yield f"{role} cannot start ({reason}): {waiting.get('message')}"
    elif ended.get("exitCode"):
        detail = f" {ended['message']}" if ended.get("message") else ""
        yield f"{role} crashed with exit code {ended['exitCode']}.{detail} {look}"
