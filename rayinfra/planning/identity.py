"""The hashes behind live names. Users' objects carry them, so they can never change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rayinfra.lifecycle.stamps import Run, digest
from rayinfra.resources.clusters import (
    ClusterSpec,
    ExistingCluster,
    SharedCluster,
    autoscales,
    nodes,
    ray_version,
)
from rayinfra.resources.code import Code
from rayinfra.resources.jobs import Job, local_folder
from rayinfra.resources.pods import Node, SecretRef, WorkerGroup, bounds, sizes, start_params
from rayinfra.resources.units import amount, seconds

_LONGEST_JOB_NAME = 47
_AS_DECLARED = ("node_selector", "tolerations", "service_account", "container_name", "overrides")


def _said(**entries: Any) -> dict[str, Any]:
    """Without what is empty, so that an argument added later changes no existing hash."""
    return {key: value for key, value in entries.items() if value not in (None, "", {}, [], ())}


def _env(env: Mapping[str, str | SecretRef]) -> dict[str, Any]:
    return {k: [v.name, v.key] if isinstance(v, SecretRef) else v for k, v in env.items()}


def _node(node: Node, spec: ClusterSpec) -> dict[str, Any]:
    requests, limits = (
        {name: f"{amount(quantity).normalize():f}" for name, quantity in amounts.items()}
        for amounts in sizes(node)
    )
    group = node if isinstance(node, WorkerGroup) else None
    return _said(
        image=node.image or spec.image,
        env=_env({**spec.env, **node.env}),
        requests=requests,
        limits=limits,
        start_params=start_params(node),
        pod_template=node.pod_template,
        bounds=group and bounds(group),
        idle_timeout=group and seconds(group.idle_timeout),
        num_hosts=group and group.num_hosts,
        **{argument: getattr(node, argument) for argument in _AS_DECLARED},
    )


def shared_name(cluster: SharedCluster, index: int) -> str:
    """The same for equal specs, labels and scope, however they are spelt."""
    spec = cluster.spec
    declared = _said(
        head=_node(spec.head, spec),
        workers={group.name: _node(group, spec) for group in spec.workers},
        ray_version=ray_version(spec),
        image_pull_secrets=sorted(spec.image_pull_secrets),
        autoscaling=autoscales(spec),
        auth=spec.auth,
        overrides=spec.overrides,
        labels=cluster.labels,
        scope=cluster.scope,
    )
    return f"shared-{digest(declared)}-{index}"


def _image(node: Node, spec: ClusterSpec) -> str | None:
    """A container with no name, or with the role's, can set the image too."""
    image = node.image or spec.image
    for template in (node.pod_template, node.overrides.get("template") or {}):
        for container in (template.get("spec") or {}).get("containers") or ():
            if container.get("name") in (None, node.container_name, "ray-head", "ray-worker"):
                image = container.get("image") or image
    return image


def job_parts(
    stack: str, job: Job, code: Code | None, upstream: Mapping[str, str]
) -> dict[str, str]:
    """A digest of each part of a job's identity. `upstream` has the runs that it depends on."""
    cluster, runtime_env = job.cluster, dict(job.runtime_env)
    images: Sequence[str] = ()
    if not isinstance(cluster, ExistingCluster):
        spec = cluster if isinstance(cluster, ClusterSpec) else cluster.spec
        images = sorted({_image(node, spec) or "" for node in nodes(spec)})
    if local_folder(job) is not None:
        runtime_env.pop("working_dir", None)
        runtime_env.pop("excludes", None)
    parts = _said(
        entrypoint=job.overrides.get("entrypoint") or job.entrypoint,
        working_dir=code.digest if code else job.working_dir,
        runtime_env=job.overrides.get("runtimeEnvYAML") or runtime_env,
        env=_env(job.env),
        image=images,
        triggers=job.triggers,
        depends_on=dict(upstream),
    )
    # Salted with the job, so that equal secrets in two jobs cannot be told from their stamps.
    return {name: digest([stack, job.name, value], 12) for name, value in parts.items()}


def job_name(stack: str, job: str, run: Run) -> str:
    suffix = f"-{digest([stack, job, run.key], 8)}-{run.attempt}"
    room = _LONGEST_JOB_NAME - len(suffix)
    prefix = f"{stack[: max(room // 3, room - len(job) - 1)].rstrip('-')}-{job}"
    return prefix[:room].rstrip("-") + suffix


def bundle_name(stack: str, code: Code) -> str:
    return f"rayinfra-code-{digest([stack, code.digest], 20)}"
