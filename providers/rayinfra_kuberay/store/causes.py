"""Why pods do not run: from the pods, and from the warnings, which outlast them by an hour."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator

from rayinfra.provider import JOB, Live, parse_time
from rayinfra_kuberay.store.api import Api, Object
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, GROUP_LABEL, dig

SUBMITTER_LABEL = "job-name"
SUBMITTER = "the submitter"
POD_WARNINGS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
OWNER_WARNINGS = ("FailedCreate", "FailedToCreate", "RayClusterNotFound", "Invalid")
RECENT_SECONDS = 60
# A pod's own status says these better, for as long as it exists.
_OF_PODS_THAT_ARE_GONE = ("Failed", "FailedScheduling", "InspectFailed", "ErrImageNeverPull")
_PULL_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# What differs from one try to the next: the end of a generated name, and a sandbox's id.
_OF_ONE_TRY = re.compile(
    r'^\(combined from similar events\): |-[b-df-hj-np-tv-xz24-9]{5}(?=" is |, )|\b[0-9a-f]{64}\b'
)
_LONGEST_POD_PREFIX = 50
_REREAD_SECONDS = 2


class Causes:
    def __init__(self, api: Api, core: str) -> None:
        self._api, self._core = api, core
        self._warnings: tuple[float, list[Object]] = (float("-inf"), [])

    def of(self, live: Live) -> list[str]:
        is_job = live.kind == JOB
        cluster = live.job.cluster if is_job else live.name
        selectors = [f"{CLUSTER_LABEL}={cluster}"] * bool(cluster)
        selectors += [f"{SUBMITTER_LABEL}={live.name}"] * is_job
        pods = [
            pod
            for selector in selectors
            for pod in self._api.list(f"{self._core}/pods", labelSelector=selector)[0]
        ]
        found = [problem for pod in pods for problem in pod_problems(pod)]
        ended_at = live.job.ended_at if is_job and live.job.state.finished else None
        names = [re.escape(name) for name in (live.name, cluster, *pending_names(pods)) if name]
        reasons: tuple[str, ...] = (*POD_WARNINGS, *OWNER_WARNINGS)
        since = max(live.created_at, self._api.now() - RECENT_SECONDS)
        if ended_at or not pods:
            since = live.created_at  # refused tries grow rare, and stop at the end
        if ended_at and not found:
            prefix = re.escape(cluster[:_LONGEST_POD_PREFIX])
            names += [rf"{prefix}.*-(head|worker)(-\w{{5}})?", rf"{re.escape(live.name)}-\w{{5}}"]
            reasons = ("",)
        about = re.compile("|".join(names))
        events = [
            event
            for event in self._all_warnings()
            if about.fullmatch(dig(event, "involvedObject", "name") or "")
            and event.get("reason", "").startswith(reasons)
            and seen_at(event) >= since
        ]
        return list(dict.fromkeys([*found, *map(warning_text, latest(events))]))

    def _all_warnings(self) -> list[Object]:
        if time.monotonic() - self._warnings[0] > _REREAD_SECONDS:
            events, _ = self._api.list(f"{self._core}/events", fieldSelector="type=Warning")
            self._warnings = time.monotonic(), list(filter(_explains, events))
        return self._warnings[1]


def _explains(event: Object) -> bool:
    reason, message = event.get("reason", ""), event.get("message", "")
    if reason in _OF_PODS_THAT_ARE_GONE:
        return message not in (f"Error: {each}" for each in _PULL_REASONS)
    return bool(reason.startswith((*POD_WARNINGS, *OWNER_WARNINGS)))


def pending_names(pods: Iterable[Object]) -> list[str]:
    return [pod["metadata"]["name"] for pod in pods if dig(pod, "status", "phase") == "Pending"]


def seen_at(event: Object) -> float:
    seen = dig(event, "series", "lastObservedTime") or event.get("lastTimestamp")
    seen = seen or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    return parse_time(seen[:19] + "Z")


def warning_text(event: Object) -> str:
    return _OF_ONE_TRY.sub("", event.get("message") or event["reason"])


def latest(events: Iterable[Object]) -> list[Object]:
    """One for each cause, however often it was met, and whatever was in use at the time."""
    by_cause = {
        warning_text(event).partition(", used: ")[0]: event for event in sorted(events, key=seen_at)
    }
    return list(by_cause.values())


def role_of(pod: Object) -> str:
    """Pods are named by role, so that a hundred equal workers give one message."""
    labels = pod["metadata"].get("labels") or {}
    if SUBMITTER_LABEL in labels:
        return SUBMITTER
    if labels.get("ray.io/node-type") == "head":
        return "the head"
    return f"a worker of group {labels[GROUP_LABEL]}" if GROUP_LABEL in labels else "its pod"


def pod_problems(pod: Object) -> Iterator[str]:
    if "deletionTimestamp" in pod["metadata"]:
        return
    role, status = role_of(pod), pod.get("status") or {}
    for condition in status.get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            yield f"{role} is unschedulable: {condition.get('message') or condition.get('reason')}"
    if status.get("reason"):
        yield f"{role} was stopped ({status['reason']}): {status.get('message')}"
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(key) or ():
            yield from _container_problems(role, container, pod["metadata"])


def _container_problems(role: str, container: Object, pod: Object) -> Iterator[str]:
    waiting = dig(container, "state", "waiting") or {}
    ended = dig(container, "state", "terminated") or {}
    before = {} if container.get("ready") else dig(container, "lastState", "terminated") or {}
    reason = waiting.get("reason", "")
    look = f"See `kubectl logs {pod['name']} -c {container['name']} -n {pod['namespace']}`."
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
