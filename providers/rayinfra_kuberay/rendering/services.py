"""A RayService, and its parts."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from rayinfra.provider import (
    CODE_URI,
    IN_PLACE,
    SERVICE,
    Body,
    DeclarationError,
    Effect,
    Field,
    Live,
    Path,
    Release,
    Rendered,
    Service,
    ServiceParts,
    to_yaml,
)
from rayinfra_kuberay import field_types, fields, kueue, validation, wiring
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.clusters import cluster_spec, groups_of, object_body
from rayinfra_kuberay.rendering.merging import merged, without_empty
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.bundle_parts import PART_KEY, part_names
from rayinfra_kuberay.store.objects import (
    INCREMENTAL,
    MARK_PREFIX,
    SERVE_PORT,
    dig,
    ray_container,
    shape_of,
)

CLUSTER_KEY, CONFIG_KEY = "rayClusterConfig", "serveConfigV2"
NEW_CLUSTER, NO_NEW_CLUSTER = "NewCluster", "None"
_RELEASE = f"{MARK_PREFIX}release"
_JOINER, _PARTS_VOLUME, _CODE_VOLUME = "rayinfra-code", "rayinfra-parts", "rayinfra-code"
_CODE_FILE = CODE_URI.removeprefix("file://")
_PARTS_FOLDER, _CODE_FOLDER = "/rayinfra/parts", _CODE_FILE.rpartition("/")[0]


@frozen
class RayServices:
    features: Features

    def render(self, service: Service, config: Body, live: Live | None) -> Rendered:
        present = dig(live.body, "spec", CLUSTER_KEY) if live else None
        cluster, notes = cluster_spec(service.cluster, self.features, present)
        spec: Object = {CONFIG_KEY: to_yaml([config]), CLUSTER_KEY: cluster}
        if service.rollout == IN_PLACE:
            spec["upgradeStrategy"] = {"type": NO_NEW_CLUSTER}
        field_types.check_overrides(service.overrides, field_types.SERVICE)
        spec = merged(spec, service.overrides)
        strategy = dig(spec, "upgradeStrategy", "type")
        if (strategy == NO_NEW_CLUSTER) != (service.rollout == IN_PLACE):
            raise DeclarationError(
                f"overrides: upgradeStrategy.type {strategy} contradicts "
                f'rollout="{service.rollout}". Keep one.'
            )
        if strategy == INCREMENTAL:
            notes += (
                f"a new cluster takes over by KubeRay's incremental upgrade ({INCREMENTAL}). That "
                "needs a Gateway API controller and, before KubeRay 1.7, a feature gate",
            )
        if dig(spec, "serveService", "metadata") and live:
            notes += ("KubeRay reads serveService.metadata only when it creates that Service",)
        body = object_body("RayService", service.name, service, spec)
        return Rendered(SERVICE, service.name, body, shape_of(spec[CLUSTER_KEY]), notes)

    def check(self, rendered: Rendered, offline: bool = False) -> None:
        cluster = self.split(rendered.body).cluster
        validation.refuse_first(
            self.features.problems(rendered.body),
            validation.problems(cluster, self.features),
            wiring.problems(rendered.body),
            _problems(rendered.body["spec"], self.features),
        )

    def split(self, body: Body) -> ServiceParts:
        cluster, options = self.split_keys(body)
        spec = copy.deepcopy(cluster["spec"])
        release = _release(spec)
        _remove_release(spec)
        cluster = {**cluster, "apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": spec}
        # Always named, because an operator can be set to start no new cluster by default.
        strategy = {"type": NEW_CLUSTER, **(options.get("upgradeStrategy") or {})}
        options = {**options, "upgradeStrategy": strategy}
        return ServiceParts(cluster, options, serve_config(body), release)

    def split_keys(self, keys: Body) -> tuple[Body, Body]:
        options = dict(keys.get("spec") or {})
        options.pop(CONFIG_KEY, None)
        spec = options.pop(CLUSTER_KEY, None) or {}
        return {"metadata": keys.get("metadata") or {}, "spec": spec}, options

    def join(self, body: Body, parts: ServiceParts) -> Body:
        # The operator sends the config again whenever its text changes.
        same = serve_config(body) == parts.config
        text = dig(body, "spec", CONFIG_KEY) if same else to_yaml([parts.config])
        cluster = copy.deepcopy(parts.cluster["spec"])
        _add_release(cluster, parts.release)
        spec = {**parts.options, CONFIG_KEY: text, CLUSTER_KEY: cluster}
        marks = {key: parts.cluster["metadata"].get(key) or {} for key in ("labels", "annotations")}
        return {**body, "metadata": {**body["metadata"], **marks}, "spec": spec}

    def option(self, path: Path, live: Body) -> Field:
        if path == ("upgradeStrategy", "type"):
            return Field(path, Effect.IN_PLACE, default=NEW_CLUSTER)
        known = fields.field(SERVICE, ("spec", *path), live)
        name = ("overrides", *known.name[1:])
        if path == ("suspend",):
            queued = kueue.is_queued(live)
            return Field(name, Effect.IGNORED if queued else Effect.CAPACITY, default=False)
        # The operator writes that Service only when it moves the traffic.
        at_switch = path[:2] == ("serveService", "spec")
        return Field(name, Effect.RESTART if at_switch else Effect.IN_PLACE, known.default)

    def release_of(self, cluster: Live) -> Release:
        return _release(cluster.body["spec"])


def serve_config(body: Body) -> Body:
    """Empty if Serve could not read it either."""
    from rayinfra_kuberay.parsing import parse  # only a stack with a service needs it

    try:
        documents, _ = parse(dig(body, "spec", CONFIG_KEY) or "")
    except DeclarationError:
        return {}
    return documents[0] if documents and isinstance(documents[0], dict) else {}


def _problems(spec: Body, features: Features) -> Iterator[str]:
    cluster, strategy = spec[CLUSTER_KEY], spec.get("upgradeStrategy") or {}
    for keys in (
        ("headGroupSpec", "headService", "metadata", "name"),
        ("authOptions", "enableK8sTokenAuth"),
        ("idleTerminationOptions",),
    ):
        if dig(cluster, *keys):
            yield f"a service's cluster cannot have {'.'.join(keys)}. Remove it."
    if spec.get("rayClusterDeletionDelaySeconds", 0) < 0:
        yield "rayClusterDeletionDelaySeconds cannot be negative."
    known = [NEW_CLUSTER, NO_NEW_CLUSTER] + [INCREMENTAL] * features.at_least(1, 5)
    if strategy.get("type", NEW_CLUSTER) not in known:
        yield f"upgradeStrategy.type must be one of {', '.join(known)} on {features.label}."
    if strategy.get("type") == INCREMENTAL:
        steps = strategy.get("clusterUpgradeOptions") or {}
        if not cluster.get("enableInTreeAutoscaling"):
            yield f"{INCREMENTAL} needs autoscaling. Turn that on."
        if not 0 <= steps.get("stepSizePercent", -1) <= steps.get("maxSurgePercent", 100) <= 100:
            yield "clusterUpgradeOptions needs a stepSizePercent of at most maxSurgePercent."
        if steps.get("intervalSeconds", 0) <= 0:
            yield "clusterUpgradeOptions needs an intervalSeconds above zero."
    declared = ray_container(cluster.get("headGroupSpec")).get("ports") or ()
    serving = [p.get("containerPort") for p in declared if p.get("name", "").startswith("serve")]
    port = dig(serve_config({"spec": spec}), "http_options", "port") or SERVE_PORT
    if port not in (serving if declared else [SERVE_PORT]) and not spec.get("serveService"):
        yield (
            f"Serve listens on port {port}, and KubeRay would send it no traffic. Give the head's "
            f'container the port {{"name": "serve", "containerPort": {port}}}, in its pod_template.'
        )


def _release(cluster: Body) -> Release:
    text = dig(cluster, "headGroupSpec", "template", "metadata", "annotations", _RELEASE)
    revision, bundle, size, *_ = f"{text or ''}//".split("/")
    return Release(revision, bundle, int(size or 0))


def _add_release(cluster: Object, release: Release) -> None:
    """In the head's template, where a change makes the operator start a new cluster."""
    if release == Release():
        return
    template = cluster["headGroupSpec"]["template"]
    text = f"{release.revision}/{release.bundle}/{release.bundle_size}"
    template["metadata"] = merged(template.get("metadata") or {}, {"annotations": {_RELEASE: text}})
    for group in groups_of(cluster) if release.bundle else ():
        _add_code(group["template"]["spec"], part_names(release.bundle, release.bundle_size))


