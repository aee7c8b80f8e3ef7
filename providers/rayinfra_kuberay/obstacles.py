"""Why a cluster, a job or a claim is not getting on, from pods and the events about them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rayinfra.provider import JOB, JobState, Live, Obstacle, parse_time
from rayinfra_kuberay import kueue, rollouts
from rayinfra_kuberay.rollouts import REFUSED_CONFIG
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.causes import (
    OWNER_WARNINGS,
    POD_WARNINGS,
    RECENT_SECONDS,
    SUBMITTER,
    SUBMITTER_LABEL,
    latest,
    pending_names,
    pod_problems,
    role_of,
    seen_at,
    warning_text,
)
from rayinfra_kuberay.store.job_logs import submitter_end
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, dig
from rayinfra_kuberay.watching import Mirror

_OPERATOR_SECONDS, _NOTICE_SECONDS = 20, 45
# Most of what is said of a claim is no warning, so its events have a watch of their own.
CLAIM_EVENTS = "involvedObject.kind=PersistentVolumeClaim"


def pod_key(pod: Object) -> str | None:
    labels = pod["metadata"].get("labels") or {}
    if SUBMITTER_LABEL in labels:
        return f"submitter/{labels[SUBMITTER_LABEL]}"
    return f"cluster/{labels[CLUSTER_LABEL]}" if CLUSTER_LABEL in labels else None


def warning_key(event: Object) -> str | None:
    wanted = event.get("reason", "").startswith((*POD_WARNINGS, *OWNER_WARNINGS, REFUSED_CONFIG))
    # The operator reports this of its own earlier request.
    repeated = (
        event.get("message", "").endswith("already exists")
        and dig(event, "involvedObject", "kind") == "RayService"
    )
    return dig(event, "involvedObject", "name") if wanted and not repeated else None


def find(
    live: Live, pods: Mirror, warnings: Mirror, claim_events: Mirror, now: float
) -> list[Obstacle]:
    is_job = live.kind == JOB
    cluster = live.job.cluster if is_job else live.name
    own_pods = pods.get(f"cluster/{cluster}")
    own_pods += pods.get(f"submitter/{live.name}") if is_job else []
    found = [Obstacle(message) for pod in own_pods for message in pod_problems(pod)]
    found += _unbound_claims(own_pods, claim_events)
    for pod in own_pods if is_job and not live.reported.state.finished else ():
        ended = submitter_end(pod) if role_of(pod) == SUBMITTER else {}
        if ended.get("message", "").startswith("Ray has") and not ended["exitCode"]:
            # A later operator notices within 30 s, and may retry the job. KubeRay 1.4 never does.
            unnoticed = now - parse_time(ended["finishedAt"]) > _NOTICE_SECONDS
            found.append(Obstacle(ended["message"], fatal=unnoticed))
    if not is_job or live.job.state is not JobState.RUNNING:
        names = {live.name, cluster, *pending_names(own_pods)}
        events = [event for name in names for event in warnings.get(name)]
        found += [obstacle for event in latest(events) for obstacle in _warning(event, live, now)]
    found += rollouts.refusals(live, warnings.get(live.name))
    found += map(Obstacle, not_taken_up(live, now, explained=bool(found)))
    found += [Obstacle(f"cannot see why: {m.error}") for m in (pods, warnings) if m.error]
    return list(dict.fromkeys(found))


def not_taken_up(live: Live, now: float, explained: bool) -> Iterator[str]:
    if kueue.is_queued(live.body) and dig(live.body, "spec", "suspend"):
        queue = live.body["metadata"]["labels"][kueue.QUEUE_LABEL]
        yield f"queued: Kueue has not admitted it from the queue {queue} yet"
    elif (
        not explained and not live.body.get("status") and now - live.created_at > _OPERATOR_SECONDS
    ):
        yield "KubeRay's operator has not picked it up. Does it watch this namespace?"


def _warning(event: Object, live: Live, now: float) -> Iterator[Obstacle]:
    age = now - seen_at(event)
    if event["reason"].startswith("Invalid"):
        # An older warning may be about a spec that has been corrected since.
        if event["involvedObject"].get("uid") == live.uid and (live.generation == 1 or age < 5):
            yield Obstacle(f"KubeRay rejected it: {event.get('message')}", fatal=True)
    elif (
        event["reason"] != REFUSED_CONFIG and age < RECENT_SECONDS and now - age >= live.created_at
    ):
        yield Obstacle(warning_text(event))


def claim_key(event: Object) -> str | None:
    name: str | None = dig(event, "involvedObject", "name")
    return name


def _unbound_claims(pods: Iterable[Object], events: Mirror) -> Iterator[Obstacle]:
    for pod in pods:
        if dig(pod, "status", "phase") == "Pending" and not dig(pod, "spec", "nodeName"):
            for volume in pod["spec"].get("volumes") or ():
                if name := dig(volume, "persistentVolumeClaim", "claimName"):
                    yield from of_claim(name, events)


def of_claim(name: str, events: Mirror, uid: str | None = None) -> Iterator[Obstacle]:
    """Why a volume claim is not bound, in the words of whoever should provision it."""
    said = [e for e in events.get(name) if uid in (None, e["involvedObject"].get("uid"))]
    if said and not any(event.get("reason") == "ProvisioningSucceeded" for event in said):
        # While a provisioner fails, the controller goes on saying that it waits for it.
        last = max(said, key=lambda event: (event.get("type") == "Warning", seen_at(event)))
        yield Obstacle(f"the claim {name} is not bound: {last.get('message') or last['reason']}")
