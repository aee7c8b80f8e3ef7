"""A RayCluster's spec."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Mapping
from typing import Any

from rayinfra.provider import (
    Body,
    ClusterSpec,
    DeclarationError,
    Node,
    Resource,
    WorkerGroup,
    auth_mode,
    autoscales,
    bounds,
    ray_version,
    seconds,
    start_params,
)
from rayinfra_kuberay import field_types
from rayinfra_kuberay.equivalence import is_rays
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering import versions
from rayinfra_kuberay.rendering.auth import in_ray_container, set_by_hand, shared
from rayinfra_kuberay.rendering.merging import merged, without_empty
from rayinfra_kuberay.rendering.pods import (
    AUTH_MODE,
    HEAD_CONTAINER,
    WORKER_CONTAINER,
    literal,
    pod_template,
    with_env,
)
from rayinfra_kuberay.rendering.versions import (
    FIRST_RAY_DEFAULTING_TO_TOKENS,
    FIRST_RAY_WITH_TOKENS,
    ray_release,
)
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import AUTH_TOKEN, cluster_in, dig, head_env

TOKEN, DISABLED = "token", "disabled"
AUTOSCALER_V2_ENV = "RAY_enable_autoscaler_v2"
_TOKEN_ENV = (AUTH_TOKEN, "RAY_AUTH_TOKEN_PATH")


def object_body(kind: str, name: str, resource: Resource, spec: Object) -> Object:
    metadata = without_empty(
        name=name, labels=dict(resource.labels), annotations=dict(resource.annotations)
    )
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def groups_of(spec: Mapping[str, Any]) -> list[Object]:
    return [spec.get("headGroupSpec") or {}, *(spec.get("workerGroupSpecs") or ())]


def auth_of(spec: Mapping[str, Any]) -> str:
    by_hand = head_env(spec, AUTH_MODE) or {}
    has_token = any(head_env(spec, name) for name in _TOKEN_ENV)
    if has_token and not by_hand and not dig(spec, "authOptions", "mode"):
        return TOKEN if ray_release(spec) >= FIRST_RAY_DEFAULTING_TO_TOKENS else DISABLED
    return TOKEN if TOKEN in (dig(spec, "authOptions", "mode"), by_hand.get("value")) else DISABLED


def cluster_spec(
    declared: ClusterSpec, features: Features, live: Mapping[str, Any] | None = None
) -> tuple[Object, tuple[str, ...]]:
    """The spec, and notes on it. `live` is the spec of the cluster that exists."""
    spec = without_empty(
        rayVersion=ray_version(declared),
        headGroupSpec=_node(declared, declared.head, HEAD_CONTAINER, {}),
        workerGroupSpecs=[_group(declared, group) for group in declared.workers],
    )
    if autoscales(declared):
        spec["enableInTreeAutoscaling"] = True
        by_hand = head_env(spec, AUTOSCALER_V2_ENV)
        if not by_hand and versions.takes_autoscaler_v2(spec, live):
            # Named, because a group's idle timeout is refused otherwise.
            spec["autoscalerOptions"] = {"version": "v2"}
    if declared.overrides:
        field_types.check_overrides(declared.overrides, field_types.CLUSTER)
        spec = merged(spec, declared.overrides)
    auth, notes = _choose_auth(declared, spec, features, live)
    spec, disagreements = shared(_with_auth(spec, auth), set_by_hand(spec), live)
    return spec, (*notes, *disagreements, *versions.warnings(spec))


def _node(cluster: ClusterSpec, node: Node, container: str, sizes: Object) -> Object:
    group = {
        **sizes,
        # The operator pastes these into a shell command, which the kubelet expands first.
        "rayStartParams": {
            name: literal(shlex.quote(value)) if value else value
            for name, value in start_params(node).items()
        },
        "template": pod_template(
            node,
            container,
            cluster.image,
            cluster.env,
            cluster.image_pull_secrets,
            volumes=cluster.volumes,
        ),
    }
    if not node.overrides:
        return group
    shape = field_types.GROUP if isinstance(node, WorkerGroup) else field_types.HEAD
    field_types.check_overrides(node.overrides, shape)
    return merged(group, node.overrides)


def _group(cluster: ClusterSpec, group: WorkerGroup) -> Object:
    replicas, least, most = bounds(group)
    sizes = without_empty(
        groupName=group.name,
        replicas=replicas,
        minReplicas=least,
        maxReplicas=most,
        numOfHosts=group.num_hosts if group.num_hosts != 1 else None,
        idleTimeoutSeconds=seconds(group.idle_timeout),
    )
    return _node(cluster, group, WORKER_CONTAINER, sizes)


def _choose_auth(
    declared: ClusterSpec, spec: Object, features: Features, live: Mapping[str, Any] | None
) -> tuple[str | None, tuple[str, ...]]:
    """The mode to set. None if the user's own env sets it."""
    by_hand = head_env(spec, AUTH_MODE)
    chosen = dig(spec, "authOptions", "mode") or (by_hand and by_hand.get("value"))
    if declared.auth and chosen and chosen != declared.auth:
        raise DeclarationError(
            f'auth is "{declared.auth}", but env or overrides set another mode. Keep one.'
        )
    if chosen or by_hand:
        return declared.auth or dig(spec, "authOptions", "mode"), ()
    mode = auth_mode(declared, None if live is None else auth_of(live))
    if declared.auth or live is not None:
        return mode, ()
    if not features.token_auth:
        reason = f"{features.label} has no token auth"
    elif not spec.get("rayVersion"):
        reason = "its Ray version is unknown (set ray_version)"
    elif ray_release(spec) < FIRST_RAY_WITH_TOKENS:
        reason = f"Ray {spec['rayVersion']} has no token auth"
    else:
        return mode, ()
    warning = (
        f"warning: anyone who can reach this cluster can run code on it, because {reason}. "
        'Set auth="disabled" to accept that.'
    )
    return DISABLED, (warning,)


def _with_auth(spec: Object, auth: str | None) -> Object:
    """Ray's default mode depends on its version, so every container is told."""
    if auth is None:
        return spec
    spec = dict(spec)
    if auth == TOKEN:
        spec["authOptions"] = {**(spec.get("authOptions") or {}), "mode": TOKEN}
    elif spec.get("enableInTreeAutoscaling"):
        spec["autoscalerOptions"] = with_env(spec.get("autoscalerOptions") or {}, AUTH_MODE, auth)
    told = {"name": AUTH_MODE, "value": auth}
    spec["headGroupSpec"], *workers = (in_ray_container(group, told) for group in groups_of(spec))
    if workers:
        spec["workerGroupSpecs"] = workers
    return spec


def label_pods(body: Body, labels: Mapping[str, str]) -> Body:
    """KubeRay copies an object's labels only to its children. A template's own label wins."""
    if not labels or not is_rays(body) or not body.get("spec"):
        return body
    body = copy.deepcopy(dict(body))
    spec = body["spec"]
    templates = [dig(group, "template") for group in groups_of(cluster_in(spec))]
    for template in filter(None, [*templates, spec.get("submitterPodTemplate")]):
        metadata = template.get("metadata") or {}
        template["metadata"] = {**metadata, "labels": {**labels, **(metadata.get("labels") or {})}}
    return body
