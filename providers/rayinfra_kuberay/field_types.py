"""The types of KubeRay's fields: from the server's schema, or else those that import reads.

A shape is a type, a set of the allowed texts, [the shape of items], or {key: shape}. In a key,
"!" marks a field as required, and "*" stands for every key.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from rayinfra.provider import DeclarationError, amount

Keys = tuple[str | int, ...]
Cause = Callable[[str, bool], str]  # of a misplaced text, told whether a tree belongs there


class Complete(dict[str, Any]):
    """A shape that lists every field that KubeRay has there."""


def _all(shape: Any, keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys.split(), shape)


_TEXTS, _QUANTITIES = {"*": str}, {"*": Decimal}
_RESOURCES = _all(_QUANTITIES, "requests limits")
_REFERENCE = {"name": str, "key!": str, "optional": bool}
_ENV = [{"name!": str, "value": str, "valueFrom": _all(_REFERENCE, "secretKeyRef configMapKeyRef")}]
_CONTAINER = {
    **_all(str, "name! image imagePullPolicy workingDir"),
    **_all([str], "command args"),
    **_all(dict, "lifecycle livenessProbe readinessProbe startupProbe"),
    "env": _ENV,
    "envFrom": [dict],
    "ports": [{"containerPort!": int, "hostPort": int, "name": str, "protocol": str}],
    "resources": _RESOURCES,
    "securityContext": {"privileged": bool, **_all(int, "runAsUser runAsGroup")},
    "volumeMounts": [{"name!": str, "mountPath!": str, "subPath": str, "readOnly": bool}],
}
_MARKS = _all(_TEXTS, "labels annotations")
_TEMPLATE = {
    "metadata": _MARKS,
    "spec": {
        **_all(str, "serviceAccountName restartPolicy priorityClassName schedulerName"),
        **_all([_CONTAINER], "containers! initContainers"),
        **_all(dict, "affinity securityContext"),
        **_all(bool, "hostNetwork hostIPC hostPID"),
        "imagePullSecrets": [{"name": str}],
        "nodeSelector": _TEXTS,
        "terminationGracePeriodSeconds": int,
        "tolerations": [{**_all(str, "key operator value effect"), "tolerationSeconds": int}],
        "volumes": [{"name!": str, "emptyDir": {"sizeLimit": Decimal}}],
    },
}
_NODE = {"template!": _TEMPLATE, **_all(_TEXTS, "rayStartParams labels resources")}
HEAD = {
    **_NODE,
    **_all(dict, "headService ingressOptions"),
    "enableIngress": bool,
    "serviceType": str,
}
GROUP = {
    **_NODE,
    **_all(int, "replicas minReplicas maxReplicas numOfHosts idleTimeoutSeconds priority"),
    "groupName!": str,
    "labelRefs": list,
    "scaleStrategy": {"workersToDelete": [str]},
    "suspend": bool,
}
CLUSTER = {
    **_all(bool, "enableInTreeAutoscaling suspend idleSuspend"),
    **_all(str, "rayVersion managedBy"),
    **_all(dict, "gcsFaultToleranceOptions historyServerOptions networkPolicy tlsOptions"),
    "authOptions": {"mode": {"token", "disabled"}, "secretName": str, "enableK8sTokenAuth": bool},
    "autoscalerOptions": {
        "env": _ENV,
        "idleTimeoutSeconds": int,
        "image": str,
        "resources": _RESOURCES,
        "upscalingMode": {"Default", "Aggressive", "Conservative"},
        "version": {"v1", "v2"},
    },
    "headGroupSpec!": Complete(HEAD),
    "headServiceAnnotations": _TEXTS,
    "idleTerminationOptions": {"timeoutSeconds!": int, "policy": {"Suspend", "Delete"}},
    "upgradeStrategy": {"type": {"Recreate", "None"}},
    "workerGroupSpecs": [Complete(GROUP)],
}
_POLICY = {"DeleteCluster", "DeleteWorkers", "DeleteSelf", "DeleteNone"}
_CONDITION = {
    "jobStatus": {"SUCCEEDED", "FAILED"},
    "jobDeploymentStatus": {"Failed"},
    "ttlSeconds": int,
}
JOB = {
    **_all(str, "entrypoint entrypointResources jobId managedBy runtimeEnvYAML submissionMode"),
    **_all(int, "activeDeadlineSeconds backoffLimit preRunningDeadlineSeconds"),
    **_all(bool, "shutdownAfterJobFinishes suspend"),
    **_all(float, "entrypointNumCpus entrypointNumGpus"),
    **_all(_TEXTS, "clusterSelector metadata"),
    "deletionPolicy": _POLICY,
    "deletionStrategy": {
        **_all({"policy!": _POLICY}, "onSuccess onFailure"),
        "deletionRules": [{"policy!": _POLICY, "condition!": _CONDITION}],
    },
    "rayClusterSpec": Complete(CLUSTER),
    "submitterConfig": {"backoffLimit": int},
    "submitterPodTemplate": _TEMPLATE,
    "ttlSecondsAfterFinished": int,
}
_UPGRADE_OPTIONS = _all(int, "intervalSeconds maxSurgePercent stepSizePercent")
SERVICE = {
    "rayClusterConfig!": Complete(CLUSTER),
    "rayClusterDeletionDelaySeconds": int,
    "serveConfigV2": str,
    "upgradeStrategy": {"clusterUpgradeOptions": _UPGRADE_OPTIONS},
}

METADATA = {
    "metadata!": {
        **_MARKS,
        **_all(str, "name generateName namespace"),
        "finalizers": [str],
        "ownerReferences": [dict],
    }
}
_CRON = {"schedule!": str, "timeZone": str, "suspend": bool}
_JOB_TEMPLATE = {"metadata": _MARKS, "spec!": Complete(JOB)}
# Until KubeRay 1.8, its template is a job's spec alone.
EARLY_CRON_JOB = {"spec!": {**_CRON, "jobTemplate!": Complete(JOB)}}
SPECS = {
    "RayCronJob": {"spec!": {**_CRON, "jobTemplate!": _JOB_TEMPLATE}},
    "RayCluster": {"spec!": Complete(CLUSTER)},
    "RayJob": {"spec!": Complete(JOB)},
    "RayService": {"spec!": SERVICE},
    "ConfigMap": {"data": _TEXTS},
    "Secret": _all(_TEXTS, "data stringData"),
}
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": float}
_CALLED = {
    bool: "true or false",
    dict: "a mapping",
    float: "a number",
    int: "a whole number",
    list: "a list",
    str: "text",
}


def dotted(path: Keys) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def of_schema(schema: Mapping[str, Any]) -> Any:
    """The shape that an OpenAPI schema describes."""
    if (kind := schema.get("type", "")) == "array":
        return [of_schema(schema["items"])]
    if kind != "object":
        return set(schema.get("enum", ())) or _TYPES.get(kind, object)
    if isinstance(others := schema.get("additionalProperties"), dict):
        return {"*": of_schema(others)}
    required, known = schema.get("required", ()), schema.get("properties", {}).items()
    keys = {k + "!" * (k in required and "default" not in s): of_schema(s) for k, s in known}
    closed = keys and "x-kubernetes-preserve-unknown-fields" not in schema
    return Complete(keys) if closed else keys


def check(value: Any, shape: Any, path: Keys = (), why: Cause | None = None) -> Iterator[str]:
    """Refuse a value of another shape. Yields the paths of fields that KubeRay does not have."""
    if shape is not object and (problem := _mismatch(value, shape)):
        cause = why and isinstance(value, str) and why(value, isinstance(shape, dict | list))
        raise DeclarationError(f"{dotted(path)} {cause or problem}")
    if isinstance(shape, list):
        for index, item in enumerate(value):
            yield from check(item, shape[0], (*path, index), why)
    elif isinstance(shape, dict):
        for key in shape:
            if key.endswith("!") and value.get(key[:-1]) is None:
                raise DeclarationError(f"{dotted((*path, key[:-1]))} is required. Add it.")
        for key, item in value.items():
            below = _below(shape, key)
            if below is not None and item is not None:
                yield from check(item, below, (*path, key), why)
            elif below is None and isinstance(shape, Complete):
                yield dotted((*path, key))


def check_overrides(value: Any, shape: Any, path: Keys = ("overrides",)) -> None:
    """Refuse what should be a mapping, a list or a whole number, as rendering relies on those."""
    if value is None or not (isinstance(shape, dict | list) or shape in (dict, list, int)):
        return
    if problem := _mismatch(value, shape):
        raise DeclarationError(f"{dotted(path)} {problem}")
    if isinstance(shape, list):
        for index, item in enumerate(value):
            check_overrides(item, shape[0], (*path, index))
    elif isinstance(shape, dict):
        for key, item in value.items():
            check_overrides(item, _below(shape, key), (*path, key))


def _below(shape: dict[str, Any], key: str) -> Any:
    return shape.get(key, shape.get(f"{key}!", shape.get("*")))


def _mismatch(value: Any, shape: Any) -> str:
    if isinstance(shape, set):
        fits = isinstance(value, str) and value in shape
        return "" if fits else f"must be one of {', '.join(sorted(shape))}."
    if shape is Decimal:
        return _no_quantity(value)
    expected = shape if isinstance(shape, type) else list if type(shape) is list else dict
    if type(value) is expected or (expected, type(value)) == (float, int):
        return "is too large." if expected is int and abs(value) >= 2**63 else ""
    problem = f"must be {_CALLED[expected]}, not {_CALLED.get(type(value), 'empty')}."
    if expected is str and isinstance(value, int | float):
        return f"{problem} Put it in quotes."
    quoted = isinstance(value, str) and expected in (bool, int, float)
    return f"{problem} Write it without quotes." if quoted else problem


def _no_quantity(value: Any) -> str:
    if isinstance(value, float):
        return 'is a fraction, which KubeRay takes only as text. Put it in quotes, like "0.5".'
    try:
        amount(value)
    except ValueError:
        return 'is not a quantity. Write it like 2, "500m" or "8Gi".'
    return ""
