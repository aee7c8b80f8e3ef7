"""Merging users' dicts into rendered ones, by Kubernetes' merge keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_MERGE_KEYS = {
    "containers": "name",
    "env": "name",
    "ephemeralContainers": "name",
    "hostAliases": "ip",
    "imagePullSecrets": "name",
    "initContainers": "name",
    "ports": "containerPort",
    "resourceClaims": "name",
    "schedulingGates": "name",
    "topologySpreadConstraints": "topologyKey",
    "volumeDevices": "devicePath",
    "volumeMounts": "mountPath",
    "volumes": "name",
    "workerGroupSpecs": "groupName",
}
# The keys of these items exclude each other, so a later item replaces an earlier one whole.
_REPLACED_WHOLE = ("env", "volumes")


def merged(base: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `base` with `patch` on top. None removes a key."""
    result = dict(base)
    for key, value in patch.items():
        below = result.get(key)
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(below if isinstance(below, Mapping) else {}, value)
        elif isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
            keyed = key in _MERGE_KEYS and isinstance(below, list)
            result[key] = _merged_items(key, result[key] if keyed else [], value)
        else:
            result[key] = value
    return result


def _merged_items(list_name: str, base: list[Any], patch: list[Any]) -> list[Any]:
    key = _MERGE_KEYS.get(list_name)
    positions = {item.get(key): index for index, item in enumerate(base)}
    if list_name == "containers" and base:
        positions[None] = 0  # a container with no name is the role's own
    items = list(base)
    for item in patch:
        index = positions.get(item.get(key))
        if index is None:
            items.append(merged({}, item))
        else:
            items[index] = merged({} if list_name in _REPLACED_WHOLE else items[index], item)
    return items


def without_empty(**entries: Any) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value or value == 0}
