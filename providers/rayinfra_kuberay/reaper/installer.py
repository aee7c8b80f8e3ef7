"""Installing the reaper, and granting it the tokens that it needs."""

from __future__ import annotations

import contextlib
import json
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from rayinfra import __version__
from rayinfra.provider import CLUSTER, Body, Conflict, Gone, Obstacle, retry_conflicts
from rayinfra_kuberay.obstacles import pod_problems
from rayinfra_kuberay.permissions import Permission, require
from rayinfra_kuberay.rbac import RBAC, REAPER_RULES, rule
from rayinfra_kuberay.reaper import manifests
from rayinfra_kuberay.reaper.manifests import NAME, TOKENS, VERSION_ANNOTATION
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.dashboard import token_secret
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dig, ray_container

_GRANTED_AT = "rayinfra.io/granted-at"
# A token is granted before its cluster is created, so a young grant may have no cluster yet.
_GRANT_GRACE_SECONDS = 3600
_SELECTOR = f"app.kubernetes.io/name={NAME}"
_WITHOUT = ", or use KubeRay(reaper=False) and run `rayinfra reap` yourself"


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


class Installer:
    name = NAME

    def __init__(self, store: KubernetesStore, image: str | None) -> None:
        self._store, self._api, self._image = store, store.api, image
        self._granting = threading.Lock()
        self._granted: set[str] = set()

    def _path(self, body: Mapping[str, Any]) -> str:
        group = "/api/v1" if body["apiVersion"] == "v1" else f"/apis/{body['apiVersion']}"
        return f"{group}/namespaces/{self._store.namespace}/{body['kind'].lower()}s"

    def _deployment(self) -> Object | None:
        return self._api.find(
            f"/apis/apps/v1/namespaces/{self._store.namespace}/deployments/{NAME}"
        )

    def installed(self) -> bool:
        return self._deployment() is not None

    def pending(self) -> str:
        deployment = self._deployment()
        if deployment is None:
            return "it is not installed in this namespace"
        installed = dig(deployment, "metadata", "annotations", VERSION_ANNOTATION) or "0"
        if _release(installed) > _release(__version__):
            return ""
        if _release(installed) < _release(__version__):
            return f"version {installed} is installed, and this is {__version__}"
        if self._image and ray_container(deployment["spec"])["image"] != self._image:
            return f"its image is not {self._image}"
        return "" if deployment["spec"].get("replicas") else "it was scaled to zero"

    def authorize(self) -> None:
        rules = [
            *REAPER_RULES,
            rule("", "secrets", "get"),
            rule("", "serviceaccounts", "create"),
            rule("apps", "deployments", "create"),
            rule(RBAC, "roles rolebindings", "create"),
        ]
        permissions = [
            Permission(verb, each["apiGroups"][0], resource, self._store.namespace)
            for each in rules
            for resource in each["resources"]
            for verb in each["verbs"]
        ]
        require(self._api, permissions, "installing the reaper", _WITHOUT)

    def install(self) -> None:
        if not self.pending():
            return
        earlier = self._deployment()
        image = self._image or (earlier and ray_container(earlier["spec"])["image"])
        # After an uninstall, clusters are left whose rules it has to keep.
        clusters = self._store.list(CLUSTER)
        self._grant([(c.name, c.body) for c in clusters if c.stamp and c.stamp.expires])
        objects = manifests.objects(self._store.namespace, image or manifests.DEFAULT_IMAGE)
        for body in objects:
            self._put(body)
        self._delete_code(keep=objects[-2]["metadata"]["name"])

    def _put(self, body: Object) -> None:
        def attempt() -> None:
            path = f"{self._path(body)}/{body['metadata']['name']}"
            live = self._api.find(path)
            if live is None:
                self._api.call("POST", self._path(body), body)
                return
            installed = dig(live, "metadata", "annotations", VERSION_ANNOTATION) or "0"
            if body["kind"] in ("Role", "Deployment") and _release(installed) <= _release(
                __version__
            ):
                metadata = {
                    **body["metadata"],
                    "resourceVersion": live["metadata"]["resourceVersion"],
                }
                self._api.call("PUT", path, {**body, "metadata": metadata})

        retry_conflicts(attempt)

    def _delete_code(self, keep: str | None) -> None:
        path = f"{self._store.core}/configmaps"
        for code in self._api.list(path, labelSelector=_SELECTOR)[0]:
            version = dig(code, "metadata", "annotations", VERSION_ANNOTATION) or "0"
            outdated = _release(version) < _release(__version__)
            if keep is None or (outdated and code["metadata"]["name"] != keep):
                self._delete(f"{path}/{code['metadata']['name']}")

    def _delete(self, path: str) -> bool:
        with contextlib.suppress(Gone):
            return bool(self._api.call("DELETE", path))
        return False

    def obstacles(self) -> Sequence[Obstacle]:
        deployment = self._deployment()
        if deployment is None:
            return [Obstacle("it has been deleted", fatal=True)]
        status = deployment.get("status") or {}
        current = status.get("observedGeneration") == deployment["metadata"]["generation"]
        counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        if current and min(counts) == max(counts) > 0:
            return []
        pods, _ = self._api.list(f"{self._store.core}/pods", labelSelector=_SELECTOR)
        problems = [problem for pod in pods for problem in pod_problems(pod)] + [
            condition["message"]
            for condition in status.get("conditions") or ()
            if condition["type"] == "ReplicaFailure"
        ]
        hint = " Choose any Python image with KubeRay(reaper_image=)."
        return [
            Obstacle(p + hint * ("cannot pull" in p)) for p in problems or ["its pod is starting"]
        ]

    def admit(self, name: str, body: Body) -> None:
        source = token_secret(name, body["spec"])
        with self._granting:
            if source and source[0] not in self._granted:
                self._grant([(name, body)])

    def _grant(self, clusters: Sequence[tuple[str, Body]]) -> None:
        wanted = _secrets(clusters)
        empty = manifests.tokens_role()
        path = f"{self._path(empty)}/{TOKENS}"

        def attempt() -> None:
            live = self._api.find(path)
            granted = json.loads(dig(live, "metadata", "annotations", _GRANTED_AT) or "{}")
            now = self._api.now()
            renewed = {name for name, at in granted.items() if now - at < _GRANT_GRACE_SECONDS / 2}
            if live and wanted <= renewed:
                return
            granted.update(dict.fromkeys(wanted, now))
            old = {name for name, at in granted.items() if now - at > _GRANT_GRACE_SECONDS}
            if old:
                used = _secrets([(c.name, c.body) for c in self._store.list(CLUSTER)])
                granted = {name: at for name, at in granted.items() if name not in old - used}
            # A rule with no names would grant every Secret.
            rules = (
                [{**rule("", "secrets", "get"), "resourceNames": sorted(granted)}]
                if granted
                else []
            )
            metadata = {
                **(live or empty)["metadata"],
                "annotations": {_GRANTED_AT: json.dumps(granted)},
            }
            body = {**empty, "metadata": metadata, "rules": rules}
            try:
                self._api.call(*(("PUT", path) if live else ("POST", self._path(empty))), body)
            except Gone as error:
                raise Conflict(str(error)) from error

        retry_conflicts(attempt)
        self._granted |= wanted

    def uninstall(self) -> bool:
        objects = [manifests.tokens_role(), *manifests.objects(self._store.namespace, "")]
        deleted = [
            self._delete(f"{self._path(b)}/{b['metadata']['name']}") for b in reversed(objects)
        ]
        self._delete_code(keep=None)
        return any(deleted)


def _secrets(clusters: Sequence[tuple[str, Body]]) -> set[str]:
    return {source[0] for name, body in clusters if (source := token_secret(name, body["spec"]))}
