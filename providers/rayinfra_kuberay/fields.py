"""What each path of a Kubernetes object is called, and what it takes to change it."""

from __future__ import annotations

import base64
from typing import Any

from rayinfra.provider import (
    CLUSTER,
    JOB,
    SECRET_KIND,
    Body,
    Effect,
    Field,
    Path,
    is_secret,
    secret_values,
)
from rayinfra_kuberay import kueue
from rayinfra_kuberay.equivalence import is_quantity_by_name, is_rays
from rayinfra_kuberay.rendering.clusters import DISABLED, auth_of
from rayinfra_kuberay.rendering.pods import AUTH_MODE
from rayinfra_kuberay.store.objects import MARK_PREFIX, UNBOUNDED, dig

# The operator reads these again at every pass. All else in a RayJob is fixed once it is submitted.
_JOB_FIELDS = {
    "activeDeadlineSeconds": "timeout",
    "preRunningDeadlineSeconds": "start_timeout",
    "backoffLimit": "retries",
    "shutdownAfterJobFinishes": "shutdownAfterJobFinishes",
    "ttlSecondsAfterFinished": "ttlSecondsAfterFinished",
    "deletionStrategy": "deletionStrategy",
    "suspend": "suspend",
}
_GROUP_FIELDS = {
    "groupName": ("name", Effect.CAPACITY),
    "replicas": ("replicas", Effect.CAPACITY),
    "minReplicas": ("min_replicas", Effect.CAPACITY),
    "maxReplicas": ("max_replicas", Effect.CAPACITY),
    "suspend": ("suspend", Effect.CAPACITY),
    "scaleStrategy": ("scaleStrategy", Effect.IGNORED),
    "idleTimeoutSeconds": ("idle_timeout", Effect.IN_PLACE),
    "priority": ("priority", Effect.IN_PLACE),
    "numOfHosts": ("num_hosts", Effect.RESTART),
    "rayStartParams": ("ray_start_params", Effect.RESTART),
}
_CLUSTER_FIELDS = {
    "suspend": ("suspend", Effect.CAPACITY),
    "enableInTreeAutoscaling": ("autoscaling", Effect.RESTART),
    "rayVersion": ("ray_version", Effect.RESTART),
}
# Read from the spec while the pods run.
_READ_LIVE = (
    ("autoscalerOptions", "idleTimeoutSeconds"),
    ("autoscalerOptions", "upscalingMode"),
    ("upgradeStrategy",),
    ("idleTerminationOptions",),
    ("networkPolicy",),
)
_POD_FIELDS = {
    "nodeSelector": "node_selector",
    "tolerations": "tolerations",
    "serviceAccountName": "service_account",
    "imagePullSecrets": "image_pull_secrets",
}
# What the server fills in, or what the operator's own writes leave out.
_DEFAULTS: dict[str, Any] = {
    "maxReplicas": UNBOUNDED,
    "numOfHosts": 1,
    "protocol": "TCP",
    **dict.fromkeys(
        (
            *("enableInTreeAutoscaling", "hostIPC", "hostNetwork", "hostPID", "readOnly"),
            *("shutdownAfterJobFinishes", "stdin", "stdinOnce", "suspend", "tty"),
        ),
        False,
    ),
    **dict.fromkeys(
        (
            *("backoffLimit", "hostPort", "initialDelaySeconds", "minReplicas", "priority"),
            *("replicas", "ttlSeconds", "ttlSecondsAfterFinished"),
        ),
        0,
    ),
}
_ANNOTATIONS_READ_AT_START = (
    "ray.io/ft-enabled",
    "ray.io/external-storage-namespace",
    "ray.io/overwrite-container-cmd",
)
# Without these, to stop declaring the default of an immutable field would replace the object.
# The schemas of the built-in kinds leave their defaults out.
_MANIFEST_DEFAULTS = {
    ("Deployment", "spec", "replicas"): 1,
    ("Job", "spec", "completions"): 1,
    ("PersistentVolumeClaim", "spec", "volumeMode"): "Filesystem",
    ("PriorityClass", "preemptionPolicy"): "PreemptLowerPriority",
    ("Secret", "type"): "Opaque",
    ("Service", "spec", "type"): "ClusterIP",
    ("StatefulSet", "spec", "replicas"): 1,
    ("StorageClass", "reclaimPolicy"): "Delete",
    ("StorageClass", "volumeBindingMode"): "Immediate",
}
_POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}
# The server refuses to change these, by kind.
_IMMUTABLE: dict[str, tuple[Path, ...]] = {
    "Secret": (("type",),),
    "Service": (("spec", "clusterIP"),),
    "PersistentVolumeClaim": tuple(
        ("spec", key)
        for key in (
            "accessModes",
            "dataSource",
            "selector",
            "storageClassName",
            "volumeMode",
            "volumeName",
        )
    ),
    "Pod": (("spec",),),
    "Job": (("spec", "template"), ("spec", "selector"), ("spec", "completions")),
    "Deployment": (("spec", "selector"),),
    "DaemonSet": (("spec", "selector"),),
    "StatefulSet": (
        ("spec", "selector"),
        ("spec", "serviceName"),
        ("spec", "volumeClaimTemplates"),
    ),
    "RoleBinding": (("roleRef",),),
    "ClusterRoleBinding": (("roleRef",),),
    "PriorityClass": (("value",), ("preemptionPolicy",)),
    "StorageClass": (("provisioner",), ("parameters",), ("reclaimPolicy",), ("volumeBindingMode",)),
}