def _add_code(pod: Object, parts: list[str]) -> None:
    """Each pod joins the Secrets into a zip as it starts, so no node depends on another."""
    ray = pod["containers"][0]
    code = {"name": _CODE_VOLUME, "mountPath": _CODE_FOLDER}
    # What Ray's container has, so that the pod's size and class stay, and the same policies pass.
    sizes = {
        side: {name: amounts[name] for name in ("cpu", "memory") if name in amounts}
        for side in ("requests", "limits")
        if (amounts := dig(ray, "resources", side))
    }
    joiner = {
        "name": _JOINER,
        **{key: ray[key] for key in ("image", "imagePullPolicy", "securityContext") if key in ray},
        **without_empty(resources=sizes),
        "command": ["sh", "-c", f"cat {_PARTS_FOLDER}/* > {_CODE_FILE}"],
        "volumeMounts": [{"name": _PARTS_VOLUME, "mountPath": _PARTS_FOLDER}, code],
    }
    sources = [
        {"secret": {"name": part, "items": [{"key": PART_KEY, "path": f"{index:03}"}]}}
        for index, part in enumerate(parts)
    ]
    _append(pod, "initContainers", joiner)
    _append(pod, "volumes", {"name": _PARTS_VOLUME, "projected": {"sources": sources}})
    _append(pod, "volumes", {"name": _CODE_VOLUME, "emptyDir": {}})
    _append(ray, "volumeMounts", {**code, "readOnly": True})


def _append(holder: Object, key: str, item: Object) -> None:
    holder[key] = [*(holder.get(key) or ()), item]


def _remove_release(cluster: Object) -> None:
    if _release(cluster) == Release():
        return
    del cluster["headGroupSpec"]["template"]["metadata"]["annotations"][_RELEASE]
    for group in groups_of(cluster):
        pod = dig(group, "template", "spec") or {}
        ray: Any = ray_container(group)
        for holder, key in ((pod, "initContainers"), (pod, "volumes"), (ray, "volumeMounts")):
            ours = (_JOINER, _PARTS_VOLUME, _CODE_VOLUME)
            if kept := [item for item in holder.pop(key, None) or () if item["name"] not in ours]:
                holder[key] = kept
