"""The template of a job's submitter pod."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from importlib import metadata, resources
from typing import Any

from attrs import evolve

from rayinfra import DeclarationError, Job, SecretRef, Submitter
from rayinfra.provider import DOLLAR_GUARD, Submission, local_folder, needs_guard
from rayinfra_kuberay.rendering.auth import in_ray_container
from rayinfra_kuberay.rendering.clusters import TOKEN, auth_of
from rayinfra_kuberay.rendering.pods import (
    AUTH_MODE,
    SUBMITTER_CONTAINER,
    env_list,
    literal,
    pod_template,
)
from rayinfra_kuberay.rendering.versions import FIRST_RAY_DEFAULTING_TO_TOKENS, UNKNOWN, ray_release
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.bundle_parts import PART_KEY, part_names
from rayinfra_kuberay.store.objects import AUTH_TOKEN, INSTRUCTIONS, dig, head_env, ray_container

_PARTS_FOLDER = "/rayinfra/parts"
# Linux refuses to start a process with a longer environment variable.
_LONGEST_ENV_VALUE = 128 * 1024 - 64
# KubeRay fails a job that has lost its submitter three times, however well it is running.
_STAY = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_OPTIONS = {
    "metadata": "metadata",
    "entrypointNumCpus": "entrypoint_num_cpus",
    "entrypointNumGpus": "entrypoint_num_gpus",
}


@cache
def _script() -> str:
    return literal(resources.files(__package__).joinpath("submitter_program.py").read_text("utf-8"))


def _template(
    role: Submitter, cluster: Mapping[str, Any] | None, pod: Object, **rest: Object
) -> Object:
    head = (cluster or {}).get("headGroupSpec")
    # Offline, an ExistingCluster's image is unknown. Any image with Python can submit.
    image = ray_container(head).get("image") or f"rayproject/ray:{metadata.version('ray')}"
    secrets = [item["name"] for item in dig(head, "template", "spec", "imagePullSecrets") or ()]
    additions = {**rest, "spec": {"restartPolicy": "Never", **pod}}
    return pod_template(role, SUBMITTER_CONTAINER, image, {}, secrets, additions)


def native_template(job: Job, cluster: Mapping[str, Any] | None) -> Object | None:
    """For KubeRay's own command. None leaves the whole pod to the operator."""
    if evolve(job.submitter, native=False) == Submitter():
        return None
    return _template(job.submitter, cluster, {})


def with_auth_env(template: Object | None, cluster: Mapping[str, Any] | None) -> Object | None:
    """A native submitter's template. Before 1.8 the operator tells Ray's command only of a token
    that it manages itself, and from Ray 2.61 that command assumes token mode unless it is told."""
    if cluster is None or dig(cluster, "authOptions", "mode") == TOKEN:
        return template
    assumes_none = UNKNOWN < ray_release(cluster) < FIRST_RAY_DEFAULTING_TO_TOKENS
    if assumes_none and auth_of(cluster) != TOKEN:
        return template
    plain = Submitter(requests={"cpu": "500m", "memory": "200Mi"}, cpu=1, memory="1Gi")  # KubeRay's
    group = {"template": template or _template(plain, cluster, {})}
    for entry in _auth_env(cluster):
        group = in_ray_container(group, entry)
    return group["template"]


def scripted_template(
    job: Job, submission: Submission, cluster: Mapping[str, Any] | None, submit: Object
) -> Object:
    """For rayinfra's command, which posts `submit` to Ray's Jobs API."""
    secrets = {name: ref for name, ref in job.env.items() if isinstance(ref, SecretRef)}
    sources = {name: f"RAYINFRA_SECRET_{index}" for index, name in enumerate(secrets)}
    parts = part_names(submission.bundle, submission.bundle_size) if submission.bundle else []
    instructions = json.dumps(
        {
            "submit": submit,
            "secrets": sources,
            "dollar_guard": DOLLAR_GUARD,
            "unguarded": [n for n in secrets if not needs_guard(n, None, submit["runtime_env"])],
            "parts": [f"{_PARTS_FOLDER}/{part}" for part in parts],
            "only_modules": local_folder(job) is None,
            "outputs": bool(job.outputs),
        }
    )
    if len(instructions) > _LONGEST_ENV_VALUE:
        raise DeclarationError(
            "its entrypoint, env and runtime_env are above 127 KiB together. Move the large "
            "values to files in working_dir."
        )
    env = env_list({INSTRUCTIONS: instructions, **{sources[n]: r for n, r in secrets.items()}})
    container: Object = {"command": ["python", "-c", _script()], "env": env + _auth_env(cluster)}
    pod: Object = {"containers": [container]}
    if parts:
        container["volumeMounts"] = [
            {"name": "rayinfra-parts", "mountPath": _PARTS_FOLDER, "readOnly": True}
        ]
        mounted = [{"secret": {"name": p, "items": [{"key": PART_KEY, "path": p}]}} for p in parts]
        pod["volumes"] = [{"name": "rayinfra-parts", "projected": {"sources": mounted}}]
    return _template(job.submitter, cluster, pod, metadata={"annotations": _STAY})


def submit_options(spec: Mapping[str, Any]) -> Object:
    """What a RayJob's other fields say about the submission, as fields of Ray's request."""
    options = {argument: spec[key] for key, argument in _OPTIONS.items() if spec.get(key)}
    if spec.get("entrypointResources"):
        try:
            options["entrypoint_resources"] = json.loads(spec["entrypointResources"])
        except (TypeError, ValueError):
            raise DeclarationError(
                "overrides: entrypointResources must be JSON in a string, like '{\"TPU\": 4}'."
            ) from None
    return options


def _auth_env(cluster: Mapping[str, Any] | None) -> list[Object]:
    """The operator adds the token that it manages; one that was set by hand is passed on here."""
    if cluster is None:
        return []
    by_hand = head_env(cluster, AUTH_TOKEN)
    return [{"name": AUTH_MODE, "value": auth_of(cluster)}, *([by_hand] if by_hand else [])]
