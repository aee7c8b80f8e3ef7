"""One mode of authentication and one token, for all of a cluster's containers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra.provider import DeclarationError
from rayinfra_kuberay.rendering.pods import AUTH_MODE, with_entry
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import AUTH_TOKEN, dig, env_entry, head_env, ray_container


def set_by_hand(spec: Mapping[str, Any]) -> list[str]:
    """The variables that the user has given to any node. `spec` has none of rayinfra's yet."""
    groups = [spec.get("headGroupSpec"), *(spec.get("workerGroupSpecs") or ())]
    return [
        name
        for name in (AUTH_MODE, AUTH_TOKEN)
        if any(env_entry(ray_container(group), name) for group in groups)
    ]


def _others(spec: Mapping[str, Any], name: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each container that has to agree with the head, by what to call it."""
    for group in spec.get("workerGroupSpecs") or ():
        yield f"group {group.get('groupName')}", ray_container(group)
    operator_tells = name == AUTH_MODE and dig(spec, "authOptions", "mode") == "token"
    if spec.get("enableInTreeAutoscaling") and not operator_tells:
        yield "the autoscaler", spec.get("autoscalerOptions") or {}


def _disagreement(spec: Mapping[str, Any], names: list[str], lacking: bool) -> str:
    for name in names:
        heads = head_env(spec, name)
        if heads is None and dig(spec, "authOptions", "secretName"):
            continue  # the operator gives the head this Secret, which others may name themselves
        for who, container in _others(spec, name):
            own = env_entry(container, name)
            if own != heads and (own or lacking):
                return f"{who} has another {name} than the head"
    return ""


def shared(
    spec: Object, names: list[str], live: Mapping[str, Any] | None
) -> tuple[Object, tuple[str, ...]]:
    """The spec with the head's variables of these names in every container, and warnings."""
    ran_so = live is not None and (not live or _disagreement(live, names, lacking=True))
    if ran_so:  # mending it unasked would replace the cluster
        problem = _disagreement(spec, names, lacking=True)
        advice = "Set it in the ClusterSpec's env, and in overrides' autoscalerOptions.env."
        return spec, (f"warning: {problem}, so it may not connect. {advice}",) * bool(problem)
    if problem := _disagreement(spec, names, lacking=False):
        raise DeclarationError(f"{problem}. Set it once, in the ClusterSpec's env or the head's.")
    for name in names:
        if entry := head_env(spec, name):
            spec = _given(spec, entry)
    return spec, ()


def _given(spec: Object, entry: Object) -> Object:
    spec = dict(spec)
    if any(who == "the autoscaler" for who, _ in _others(spec, entry["name"])):
        spec["autoscalerOptions"] = with_entry(spec.get("autoscalerOptions") or {}, entry)
    if groups := spec.get("workerGroupSpecs"):
        spec["workerGroupSpecs"] = [in_ray_container(group, entry) for group in groups]
    return spec


def in_ray_container(group: Object, entry: Object) -> Object:
    pod = dig(group, "template", "spec")
    if not pod or not pod.get("containers"):
        return group
    ray, *others = pod["containers"]
    pod = {**pod, "containers": [with_entry(ray, entry), *others]}
    return {**group, "template": {**group["template"], "spec": pod}}