def comparable(kind: str, body: Body) -> Body:
    metadata = {
        key: {
            name: text
            for name, text in (body["metadata"].get(key) or {}).items()
            if not name.startswith(MARK_PREFIX)
        }
        for key in ("labels", "annotations")
    }
    if kind == JOB:
        return {"metadata": metadata, "spec": {key: body["spec"].get(key) for key in _JOB_FIELDS}}
    if kind == CLUSTER:
        spec = body["spec"]
        options = {**(spec.get("authOptions") or {}), "mode": auth_of(spec)}
        # `suspend` is always compared, so that a cluster that was suspended by hand is resumed.
        spec = {**spec, "authOptions": options, "suspend": bool(spec.get("suspend"))}
        return {"metadata": metadata, "spec": spec}
    tree = {
        key: value for key, value in body.items() if key not in ("apiVersion", "kind", "status")
    }
    if kind.partition("@")[0] == SECRET_KIND:
        tree.pop("stringData", None)
        values = secret_values(body).items()
        tree["data"] = {key: base64.b64encode(value).decode() for key, value in values}
    return {**tree, "metadata": metadata}


def field(kind: str, path: Path, live: Body) -> Field:
    by_kueue = kueue.effect(path, live) if kind in (CLUSTER, JOB) else None
    if path[0] == "metadata":
        restart = kind == CLUSTER and path[-1] in _ANNOTATIONS_READ_AT_START
        effect = Effect.RESTART if restart else Effect.IN_PLACE
        return Field(path[1:], by_kueue or effect, sensitive=is_secret(kind, path))
    if kind == CLUSTER:
        name, effect = _cluster_field(path[1:], live)
    elif kind == JOB:
        name, effect = (_JOB_FIELDS[path[1]], *path[2:]), Effect.IN_PLACE
        aborted = dig(live, "spec", "activeDeadlineSeconds") == 1
        if aborted and dig(live, "status", "jobStatus") == "SUCCEEDED" and name == ("timeout",):
            effect = Effect.IGNORED  # that is how rayinfra made the operator close it
    else:
        name, effect = path, _manifest_effect(path, live)
    return Field(
        tuple(key.strip("[]") for key in name),
        by_kueue or effect,
        default=_default(kind, path, live),
        sensitive=is_secret(kind, path),
        # For other kinds, the schema says so.
        quantity=is_quantity_by_name(path) and (kind in (CLUSTER, JOB) or is_rays(live)),
    )


