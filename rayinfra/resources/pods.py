"""The three kinds of pod: the head, a group's workers, and a job's submitter."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources import checks
from rayinfra.resources.checks import Declared, check, optional
from rayinfra.resources.outputs import Output
from rayinfra.resources.units import Duration, Quantity, amount
from rayinfra.resources.volumes import Volume, VolumePath, mounted, volume_list

GPU_RESOURCE = "nvidia.com/gpu"
# The `ray start` options behind Ray's built-in resources.
_BUILT_IN_RESOURCES = {"CPU": "num-cpus", "GPU": "num-gpus", "memory": "memory"}


@frozen
class SecretRef(Declared):
    """A value in any `env` that is read from a key of a Secret."""

    name: str
    key: str

    def __attrs_post_init__(self) -> None:
        check(self, "SecretRef", name=checks.subdomain, key=_secret_key)


def env_value(value: Any) -> str | SecretRef:
    if isinstance(value, Output):
        raise ValueError("an output can be in the env of a job or a service, but not of a pod.")
    if isinstance(value, SecretRef):
        return value
    if isinstance(value, Volume):
        return VolumePath.of(value)
    return str(value) if type(value) is int else checks.text(value)


def _start_param(value: Any) -> str:
    checks.instance(str, int, float)(value)
    return str(value).lower() if isinstance(value, bool) else checks.text(str(value))


def _resource_count(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"expected a number of at least 0, but got {value!r}.")
    return value


def _whole_quantity(value: Any) -> Any:
    if amount(checks.quantity(value)) % 1:
        raise ValueError(f"Kubernetes gives a pod whole GPUs only, but got {value!r}.")
    return value


def _memory(value: Any) -> Any:
    if 0 < amount(checks.quantity(value)) < 2**20:
        raise ValueError(f'{value!r} is less than a mebibyte. Write it like "512Mi" or "8Gi".')
    return value


_secret_key = checks.matching(r"(?a)[-.\w]+", "letters, digits, '-', '_' and '.'")
env_name = checks.matching(r"(?a)[-.A-Za-z_][-.\w]*", "letters, digits and '_'")
env_map = checks.mapping(env_name, env_value)
_amounts = checks.mapping(checks.qualified_name, optional(checks.quantity))
_POD_CHECKS: dict[str, checks.Check] = {
    "cpu": optional(checks.quantity),
    "memory": optional(_memory),
    "gpu": optional(_whole_quantity),
    "requests": _amounts,
    "limits": _amounts,
    "image": optional(checks.word),
    "env": env_map,
    "node_selector": checks.mapping(checks.qualified_name, checks.label_value),
    "tolerations": checks.sequence(checks.document),
    "service_account": optional(checks.subdomain),
    "container_name": optional(checks.subdomain),
    "pod_template": checks.document,
    "volumes": volume_list,
}
_NODE_CHECKS: dict[str, checks.Check] = {
    **_POD_CHECKS,
    "ray_start_params": checks.mapping(
        checks.matching("[a-z][-a-z0-9]*", 'an option of `ray start`, like "num-cpus"'),
        _start_param,
    ),
    "ray_resources": checks.mapping(
        checks.matching(r"[-\w.:/]+", "letters, digits and '-_.:/'"), _resource_count
    ),
    "overrides": checks.document,
}
_GROUP_CHECKS: dict[str, checks.Check] = {
    "name": checks.matching(
        "[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?",
        "at most 63 letters, digits and '-', with a letter or digit at each end",
    ),
    "replicas": optional(checks.count()),
    "min_replicas": optional(checks.count()),
    "max_replicas": optional(checks.count()),
    "idle_timeout": optional(checks.duration),
    "num_hosts": checks.count(1),
    **_NODE_CHECKS,
}


@frozen(kw_only=True)
class Role(Declared):
    """One role's pod. No role inherits another's size, GPUs, volumes or placement."""

    cpu: Quantity | None = 1
    memory: Quantity | None = "2Gi"
    gpu: Quantity | None = None
    requests: Mapping[str, Quantity | None] = field(factory=dict, hash=False)
    limits: Mapping[str, Quantity | None] = field(factory=dict, hash=False)
    image: str | None = None
    env: Mapping[str, str | SecretRef] = field(factory=dict, hash=False, repr=False)
    node_selector: Mapping[str, str] = field(factory=dict, hash=False)
    tolerations: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    service_account: str | None = None
    container_name: str | None = None
    pod_template: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    volumes: Sequence[Volume] = ()


def sizes(role: Role) -> tuple[dict[str, Quantity], dict[str, Quantity]]:
    """A role's requests and limits."""
    both = {"cpu": role.cpu, "memory": role.memory}
    if role.gpu is not None and amount(role.gpu):
        both[GPU_RESOURCE] = role.gpu
    return (
        {key: value for key, value in {**both, **role.requests}.items() if value is not None},
        {key: value for key, value in {**both, **role.limits}.items() if value is not None},
    )


