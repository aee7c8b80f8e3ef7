"""Installing, upgrading and repairing the reaper."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from rayinfra import __version__
from rayinfra.provider import (
    Body,
    Forbidden,
    Gone,
    Obstacle,
    ReaperHealth,
    digest,
    format_time,
    retry_conflicts,
)
from rayinfra_kuberay.permissions import granted_by, require
from rayinfra_kuberay.rbac import RBAC, REAPER_RULES, STARTS, role, rule
from rayinfra_kuberay.reaper import grants, manifests
from rayinfra_kuberay.reaper.heartbeat import HEARTBEAT
from rayinfra_kuberay.reaper.installation import (
    INSTALLED_AT,
    Installation,
    annotation,
    falls_short,
    is_newer,
    is_refused_its_user,
    is_rolled_out,
    refusals,
)
from rayinfra_kuberay.reaper.manifests import NAME, SELECTOR
from rayinfra_kuberay.rendering.merging import merged
from rayinfra_kuberay.store.api import METADATA_ONLY, Object
from rayinfra_kuberay.store.causes import pod_problems
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dig, ray_container

# What was asked for. The pod itself may differ, since admission can rewrite it.
_IMAGE, _TEMPLATE = "rayinfra.io/image", "rayinfra.io/pod-template"
_ANY_USER = {"spec": {"securityContext": {"runAsUser": None}}}
_ADMISSION_SECONDS = 5
_WITHOUT = ", or use KubeRay(reaper=False) and run `rayinfra reap` yourself"
_ADVICE = {
    "cannot pull": " Choose any Python image with KubeRay(reaper_image=), and give it a pull secret"
    " with KubeRay(reaper_pod_template=).",
    "unschedulable": " Place it with KubeRay(reaper_pod_template=).",
    "is forbidden": " Change its pod with KubeRay(reaper_pod_template=).",
}


class Installer:
    """Stacks share the reaper, so an image or a pod template that is not given stays as it is."""

    name = NAME

    def __init__(
        self, store: KubernetesStore, image: str | None, template: Mapping[str, Any] | None = None
    ) -> None:
        self._store, self._api, self._image, self._template = store, store.api, image, template
        self._tokens = grants.Tokens(store)

    def _path(self, body: Mapping[str, Any]) -> str:
        return manifests.path(body, self._store.namespace)

    def _deployment(self) -> Object | None:
        return self._api.find(self._path(manifests.deployment({})))

    def installed(self) -> bool:
        return self._deployment() is not None

    def pending(self) -> str:
        found = Installation.read(self._store)
        if found.deployment is None:
            return "it is not installed in this namespace"
        faults = " and ".join(found.faults())
        if is_newer(found.deployment):
            return faults if found.has_code else ""
        if found.version != __version__:
            return f"version {found.version} is installed, and this is {__version__}"
        if found.code_name != manifests.code_name():
            return f"it runs other code than this copy of version {__version__}"
        if self._image and ray_container(found.deployment["spec"])["image"] != self._image:
            rewritten = annotation(found.deployment, _IMAGE) == self._image
            if not (rewritten and is_rolled_out(found.deployment)):
                return f"its image is not {self._image}"
        if self._template_digest() not in ("", annotation(found.deployment, _TEMPLATE)):
            return "its pod is not made from this reaper_pod_template"
        return faults

    def _template_digest(self) -> str:
        """With the code, since another stack's upgrade resets the probes and the command."""
        return "" if self._template is None else digest([self._template, manifests.code_name()])

    def health(self) -> ReaperHealth | None:
        found = Installation.read(self._store)
        if found.deployment is None and not found.config_maps:
            return None
        faults = list(found.faults())
        if is_newer(found.deployment) and not found.has_code:
            faults.append(f"only rayinfra {found.version} or later can restore that")
        try:
            waits = [o.message for o in self._obstacles(found.deployment)] if not faults else []
        except Forbidden:
            waits = ["it is not ready"]
        beat = found.heartbeat
        return ReaperHealth(tuple(faults), tuple(waits), beat.swept_at, beat.trouble)

    def authorize(self) -> None:
        rules = [
            *REAPER_RULES,
            rule("", "secrets", "get"),
            rule("", "serviceaccounts", "create"),
            rule("apps", "deployments", "create"),
            rule(RBAC, "roles rolebindings", "create"),
        ]
        permissions = granted_by(rules, self._store.namespace)
        require(self._api, permissions, "installing the reaper", _WITHOUT)

    def install(self) -> None:
        if not self.pending():
            return
        self._tokens.restore()
        for part in (*manifests.access(self._store.namespace), manifests.heartbeat()):
            self._ensure(part)
        with contextlib.suppress(Forbidden):  # then whoever hands jobs over next does it
            grants.restore_starts(self._store)
        # OpenShift gives each namespace its own range of users, and picks one if the pod does not.
        self._deploy(any_user=self._serves("security.openshift.io/v1"))
        if self._is_refused_its_user():
            self._deploy(any_user=True)
        found = Installation.read(self._store)
        for name, config_map in found.config_maps.items():
            if name not in (HEARTBEAT, found.code_name) and not is_newer(config_map):
                self._api.remove(f"{self._store.core}/configmaps/{name}")

    def _serves(self, api_version: str) -> bool:
        with contextlib.suppress(Gone):
            return bool(self._api.call("GET", f"/apis/{api_version}"))
        return False

    def _is_refused_its_user(self) -> bool:
        """Other policies do as OpenShift does, but show only once the pod is tried."""
        deadline = time.monotonic() + _ADMISSION_SECONDS
        while (deployment := self._deployment()) and time.monotonic() < deadline:
            status = deployment.get("status") or {}
            if status.get("observedGeneration") == deployment["metadata"]["generation"]:
                if status.get("updatedReplicas"):
                    break
                if refusals(deployment):
                    return is_refused_its_user(deployment)
            time.sleep(0.1)
        return False

    def _ensure(self, body: Object) -> None:
        def attempt() -> None:
            live = self._api.find(self._path(body))
            if live and live.get("roleRef") != body.get("roleRef"):  # which cannot be edited
                self._api.remove(self._path(body))
                live = None
            if live is None or (falls_short(live, body) and not is_newer(live)):
                self._write(body, live)

        retry_conflicts(attempt)

    def _write(self, body: Object, live: Object | None) -> None:
        # A misspelt field of the user's template would otherwise be dropped in silence.
        self._api.save(self._path(body), body, live, "?fieldValidation=Strict")

    def _deploy(self, any_user: bool) -> None:
        """Always with a new pod: the token of an account that was deleted stays invalid."""
        restart = {"metadata": {"annotations": {INSTALLED_AT: format_time(self._api.now())}}}

        def attempt() -> None:
            live = self._deployment()
            if live and is_newer(live):
                body = live
            else:
                self._ensure(manifests.code())
                body = self._own_deployment(live, any_user)
            self._write(merged(body, {"spec": {"replicas": 1, "template": restart}}), live)

        retry_conflicts(attempt)

    def _own_deployment(self, live: Object | None, any_user: bool) -> Object:
        earlier = dig(live, "spec", "template")
        pod = earlier if earlier and self._template is None else manifests.pod_defaults()
        if any_user and dig(pod, "spec", "securityContext", "runAsUser") == manifests.USER:
            pod = merged(pod, _ANY_USER)
        image = self._image or ray_container(dig(live, "spec")).get("image")
        if image:
            pod = merged(pod, {"spec": {"containers": [{"image": image}]}})
        pod = merged(merged(pod, manifests.pod_essentials()), self._template or {})
        asked = {
            _IMAGE: self._image or annotation(live, _IMAGE) or None,
            _TEMPLATE: self._template_digest() or annotation(live, _TEMPLATE) or None,
        }
        return merged(manifests.deployment(pod), {"metadata": {"annotations": asked}})

    def obstacles(self) -> Sequence[Obstacle]:
        return self._obstacles(self._deployment())

    def _obstacles(self, deployment: Object | None) -> Sequence[Obstacle]:
        if deployment is None:
            return [Obstacle("it has been deleted", fatal=True)]
        if is_rolled_out(deployment):
            return []
        pods = self._store.pods(SELECTOR)
        problems = [problem for pod in pods for problem in pod_problems(pod)] + refusals(deployment)
        return [
            Obstacle(problem + next((_ADVICE[sign] for sign in _ADVICE if sign in problem), ""))
            for problem in problems or ["its pod is starting"]
        ]

    def admit(self, name: str, body: Body) -> None:
        self._tokens.admit(name, body)

    def uninstall(self) -> bool:
        config_maps = f"{self._store.core}/configmaps"
        own, _ = self._api.list(config_maps, METADATA_ONLY, labelSelector=SELECTOR)
        access = [manifests.tokens_role(), *manifests.access(self._store.namespace)]
        paths = [
            *map(self._path, [manifests.deployment({}), *reversed(access)]),
            *(f"{config_maps}/{each['metadata']['name']}" for each in own),
        ]
        deleted = [self._api.remove(path) for path in paths]
        with contextlib.suppress(Forbidden):  # under the Roles of version 0.1, which never made it
            for part in (manifests.binding(STARTS, self._store.namespace), role(STARTS, [])):
                deleted.append(self._api.remove(self._path(part)))
        return any(deleted)