def _default(kind: str, path: Path, live: Body) -> Any:
    if kind == CLUSTER and path[-2:] == (f"[{AUTH_MODE}]", "value"):
        return auth_of(live["spec"]) if live else DISABLED  # a change of mode shows as `auth`
    if kind == CLUSTER and path[-2:] == (f"[{AUTH_MODE}]", "name"):
        return AUTH_MODE
    if kind == CLUSTER and path == ("spec", "upgradeStrategy", "type"):
        return "None"
    if kind in (CLUSTER, JOB) or path[-1] == "protocol":
        return _DEFAULTS.get(path[-1])
    in_pod = live.get("kind") in ("Pod", "Job") and path[-2:-1] == ("spec",)
    if in_pod and path[-1] in _POD_DEFAULTS:
        return _POD_DEFAULTS[path[-1]]
    return _MANIFEST_DEFAULTS.get((live.get("kind", ""), *path))


def _cluster_field(path: Path, live: Body) -> tuple[Path, Effect]:
    name: Path
    if path[0] == "headGroupSpec":
        rest, effect = _group_field(path[1:], live)
        name = ("head", *rest)
    elif path[0] == "workerGroupSpecs":
        rest, effect = _group_field(path[2:], live) if path[2:] else ((), Effect.CAPACITY)
        name = ("workers", *path[1:2], *rest)
    elif path == ("authOptions", "mode"):
        name, effect = ("auth",), Effect.RESTART
    elif path[0] in _CLUSTER_FIELDS:
        name, effect = (_CLUSTER_FIELDS[path[0]][0],), _CLUSTER_FIELDS[path[0]][1]
    else:
        read_live = any(path[: len(known)] == known for known in _READ_LIVE)
        name, effect = ("overrides", *path), Effect.IN_PLACE if read_live else Effect.RESTART
    # Under this strategy, the operator deletes every pod after any edit but these.
    exempt = name == ("suspend",) or name[-1] in ("replicas", "min_replicas", "max_replicas")
    recreates = dig(live, "spec", "upgradeStrategy", "type") == "Recreate"
    if recreates and effect is not Effect.IGNORED and not exempt and path[0] != "upgradeStrategy":
        effect = Effect.RESTART
    # Once it is turned on, it also acts on each edit that was made since the head started.
    if path == ("upgradeStrategy", "type") and not recreates:
        effect = Effect.RESTART
    return name, effect


def _group_field(path: Path, live: Body) -> tuple[Path, Effect]:
    if path and path[0] in _GROUP_FIELDS:
        name, effect = _GROUP_FIELDS[path[0]]
        return (name, *path[1:]), effect
    if path[:1] != ("template",):
        return ("overrides", *path), Effect.RESTART
    if path[1:4] == ("spec", "containers", "[0]") and len(path) > 4:
        own = path[4:]
        if own[0] == "env":
            return (own[:2] if own[-1] == "value" else own), Effect.RESTART
        if own[0] in ("image", "resources"):
            return own[1:] or own, Effect.RESTART
        if own == ("name",):
            return ("container_name",), Effect.RESTART
    if path[1:2] == ("spec",) and len(path) > 2 and path[2] in _POD_FIELDS:
        return (_POD_FIELDS[path[2]], *path[3:]), Effect.RESTART
    return ("pod_template", *path[1:]), Effect.RESTART


def _manifest_effect(path: Path, live: Body) -> Effect:
    if kueue.controls(path, live):
        return Effect.IGNORED
    frozen = live.get("immutable") is True and path[0] in ("data", "binaryData", "immutable")
    fixed = any(path[: len(known)] == known for known in _IMMUTABLE.get(live.get("kind", ""), ()))
    return Effect.RESTART if frozen or fixed else Effect.IN_PLACE
