"""Kubernetes objects as `Live` values, and marks as their metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    DATA,
    HISTORY,
    JOB,
    LOCK,
    RECORD,
    SCHEDULE,
    SERVICE,
    STAMP,
    WAITING,
    ClusterStatus,
    Group,
    JobState,
    JobStatus,
    Live,
    ServiceStatus,
    Shape,
    Word,
    cause,
    is_gpu,
    parse_quantity,
    parse_time,
)
from rayinfra_kuberay.store.api import Object

MARK_PREFIX = "rayinfra.io/"
STACK_LABEL, KIND_LABEL = f"{MARK_PREFIX}stack", f"{MARK_PREFIX}kind"
WAITING_LABEL = MARK_PREFIX + WAITING
CLUSTER_LABEL, GROUP_LABEL = "ray.io/cluster", "ray.io/group"
# Kinds that are kept in ConfigMaps, each with its KIND_LABEL.
RECORD_KINDS = {**{kind: kind for kind in (RECORD, LOCK, BUNDLE, HISTORY)}, SCHEDULE: "schedule"}
UNBOUNDED = 2**31 - 1
SUBMITTER_POD_MODE = "K8sJobMode"
# The variable from which rayinfra's submitter reads what to submit.
INSTRUCTIONS = "RAYINFRA_JOB"
AUTH_TOKEN = "RAY_AUTH_TOKEN"
_TIMEOUT_REASONS = ("DeadlineExceeded", "PreRunningDeadlineExceeded")
INCREMENTAL = "NewClusterWithIncrementalUpgrade"
SERVE_PORT = 8000


def dig(tree: Any, *keys: str) -> Any:
    """The value below these keys; None if any of them is missing."""
    for key in keys:
        if type(tree) is not dict and not isinstance(tree, Mapping):
            return None
        tree = tree.get(key)
    return tree


def ray_container(group: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """The first container of a head's or a worker group's pod, which is the one that runs Ray."""
    containers: list[Object] = dig(group, "template", "spec", "containers") or [{}]
    return containers[0]


def env_entry(container: Mapping[str, Any], name: str) -> Object | None:
    return next((item for item in container.get("env") or () if item.get("name") == name), None)


def head_env(spec: Mapping[str, Any], name: str) -> Object | None:
    return env_entry(ray_container(spec.get("headGroupSpec")), name)


def cluster_in(spec: Any) -> Any:
    """A RayJob's or a RayService's cluster. Any other spec is given back."""
    return dig(spec, "rayClusterSpec") or dig(spec, "rayClusterConfig") or spec


def container_with(pod: Object, variable: str) -> str:
    """The name of a container that KubeRay has set up. A mesh may have put its own before it."""
    containers: list[Object] = dig(pod, "spec", "containers") or [{}]
    return str(next((c for c in containers if env_entry(c, variable)), containers[0]).get("name"))


def is_unended(pod: Mapping[str, Any]) -> bool:
    return dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def container_status(pod: Object, name: str) -> Object:
    statuses: list[Object] = dig(pod, "status", "containerStatuses") or []
    return next((status for status in statuses if status["name"] == name), {})


def marks_patch(kind: str, marks: Mapping[str, str | None]) -> Object:
    """A merge patch that sets marks. A record's data, which may hold a log, is no annotation."""
    annotations = {MARK_PREFIX + key: text for key, text in marks.items() if key != DATA}
    patch: Object = {"metadata": {"annotations": annotations}}
    if STAMP in marks:
        stamp = marks[STAMP]
        labels = {STACK_LABEL: json.loads(stamp)["stack"] or None if stamp else None}
        if kind in RECORD_KINDS:
            labels[KIND_LABEL] = RECORD_KINDS[kind]
        patch["metadata"]["labels"] = labels
    if WAITING in marks:
        patch["metadata"].setdefault("labels", {})[WAITING_LABEL] = marks[WAITING] and "true"
    if DATA in marks:
        patch["data"] = {DATA: marks[DATA]}
    return patch


def with_marks(kind: str, body: Mapping[str, Any], marks: Mapping[str, str]) -> Object:
    patch = marks_patch(kind, marks)
    metadata = dict(body["metadata"])
    for key, entries in patch["metadata"].items():
        merged = {**(metadata.get(key) or {}), **entries}
        if any(value is not None for value in merged.values()):
            metadata[key] = {name: value for name, value in merged.items() if value is not None}
    return {**body, **patch, "metadata": metadata}


