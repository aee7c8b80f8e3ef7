"""The stored form of clusters and jobs: plain JSON, in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import evolve

from rayinfra.provider import (
    CLAIM,
    Body,
    ClusterSpec,
    Group,
    Job,
    Node,
    SecretRef,
    Shape,
    Submission,
    VolumePath,
    WorkerGroup,
    amount,
    auth_mode,
    autoscales,
    bounds,
    collecting,
    is_gpu,
    local_folder,
    mounted,
    ray_runtime_env,
    references,
    seconds,
    sizes,
    start_params,
    with_collector,
)

# An env value is [TEXT, text], [SECRET, name, key] or [VOLUME, name]. A plan compares such a list
# as one value, and so tells an empty text from none.
TEXT, SECRET, VOLUME = "text", "secret", "volume"


def cluster_body(spec: ClusterSpec, live_auth: str | None = None) -> dict[str, Any]:
    return {
        "auth": auth_mode(spec, live_auth),
        "autoscaling": autoscales(spec),
        "head": _role(spec.head, spec),
        "workers": [_group(group, spec) for group in spec.workers],
        "ray_version": spec.ray_version,
        "overrides": dict(spec.overrides),
    }


def _group(group: WorkerGroup, spec: ClusterSpec) -> dict[str, Any]:
    replicas, least, most = bounds(group)
    return {
        "name": group.name,
        "replicas": replicas,
        "min_replicas": least,
        "max_replicas": most,
        "idle_timeout": seconds(group.idle_timeout),
        "num_hosts": group.num_hosts,
        **_role(group, spec),
    }


def _role(role: Node, spec: ClusterSpec) -> dict[str, Any]:
    requests, limits = sizes(role)
    body = {
        "image": role.image or spec.image,
        "requests": {key: str(value) for key, value in requests.items()},
        "limits": {key: str(value) for key, value in limits.items()},
        "env": _env({**spec.env, **role.env}),
        "ray_start_params": start_params(role),
        "image_pull_secrets": list(spec.image_pull_secrets),
        "node_selector": dict(role.node_selector),
        "tolerations": list(role.tolerations),
        "service_account": role.service_account,
        "container_name": role.container_name,
        "pod_template": dict(role.pod_template),
        "overrides": dict(role.overrides),
        "volumes": [volume.name for volume in mounted(spec.volumes, role.volumes)],
    }
    return {key: value for key, value in body.items() if value}


def _env(env: Mapping[str, object]) -> dict[str, list[str]]:
    return {name: _env_value(value) for name, value in env.items()}


def _env_value(value: object) -> list[str]:
    if isinstance(value, SecretRef):
        return [SECRET, value.name, value.key]
    return [VOLUME, value.volume.name] if isinstance(value, VolumePath) else [TEXT, str(value)]


def references_in(body: Body) -> Iterator[tuple[str, str]]:
    is_service = "release" in body and "cluster" in body  # its clusters have a release too
    cluster = body["cluster"] if is_service else body.get("own_cluster") or body
    for holder in (body, *roles(cluster)):
        yield from ((CLAIM, name) for name in holder.get("volumes") or ())
        for source, name, *_ in (holder.get("env") or {}).values():
            if source != TEXT:
                yield "Secret" if source == SECRET else CLAIM, name
    yield from references(body)


def job_body(job: Job, submission: Submission) -> dict[str, Any]:
    # These are known only on the machine.
    late = {k: v for k, v in job.env.items() if isinstance(v, SecretRef | VolumePath)}
    job = evolve(job, env={k: v for k, v in job.env.items() if k not in late}) if late else job
    body: dict[str, Any] = {
        "entrypoint": collecting(job.entrypoint, job.outputs),
        "runtime_env": with_collector(ray_runtime_env(job), job.outputs),
        "env": _env(late),
        "bundle": submission.bundle,
    }
    if submission.bundle and local_folder(job) is None:
        body["only_modules"] = True
    if job.outputs:
        body["outputs"] = list(job.outputs)
    if isinstance(job.cluster, ClusterSpec):
        return {**body, "own_cluster": cluster_body(job.cluster)}
    return {**body, "cluster": submission.cluster_name}


def groups(cluster: Body) -> dict[str, dict[str, Any]]:
    return {group["name"]: group for group in cluster.get("workers") or ()}


def roles(cluster: Body) -> list[Body]:
    return [cluster.get("head") or {}, *groups(cluster).values()]


def amounts(role: Body, first: str, otherwise: str) -> dict[str, float]:
    """A node's size, from "requests" and "limits". All kinds of GPU count as "gpu"."""
    sized = {**(role.get(otherwise) or {}), **(role.get(first) or {})}
    found = {key: float(amount(value)) for key, value in sized.items()}
    return {**found, "gpu": sum(count for key, count in found.items() if is_gpu(key))}


def _sized(role: Body) -> Group:
    size, hosts = amounts(role, "requests", "limits"), role.get("num_hosts", 1)
    replicas, least, most = (role.get(k, 1) for k in ("replicas", "min_replicas", "max_replicas"))
    return Group(replicas, least, most, size.get("cpu", 0) * hosts, size["gpu"] * hosts)


def shape(cluster: Body) -> Shape:
    return Shape(
        _sized(cluster.get("head") or {}),
        {name: _sized(group) for name, group in groups(cluster).items()},
        bool(cluster.get("autoscaling")),
        bool(cluster.get("suspend")),
    )


def node_counts(cluster: Body, group: Body) -> range:
    """How many nodes a group may have. The autoscaler may leave its last replica incomplete."""
    hosts = group["num_hosts"]
    most = _sized(group).size * hosts
    least = max(most - hosts + 1, group["min_replicas"] * hosts)
    return range(least if cluster.get("autoscaling") else most, most + 1)
