"""The reaper as it is found in a namespace, and what is wrong with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

from attrs import frozen

from rayinfra import __version__
from rayinfra.provider import Forbidden, format_time, parse_time
from rayinfra_kuberay.reaper import manifests
from rayinfra_kuberay.reaper.heartbeat import HEARTBEAT, Heartbeat
from rayinfra_kuberay.store.api import METADATA_ONLY, Object
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dig

# On its pod template, so that each install starts a new pod. Version 0.1 wrote none.
INSTALLED_AT = "rayinfra.io/installed-at"
_SILENT_SECONDS = 90


def annotation(body: Mapping[str, Any] | None, key: str) -> str:
    return str(dig(body, "metadata", "annotations", key) or "")


def is_newer(body: Object | None) -> bool:
    """Whether a later release of rayinfra wrote this part."""
    version = annotation(body, manifests.VERSION_ANNOTATION)
    if version == __version__:
        return False
    from packaging.version import InvalidVersion, Version

    try:
        return Version(version) > Version(__version__)
    except InvalidVersion:
        return False


def falls_short(live: Object, wanted: Object) -> bool:
    """Whether a Role or a RoleBinding grants less than it should."""
    return not _grants(wanted) <= _grants(live)


def _grants(body: Object) -> set[tuple[str, ...]]:
    rules = [rule for rule in body.get("rules") or () if not rule.get("resourceNames")]
    return {
        grant
        for rule in rules
        for grant in product(*(rule.get(key) or () for key in ("apiGroups", "resources", "verbs")))
    } | {
        (body["roleRef"]["kind"], body["roleRef"]["name"], subject["kind"], subject["name"])
        for subject in body.get("subjects") or ()
    }


def is_rolled_out(deployment: Object) -> bool:
    status = deployment.get("status") or {}
    current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")]
    return bool(current and min(counts) == max(counts) > 0)


def refusals(deployment: Object) -> list[str]:
    """Why the server does not create its pod."""
    conditions = dig(deployment, "status", "conditions") or ()
    return [each["message"] for each in conditions if each["type"] == "ReplicaFailure"]


def is_refused_its_user(deployment: Object) -> bool:
    user = dig(deployment, "spec", "template", "spec", "securityContext", "runAsUser")
    return user == manifests.USER and any("runAsUser" in why for why in refusals(deployment))


@frozen
class Installation:
    deployment: Object | None
    # Its ConfigMaps by name, without their data.
    config_maps: Mapping[str, Object]
    # Each part that the caller may read: as it should be, and as it is.
    access: Sequence[tuple[Object, Object | None]]
    now: float

    @classmethod
    def read(cls, store: KubernetesStore) -> Installation:
        def find(part: Object) -> Object | None:
            return store.api.find(manifests.path(part, store.namespace))

        def compare(part: Object) -> tuple[Object, Object | None] | None:
            try:
                return part, find(part)
            except Forbidden:
                return None  # the heartbeat shows it, if later

        with ThreadPoolExecutor(8) as pool:
            deployment = pool.submit(find, manifests.deployment({}))
            access = pool.map(
                compare, [*manifests.access(store.namespace), manifests.tokens_role()]
            )
            config_maps, _ = store.api.list(
                f"{store.core}/configmaps", METADATA_ONLY, labelSelector=manifests.SELECTOR
            )
        by_name = {each["metadata"]["name"]: each for each in config_maps}
        return cls(deployment.result(), by_name, list(filter(None, access)), store.now())

    @property
    def version(self) -> str:
        return annotation(self.deployment, manifests.VERSION_ANNOTATION) or "unknown"

    @property
    def template(self) -> Object:
        return dig(self.deployment, "spec", "template") or {}

    @property
    def code_name(self) -> str:
        volumes = {each["name"]: each for each in dig(self.template, "spec", "volumes") or ()}
        return str(dig(volumes, manifests.CODE_VOLUME, "configMap", "name") or "")

    @property
    def has_code(self) -> bool:
        return self.code_name in self.config_maps

    @property
    def heartbeat(self) -> Heartbeat:
        beats = self.deployment is None or annotation(self.template, INSTALLED_AT)
        return Heartbeat.of(self.config_maps.get(HEARTBEAT)) if beats else Heartbeat()

    def faults(self) -> Iterator[str]:
        """What an install would mend."""
        if self.deployment is None:
            yield "its Deployment is gone"
            return
        if not self.deployment["spec"].get("replicas"):
            yield "it was scaled to zero"
        if is_refused_its_user(self.deployment):
            yield f"its pod may not run as user {manifests.USER}"
        ours = self.version == __version__
        for wanted, live in self.access:
            part = f"its {wanted['kind']} {wanted['metadata']['name']}"
            if live is None:
                yield f"{part} is gone"
            elif ours and not is_newer(live) and falls_short(live, wanted):
                yield f"{part} grants too little"
        if not self.has_code:
            yield f"its ConfigMap {self.code_name} is gone"
        if installed_at := annotation(self.template, INSTALLED_AT):
            swept_at = self.heartbeat.swept_at
            if HEARTBEAT not in self.config_maps:
                yield f"its ConfigMap {HEARTBEAT} is gone"
            elif swept_at and self.now - max(swept_at, parse_time(installed_at)) > _SILENT_SECONDS:
                yield f"it has not swept since {format_time(swept_at)}"
