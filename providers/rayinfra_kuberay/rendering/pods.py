"""A role's pod template."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rayinfra.provider import Role, SecretRef, Volume, mounted, sizes
from rayinfra_kuberay.rendering.merging import merged, without_empty
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import env_entry

HEAD_CONTAINER, WORKER_CONTAINER = "ray-head", "ray-worker"
SUBMITTER_CONTAINER = "ray-job-submitter"
AUTH_MODE = "RAY_AUTH_MODE"
_EXPANDED_DOLLAR = re.compile(r"\$(?=[$(])")


def literal(text: str) -> str:
    """Write an env value so that the kubelet does not expand $(NAME) or $$ in it."""
    return _EXPANDED_DOLLAR.sub("$$", text) if "$" in text else text


def env_list(env: Mapping[str, str | SecretRef]) -> list[Object]:
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": value.name, "key": value.key}}}
        if isinstance(value, SecretRef)
        else {"name": name, "value": literal(str(value))}
        for name, value in env.items()
    ]


def pod_template(
    role: Role,
    container_name: str,
    image: str | None,
    env: Mapping[str, str | SecretRef],
    pull_secrets: Sequence[str],
    additions: Mapping[str, Any] | None = None,
    volumes: Sequence[Volume] = (),
) -> Object:
    """`image`, `env`, `pull_secrets` and `volumes` are the cluster's. `additions` go under the
    user's template."""
    requests, limits = (
        {name: str(quantity) for name, quantity in amounts.items()} for amounts in sizes(role)
    )
    claims = {f"volume-{each.name}": each for each in mounted(volumes, role.volumes)}
    container = without_empty(
        name=role.container_name or container_name,
        image=role.image or image,
        env=env_list({**env, **role.env}),
        resources=without_empty(requests=requests, limits=limits),
        volumeMounts=[{"name": name, "mountPath": each.path} for name, each in claims.items()],
    )
    template = {
        "spec": without_empty(
            containers=[container],
            imagePullSecrets=[{"name": name} for name in pull_secrets],
            nodeSelector=dict(role.node_selector),
            tolerations=[merged({}, toleration) for toleration in role.tolerations],
            serviceAccountName=role.service_account,
            volumes=[
                {"name": name, "persistentVolumeClaim": {"claimName": each.name}}
                for name, each in claims.items()
            ],
        )
    }
    for patch in (additions, role.pod_template):
        template = merged(template, patch) if patch else template
    return template


def with_env(container: Mapping[str, Any], name: str, value: str) -> Object:
    return with_entry(container, {"name": name, "value": value})


def with_entry(container: Mapping[str, Any], entry: Object) -> Object:
    """The container with this variable, unless it sets it already."""
    if env_entry(container, entry["name"]):
        return dict(container)
    return {**container, "env": [*(container.get("env") or ()), entry]}
