"""The forms that mean the same. docs/importing.md lists them: keep the two alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rayinfra.provider import DeclarationError, amount
from rayinfra_kuberay.field_types import Keys
from rayinfra_kuberay.importing import deletion
from rayinfra_kuberay.importing.objects import about
from rayinfra_kuberay.parsing import parse
from rayinfra_kuberay.rendering.clusters import auth_of, groups_of
from rayinfra_kuberay.rendering.pods import AUTH_MODE
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import SUBMITTER_POD_MODE, UNBOUNDED, ray_container

# Not every empty value: `emptyDir: {}` says something.
_EMPTY_IS_ABSENT = {
    *("annotations", "autoscalerOptions", "clusterSelector", "env", "imagePullSecrets", "labels"),
    *("limits", "metadata", "nodeSelector", "rayStartParams", "requests", "resources"),
    *("scaleStrategy", "tolerations", "workerGroupSpecs"),
}
_CLUSTER_DEFAULTS = {"enableInTreeAutoscaling": False, "suspend": False}
_GROUP_DEFAULTS = {
    "replicas": 0,
    "minReplicas": 0,
    "maxReplicas": UNBOUNDED,
    "numOfHosts": 1,
    "priority": 0,
}
_JOB_DEFAULTS = {
    "backoffLimit": 0,
    "entrypoint": "",
    "shutdownAfterJobFinishes": False,
    "submissionMode": SUBMITTER_POD_MODE,
    "ttlSecondsAfterFinished": 0,
}
# By the key that leads to the mapping.
_DEFAULTS: dict[str, Object] = {
    "": {**_CLUSTER_DEFAULTS, **_JOB_DEFAULTS},
    "rayClusterSpec": _CLUSTER_DEFAULTS,
    "workerGroupSpecs": _GROUP_DEFAULTS,
}


def tidy(tree: Any, key: str = "") -> Any:
    """A copy of a spec, or of its part below `key`: no defaults, and quantities as text."""
    if isinstance(tree, list):
        return [tidy(item, key) for item in tree]
    if not isinstance(tree, dict):
        return tree
    defaults = {"protocol": "TCP"} if "containerPort" in tree else _DEFAULTS.get(key, {})
    below = ((name, tidy(value, name or "unnamed")) for name, value in tree.items())
    kept = {
        name: value
        for name, value in below
        if not (name in _EMPTY_IS_ABSENT and value in ({}, []))
        and not (name in defaults and value == defaults[name])
    }
    return _spelt_alike(kept) if key == "resources" else kept


def _spelt_alike(resources: Object) -> Object:
    spellings: dict[tuple[str, Any], str] = {}
    try:
        return resources | {
            side: {
                name: spellings.setdefault((name, amount(quantity)), str(quantity))
                for name, quantity in resources[side].items()
            }
            for side in ("requests", "limits")
            if isinstance(resources.get(side), dict)
        }
    except ValueError:
        return resources


def order_matters(env: list[Object]) -> bool:
    """A value can refer to an earlier one."""
    return any("$(" in entry.get("value", "") for entry in env)


def without_auth_mode(cluster: Object, mode: str) -> Object:
    """Without the variables that only repeat the cluster's mode."""
    cluster, entry = tidy(cluster), {"name": AUTH_MODE, "value": mode}
    for holder in (*map(ray_container, groups_of(cluster)), cluster.get("autoscalerOptions", {})):
        if [item for item in holder.get("env", ()) if item["name"] == AUTH_MODE] == [entry]:
            holder["env"].remove(entry)
    tidied: Object = tidy(cluster)
    return tidied


def runtime_env(spec: Object) -> Object:
    with about("spec.runtimeEnvYAML"):
        documents, _ = parse(spec.get("runtimeEnvYAML", ""))
        first = documents[0] if documents else None
        if first is not None and not isinstance(first, dict):
            raise DeclarationError("it must hold a mapping, with keys such as pip and env_vars.")
    return first or {}


def cluster_meaning(spec: Object) -> Object:
    meaning = without_auth_mode(spec, auth_of(spec))
    for group in groups_of(meaning):
        _sort_env(group)
    return {**meaning, "auth": auth_of(spec)}


def job_meaning(spec: Object) -> Object:
    meaning: Object = {**tidy(spec), "runtimeEnvYAML": runtime_env(spec)}
    if "rayClusterSpec" in meaning:
        meaning["rayClusterSpec"] = cluster_meaning(meaning["rayClusterSpec"])
    _sort_env({"template": meaning.get("submitterPodTemplate")})
    if (stages := deletion.stages(meaning)) is not None:
        meaning = {**deletion.without_fields(meaning), "deletion": stages}
    return meaning


def _sort_env(group: Object) -> None:
    env = ray_container(group).get("env", [])
    if not order_matters(env):
        env.sort(key=lambda entry: entry["name"])


def differences(one: Any, other: Any, path: Keys = ()) -> Iterator[Keys]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in {**one, **other}:
            if key in one and key in other:
                yield from differences(one[key], other[key], (*path, key))
            else:
                yield (*path, key)
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from differences(*pair, (*path, index))
    elif one != other or isinstance(one, bool) != isinstance(other, bool):
        yield path