def to_live(kind: str, body: Object) -> Live:
    metadata = body["metadata"]
    marks = {
        key[len(MARK_PREFIX) :]: text
        for key, text in (metadata.get("annotations") or {}).items()
        if key.startswith(MARK_PREFIX)
    }
    if kind in RECORD_KINDS and dig(body, "data", DATA):
        marks[DATA] = body["data"][DATA]
    owners = metadata.get("ownerReferences") or ()
    return Live(
        kind=kind,
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        created_at=parse_time(metadata["creationTimestamp"]),
        generation=metadata.get("generation", 0),
        deleting="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
        controller=next((owner["uid"] for owner in owners if owner.get("controller")), ""),
        marks=marks,
        cluster_status=_cluster_status(body) if kind == CLUSTER else None,
        job_status=_job_status(body) if kind == JOB else None,
        body=body,
        service_status=_service_status(body) if kind == SERVICE else None,
    )


def shape_of(spec: Mapping[str, Any]) -> Shape:
    workers = {}
    for group in spec.get("workerGroupSpecs") or ():
        size = Group(
            group.get("replicas", 0),
            group.get("minReplicas", 0),
            group.get("maxReplicas", UNBOUNDED),
            *_cpus_and_gpus(group),
        )
        idle = replace(size, replicas=0, minimum=0, maximum=0) if group.get("suspend") else None
        workers[group.get("groupName", "")] = idle or size
    return Shape(
        Group(1, 1, 1, *_cpus_and_gpus(spec.get("headGroupSpec") or {})),
        workers,
        autoscaling=bool(spec.get("enableInTreeAutoscaling")),
        suspended=bool(spec.get("suspend") or spec.get("idleSuspend")),
        when_idle=_when_idle(spec.get("idleTerminationOptions")),
    )


def _when_idle(options: Any) -> tuple[str, int] | None:
    fate = "deleted" if dig(options, "policy") == "Delete" else "suspended"
    seconds = dig(options, "timeoutSeconds")
    return (fate, seconds) if isinstance(seconds, int) else None


def _cpus_and_gpus(group: Mapping[str, Any]) -> tuple[float, float]:
    cpus = gpus = 0.0
    for container in dig(group, "template", "spec", "containers") or ():
        limits, requests = (dig(container, "resources", s) or {} for s in ("limits", "requests"))
        sizes = {**limits, **requests}
        cpus += _number(sizes.get("cpu", 0))
        gpus += sum(_number(quantity) for name, quantity in sizes.items() if is_gpu(name))
    hosts = group.get("numOfHosts", 1)
    return cpus * hosts, gpus * hosts


def _number(quantity: object) -> float:
    try:
        return float(parse_quantity(str(quantity)))
    except ValueError:
        return 0


def conditions(body: Mapping[str, Any]) -> dict[str, Object]:
    return {item["type"]: item for item in dig(body, "status", "conditions") or ()}


def dashboard_port(cluster: Mapping[str, Any]) -> int:
    params = dig(cluster, "spec", "headGroupSpec", "rayStartParams") or {}
    port = str(params.get("dashboard-port", ""))
    return int(port) if port.isdecimal() else 8265


def head_service(cluster: Mapping[str, Any]) -> str:
    named = dig(cluster, "status", "head", "serviceName")
    return str(named or f"{cluster['metadata']['name']}-head-svc")


def _cluster_status(body: Object) -> ClusterStatus:
    spec, status = body.get("spec") or {}, body.get("status") or {}
    shape, known = shape_of(spec), conditions(body)
    holds = {name for name, condition in known.items() if condition["status"] == "True"}
    workers = status.get("readyWorkerReplicas", 0)
    # Counted from the spec: the status lags behind an edit, and `state: ready` never clears.
    wanted = sum(
        (group.minimum if shape.autoscaling else group.size) * declared.get("numOfHosts", 1)
        for declared in spec.get("workerGroupSpecs") or ()
        for group in [shape.workers[declared.get("groupName", "")]]
    )
    enough = workers >= wanted if shape.autoscaling else workers == wanted
    running = "HeadPodReady" in holds and "ReplicaFailure" not in holds and enough
    changed = dig(known, "HeadPodReady", "lastTransitionTime")
    host = f"{head_service(body)}.{body['metadata'].get('namespace')}.svc.cluster.local"
    return ClusterStatus(
        shape,
        ready="RayClusterSuspended" in holds if shape.suspended else running,
        provisioned="RayClusterProvisioned" in holds,
        ready_workers=workers,
        head_changed_at=parse_time(changed) if changed else 0,
        dashboard_url=f"http://{host}:{dashboard_port(body)}",
        asleep=bool(shape.when_idle and spec.get("idleSuspend") and not spec.get("suspend")),
    )


def has_submitter_pod(spec: Mapping[str, Any]) -> bool:
    return (spec.get("submissionMode") or SUBMITTER_POD_MODE) == SUBMITTER_POD_MODE


