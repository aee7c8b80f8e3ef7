"""A job's identity, which decides whether it runs again. Stored runs carry it: it never changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rayinfra.lifecycle.stamps import digest
from rayinfra.planning.hashing import env_identity, said
from rayinfra.resources.clusters import ClusterSpec, ExistingCluster
from rayinfra.resources.code import Code
from rayinfra.resources.jobs import Job, local_folder, without_local_code
from rayinfra.resources.pods import Node


def _image(node: Node, spec: ClusterSpec) -> str | None:
    """A container with no name, or with the role's, can set the image too."""
    image = node.image or spec.image
    for template in (node.pod_template, node.overrides.get("template") or {}):
        for container in (template.get("spec") or {}).get("containers") or ():
            if container.get("name") in (None, node.container_name, "ray-head", "ray-worker"):
                image = container.get("image") or image
    return image


def images_of(spec: ClusterSpec) -> dict[str, str]:
    roles = {"head": spec.head, **{f"workers.{group.name}": group for group in spec.workers}}
    return {role: _image(node, spec) or "" for role, node in roles.items()}


def job_values(job: Job, code: Code | None, upstream: Mapping[str, str]) -> dict[str, Any]:
    """Each part of a job's identity. `upstream` has the runs that it depends on."""
    cluster, runtime_env = job.cluster, without_local_code(job)
    images: Sequence[str] = ()
    if not isinstance(cluster, ExistingCluster):
        spec = cluster if isinstance(cluster, ClusterSpec) else cluster.spec
        images = sorted(set(images_of(spec).values()))
    folder: object = code.digest if code else job.working_dir
    if code and local_folder(job) is None:
        folder = {"uri": job.working_dir, "py_modules": code.digest}
    return said(
        entrypoint=job.overrides.get("entrypoint") or job.entrypoint,
        working_dir=folder,
        runtime_env=job.overrides.get("runtimeEnvYAML") or runtime_env,
        env=env_identity(job.env),
        image=images,
        triggers=job.triggers,
        outputs=list(job.outputs),
        depends_on=dict(upstream),
    )


def part(stack: str, job: str, value: Any) -> str:
    """Salted with the job, so that equal secrets in two jobs cannot be told from their stamps."""
    return digest([stack, job, value], 12)
