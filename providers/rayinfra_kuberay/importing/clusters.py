"""A RayCluster's spec, as a `ClusterSpec`."""

from __future__ import annotations

import json
import re
import shlex

from rayinfra import ClusterSpec, Head, WorkerGroup
from rayinfra.provider import autoscales, format_duration, ray_version, start_params
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.importing import pods
from rayinfra_kuberay.importing.equivalence import order_matters, tidy, without_auth_mode
from rayinfra_kuberay.importing.overrides import accepting, is_valid, remainder
from rayinfra_kuberay.importing.python_source import Call, made
from rayinfra_kuberay.rendering.clusters import DISABLED, TOKEN, auth_of, cluster_spec, groups_of
from rayinfra_kuberay.rendering.pods import (
    AUTH_MODE,
    HEAD_CONTAINER,
    WORKER_CONTAINER,
    literal,
    with_env,
)
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import UNBOUNDED, dig, env_entry, ray_container

_GROUPS = ("headGroupSpec", "workerGroupSpecs")


def check(spec: Object, path: str) -> None:
    pods.check(spec["headGroupSpec"]["template"], f"{path}.headGroupSpec.template")
    for index, group in enumerate(spec.get("workerGroupSpecs", ())):
        pods.check(group["template"], f"{path}.workerGroupSpecs[{index}].template")


def spec_call(original: Object, features: Features, notes: list[str]) -> Call:
    spec, auth = _auth(original, notes)
    groups = groups_of(spec)
    image, env = ray_container(groups[0]).get("image"), _common_env(groups)
    call = accepting(Call(ClusterSpec), image=image)
    if spec.get("rayVersion") != ray_version(call.value):
        call = accepting(call, ray_version=spec.get("rayVersion"))
    common = accepting(Call(ClusterSpec), env=env, image_pull_secrets=_pull_secrets(groups))

    autoscaling = bool(spec.get("enableInTreeAutoscaling"))
    names = _group_names(groups[1:])
    bare = [
        Call(Head),
        *(_sized(g, n, autoscaling) for g, n in zip(groups[1:], names, strict=True)),
    ]
    roles = [
        _with_start_params(
            pods.with_pod(role, group["template"], container, call.value.image, env), group
        )
        for role, group in zip(bare, groups, strict=True)
        for container in [HEAD_CONTAINER if role.function is Head else WORKER_CONTAINER]
    ]

    def whole(roles: list[Call]) -> Call:
        workers = {"workers": roles[1:]} if roles[1:] else {}
        typed = call.plus(head=roles[0], **workers, **common.keywords)
        if not is_valid(typed) or autoscales(typed.value) != autoscaling:
            typed = typed.plus(autoscaling=autoscaling)
        return typed.plus(auth=auth) if auth else typed

    def rendered(roles: list[Call]) -> Object:
        # Given a live spec, the renderer does not choose a token by itself.
        body, _ = cluster_spec(whole(roles).value, features, live={})
        return without_auth_mode(body, auth or DISABLED)

    pairs = zip(roles, groups_of(rendered(roles)), groups, strict=True)
    roles = [_with_rest(role, got, wanted) for role, got, wanted in pairs]
    got, wanted = (
        {k: v for k, v in s.items() if k not in _GROUPS} for s in (rendered(roles), spec)
    )
    return accepting(whole(roles), overrides=remainder(got, wanted))


def _auth(spec: Object, notes: list[str]) -> tuple[Object, str | None]:
    """The spec without what `auth=` says, and that argument. None leaves it to the env."""
    mode, head = auth_of(spec), ray_container(spec["headGroupSpec"])
    by_hand = env_entry(head, AUTH_MODE)
    if dig(spec, "authOptions", "mode") == TOKEN:
        return without_auth_mode(spec, TOKEN), TOKEN
    if by_hand and by_hand.get("value") != DISABLED:
        return tidy(spec), None
    if mode == TOKEN:  # Ray's default, with a token of the user's
        spec = tidy(spec)
        for group in groups_of(spec):
            containers = group["template"]["spec"]["containers"]
            containers[0] = with_env(containers[0], AUTH_MODE, TOKEN)
        return spec, None
    if not by_hand and head.get("envFrom"):
        notes.append(
            f'auth="disabled" wins over envFrom. If that sets {AUTH_MODE}, remove auth and give '
            "the variable in env."
        )
    return without_auth_mode(spec, DISABLED), DISABLED


def _common_env(groups: list[Object]) -> Object:
    """What every node has. It comes first in each, so it has to be first where order matters."""
    containers = [ray_container(group) for group in groups]
    first, *others = envs = [pods.typed_env(container) for container in containers]
    values = [made(env) for env in envs]
    names = [key for key in first if all(env.get(key) == values[0][key] for env in values)]
    ordered = [e for e, c in zip(envs, containers, strict=True) if order_matters(c.get("env", []))]
    while any(list(env)[: len(names)] != names for env in ordered):
        names.pop()
    return {name: first[name] for name in names} if others else {}


def _pull_secrets(groups: list[Object]) -> list[str]:
    first, *others = (dig(group, "template", "spec", "imagePullSecrets") or [] for group in groups)
    plain = all(item.keys() == {"name"} for item in first)
    return [item["name"] for item in first] if plain and all(o == first for o in others) else []


def _group_names(groups: list[Object]) -> list[str]:
    """Names that `WorkerGroup` takes. One that differs is put right by the group's overrides."""
    names: dict[str, str] = {}
    for group in groups:
        name = re.sub(r"[^A-Za-z0-9-]", "-", group["groupName"])[:63].strip("-") or "workers"
        while name.lower() in names:
            name = f"{name[-50:].lstrip('-')}-{len(names)}"
        names[name.lower()] = name
    return list(names.values())


def _sized(group: Object, name: str, autoscaling: bool) -> Call:
    least, most = group.get("minReplicas", 0), min(group.get("maxReplicas", UNBOUNDED), UNBOUNDED)
    replicas = min(max(group.get("replicas", 0), least), most)
    sizes = {"replicas": replicas} if replicas != least or least == most else {}
    if least != most:
        sizes |= {"min_replicas": least, "max_replicas": most}
    idle = group.get("idleTimeoutSeconds") if autoscaling else None
    return accepting(
        Call(WorkerGroup, (name,), sizes),
        idle_timeout=None if idle is None else format_duration(idle),
        num_hosts=group.get("numOfHosts"),
    )


def _with_start_params(role: Call, group: Object) -> Call:
    """Those that the renderer's quoting gives back to the letter, since a shell reads them."""
    params, resources = {}, None
    for name, text in group.get("rayStartParams", {}).items():
        try:
            (value,) = shlex.split(text) if text else [""]
            if value and literal(shlex.quote(value)) != text:
                continue
            if name == "resources":
                counts = json.loads(value)
                if start_params(Head(ray_resources=counts)) == {name: value}:
                    resources = counts
            elif (value or not text) and Head(ray_start_params={name: value}):
                params[name] = value
        except (ValueError, RecursionError):
            continue
    return accepting(role, ray_start_params=params, ray_resources=resources)


def _with_rest(role: Call, rendered: Object, wanted: Object) -> Call:
    rest = remainder(rendered, wanted)
    return accepting(role, pod_template=rest.pop("template", None), overrides=rest)