def _check_sizes(role: Role, who: str) -> None:
    if not role.requests and not role.limits:
        return
    requests, limits = sizes(role)
    for key, requested in requests.items():
        if key in limits and amount(requested) > amount(limits[key]):
            raise DeclarationError(
                f"{who}: it requests {requested} of {key}, above its limit of {limits[key]}. "
                f'Raise the limit, or remove it with limits={{"{key}": None}}.'
            )


@frozen(kw_only=True)
class Node(Role):
    """A role that runs Ray."""

    ray_start_params: Mapping[str, str | int | bool] = field(factory=dict, hash=False, repr=False)
    ray_resources: Mapping[str, float] = field(factory=dict, hash=False)
    overrides: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)


def start_params(node: Node) -> dict[str, str]:
    """The options of `ray start`, with `ray_resources` among them. No value is quoted."""
    params = {key: str(value) for key, value in node.ray_start_params.items()}
    custom = {}
    for resource, number in node.ray_resources.items():
        if resource in _BUILT_IN_RESOURCES:
            params[_BUILT_IN_RESOURCES[resource]] = str(int(number))
        else:
            custom[resource] = int(number) if number % 1 == 0 else number
    if custom:
        params["resources"] = json.dumps(custom, sort_keys=True)
    return params


def _check_node(node: Node, who: str) -> None:
    _check_sizes(node, who)
    if "resources" in node.ray_start_params:
        raise DeclarationError(
            f'{who}: ray_start_params: give "resources" as ray_resources={{"name": 1}} instead.'
        )
    for resource, param in _BUILT_IN_RESOURCES.items():
        if resource in node.ray_resources and param in node.ray_start_params:
            raise DeclarationError(
                f"{who}: ray_resources sets {resource} and ray_start_params sets {param}. Keep one."
            )
        if node.ray_resources.get(resource, 0) % 1:
            raise DeclarationError(f"{who}: ray_resources: {resource} must be a whole number.")


@frozen(kw_only=True)
class Head(Node):
    """The head node."""

    memory: Quantity | None = "4Gi"

    def __attrs_post_init__(self) -> None:
        check(self, "Head", **_NODE_CHECKS)
        _check_node(self, "Head")


@frozen(kw_only=True)
class WorkerGroup(Node):
    """Equal workers. The group autoscales if `min_replicas` and `max_replicas` differ."""

    name: str = field(kw_only=False)
    replicas: int | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    idle_timeout: Duration | None = None
    num_hosts: int = 1

    def __attrs_post_init__(self) -> None:
        who = f"WorkerGroup({self.name!r})"
        check(self, who, **_GROUP_CHECKS)
        _check_node(self, who)
        replicas, least, most = bounds(self)
        if least > most:
            raise DeclarationError(f"{who}: min_replicas {least} is above max_replicas {most}.")
        if not least <= replicas <= most:
            raise DeclarationError(
                f"{who}: replicas {replicas} is outside its bounds of {least} to {most}."
            )


def bounds(group: WorkerGroup) -> tuple[int, int, int]:
    """A group's initial, least and greatest number of replicas."""
    replicas, least, most = group.replicas, group.min_replicas, group.max_replicas
    if least is None and most is None:
        size = 1 if replicas is None else replicas
        return size, size, size
    least = least or 0
    replicas = least if replicas is None else replicas
    return replicas, least, max(replicas, least) if most is None else most


@frozen(kw_only=True)
class Submitter(Role):
    """The pod that hands a job to Ray and follows its log.

    With `native`, KubeRay's own command submits the job, and rayinfra adds nothing to the pod.
    """

    cpu: Quantity | None = "200m"
    memory: Quantity | None = "512Mi"
    native: bool = False

    def __attrs_post_init__(self) -> None:
        check(self, "Submitter", native=checks.flag, **_POD_CHECKS)
        _check_sizes(self, "Submitter")
        mounted(self.volumes)