def _job_state(spec: Object, deployment: str, in_ray: str) -> JobState:
    if deployment == "Complete":
        return JobState.SUCCEEDED if in_ray == "SUCCEEDED" else JobState.STOPPED
    if deployment in ("Failed", "ValidationFailed"):
        return JobState.FAILED
    if spec.get("suspend") or deployment in ("Suspended", "Suspending"):
        return JobState.QUEUED
    return JobState.PENDING if in_ray in ("", "PENDING") else JobState.RUNNING


def _job_status(body: Object) -> JobStatus:
    spec, status = body.get("spec") or {}, body.get("status") or {}
    deployment, in_ray = status.get("jobDeploymentStatus", ""), status.get("jobStatus", "")
    state = _job_state(spec, deployment, in_ray)
    selected = dig(spec, "clusterSelector", CLUSTER_LABEL)
    message, reason = status.get("message", ""), status.get("reason")
    # After this one, the operator writes FAILED as Ray's status without having heard that.
    given_up = message.startswith("The RayJob submitter finished")
    ended_in_ray = in_ray in ("SUCCEEDED", "FAILED", "STOPPED") and not given_up
    message = cause(message, _env_values(spec) if "\n" in message else ())
    silent = selected and (given_up or reason == "JobStatusCheckTimeoutExceeded")
    if deployment == "ValidationFailed":
        message = f"KubeRay rejected it: {message}"
    # Before a retry, or after a queue, the status still has the start of the attempt before.
    between = deployment in ("", "Retrying")
    started = None if between else status.get("startTime")
    started = started if status else body["metadata"]["creationTimestamp"]
    return JobStatus(
        state,
        message=message,
        cluster=selected or status.get("rayClusterName", ""),
        own_shape=None if selected else shape_of(spec.get("rayClusterSpec") or {}),
        job_id=status.get("jobId", ""),
        dashboard_url=f"http://{status['dashboardURL']}" if status.get("dashboardURL") else "",
        started_at=parse_time(started) if started and state is not JobState.QUEUED else None,
        ended_at=parse_time(status["endTime"]) if status.get("endTime") else None,
        ended_in_ray=ended_in_ray,
        timed_out=reason in _TIMEOUT_REASONS,
        word=_word(body, message) if ended_in_ray else None,
        abandoned=deployment == "Failed"
        and not ended_in_ray
        and bool(silent or reason == "SubmissionFailed"),
    )


def _word(body: Object, message: str) -> Word | None:
    status = body["status"]
    state, deployment = JobState(status["jobStatus"].lower()), status.get("jobDeploymentStatus")
    retries = (dig(body, "spec", "backoffLimit") or 0) - (status.get("failed") or 0)
    retried = deployment == "Running" and state is JobState.FAILED and retries > 0
    if retried or deployment not in ("Running", "Complete", "Failed"):
        return None
    at = dig(status, "rayJobInfo", "endTime") or status.get("endTime") or status.get("startTime")
    overwritten = deployment == "Failed" and state is JobState.SUCCEEDED
    return Word(state, "" if overwritten else message, parse_time(at) if at else 0)


def _env_values(spec: Object) -> list[str]:
    """A failure to set up the runtime env may quote them."""
    containers = dig(spec, "submitterPodTemplate", "spec", "containers") or [{}]
    entry = env_entry(containers[0], INSTRUCTIONS) or {}
    try:
        variables = dig(json.loads(entry.get("value", "{}")), "submit", "runtime_env", "env_vars")
    except ValueError:
        return []
    return list((variables or {}).values())


def serve_port(cluster_spec: Object) -> int:
    ports = ray_container(cluster_spec.get("headGroupSpec")).get("ports") or ()
    named = {port.get("name"): port.get("containerPort") for port in ports}
    return int(named.get("serve") or SERVE_PORT)


def _service_status(body: Object) -> ServiceStatus:
    spec, status, metadata = body.get("spec") or {}, body.get("status") or {}, body["metadata"]
    active, pending = (status.get(f"{side}ServiceStatus") or {} for side in ("active", "pending"))
    cluster = spec.get("rayClusterConfig") or {}
    name = dig(spec, "serveService", "metadata", "name") or f"{metadata['name']}-serve-svc"
    url = f"http://{name}.{metadata.get('namespace')}.svc.cluster.local:{serve_port(cluster)}"
    applications = active.get("applicationStatuses") or {}
    return ServiceStatus(
        shape_of(cluster),
        active.get("rayClusterName", ""),
        pending.get("rayClusterName", ""),
        serving=bool(status.get("numServeEndpoints")),
        suspended=bool(spec.get("suspend")),
        applications={name: app.get("status", "") for name, app in applications.items()},
        # Behind an incremental upgrade, it is the Gateway's, which KubeRay does not report.
        url="" if dig(spec, "upgradeStrategy", "type") == INCREMENTAL else url,
    )
