"""A pod template, as the arguments of a role."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from rayinfra.provider import GPU_RESOURCE, DeclarationError, Head, SecretRef, amount
from rayinfra_kuberay.importing.equivalence import order_matters
from rayinfra_kuberay.importing.overrides import accepting, is_valid
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.rendering.pods import literal
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import dig

_SIZES = {"cpu": "cpu", "memory": "memory", "gpu": GPU_RESOURCE}
_UNIQUE = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    "volumeMounts": "mountPath",
}


def check(template: Object, path: str) -> None:
    """Refuse a template from which Kubernetes would make no pod."""
    containers = dig(template, "spec", "containers")
    if not containers:
        raise DeclarationError(f"{path}.spec.containers is empty. Give it a container.")
    _check_unique(template["spec"], f"{path}.spec")
    for index, container in enumerate(containers):
        _check_unique(container, f"{path}.spec.containers[{index}]")
        requests, limits = (dig(container, "resources", s) or {} for s in ("requests", "limits"))
        for name in requests:
            if name in limits and amount(requests[name]) > amount(limits[name]):
                raise DeclarationError(
                    f"{path}.spec.containers[{index}].resources.requests.{name} is above its "
                    "limit, so Kubernetes would refuse the pod. Raise the limit."
                )


def _check_unique(holder: Object, path: str) -> None:
    for field, key in _UNIQUE.items():
        items = holder.get(field)
        keys = Counter(str(dig(item, key)) for item in items) if isinstance(items, list) else {}
        for name in (name for name, count in keys.items() if count > 1):
            raise DeclarationError(f"{path}.{field} has the {key} {name} twice. Keep one.")


def typed_env(container: Mapping[str, Any]) -> Object:
    """The variables that `env=` can hold. It escapes $(NAME), and comes before all others."""
    entries = container.get("env", [])
    pairs = [(entry["name"], _env_value(entry)) for entry in entries]
    if order_matters(entries):
        return dict(takewhile(lambda pair: pair[1] is not None, pairs))
    return {name: value for name, value in pairs if value is not None}


def _env_value(entry: Object) -> str | Call | None:
    secret = dig(entry, "valueFrom", "secretKeyRef") or {}
    value: str | Call
    if entry.keys() == {"name", "value"} and literal(entry["value"]) == entry["value"]:
        value = entry["value"]
    elif len(entry) == 2 and secret.keys() == {"name", "key"} and len(entry["valueFrom"]) == 1:
        value = Call(SecretRef, (secret["name"], secret["key"]))
    else:
        return None
    return value if is_valid(Call(Head, (), {"env": {entry["name"]: value}})) else None


def with_pod(role: Call, template: Object, name: str, image: str | None, env: Object) -> Call:
    """Adds the typed arguments. `name`, `image` and `env` are what the role has anyway."""
    pod = template["spec"]
    container = pod["containers"][0]
    return accepting(
        _with_sizes(role, container.get("resources", {})),
        image=container.get("image") if container.get("image") != image else None,
        env={key: value for key, value in typed_env(container).items() if key not in env},
        node_selector=pod.get("nodeSelector"),
        tolerations=pod.get("tolerations"),
        service_account=pod.get("serviceAccountName"),
        container_name=container["name"] if container["name"] != name else None,
    )


def _with_sizes(role: Call, resources: Object) -> Call:
    requests, limits = (
        {name: _plain(quantity) for name, quantity in resources.get(side, {}).items()}
        for side in ("requests", "limits")
    )
    sizes: Object = {}
    for argument, name in _SIZES.items():
        size = requests.get(name)
        if size and size == limits.get(name) and is_valid(role.plus(**{argument: size})):
            sizes[argument] = size
            del requests[name], limits[name]
        elif argument != "gpu" and not (name in requests and name in limits):
            sizes[argument] = None
    sizes |= {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    sized = role.plus(**sizes)
    return sized if is_valid(sized) else role.plus(cpu=None, memory=None)


def _plain(quantity: str) -> str | int:
    return int(quantity) if quantity.isdecimal() and quantity == str(int(quantity)) else quantity
