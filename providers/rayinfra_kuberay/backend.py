"""The KubeRay provider, open."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial

from attrs import evolve

from rayinfra.provider import (
    ABANDON,
    BUNDLE,
    CLAIM_KIND,
    CLUSTER,
    JOB,
    SECRET_KIND,
    SIZE,
    Body,
    Conflict,
    Connection,
    Forbidden,
    Gone,
    Live,
    Obstacle,
    ProviderError,
    Rendered,
    Target,
    digest,
    retry_conflicts,
)
from rayinfra_kuberay import logs, obstacles, rollouts
from rayinfra_kuberay.client import Client
from rayinfra_kuberay.dialect import KubeRayDialect
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.permissions import Permission, require
from rayinfra_kuberay.reaper import grants
from rayinfra_kuberay.reaper.installer import Installer
from rayinfra_kuberay.store.api import Api, Object, group_path, slim
from rayinfra_kuberay.store.bundle_parts import bundle_parts, part_names
from rayinfra_kuberay.store.job_census import job_census, jobs_of
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import RECORD_KINDS, dig, with_marks
from rayinfra_kuberay.surveyor import NamespaceSurveyor
from rayinfra_kuberay.tunnel import ask_through_tunnel, serve_tunnel, tunnel
from rayinfra_kuberay.watching import Key, Mirror, follow

_SCHEMA_SECONDS = 30
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class KubeRayBackend(KubernetesStore):
    def __init__(
        self,
        client: Client,
        namespace: str | None,
        reaper: bool,
        reaper_image: str | None,
        reaper_pod_template: Body | None = None,
    ) -> None:
        super().__init__(Api(client.request, client.server), namespace or client.namespace)
        self._client, self._closed = client, threading.Event()
        self.dashboards.detour = partial(ask_through_tunnel, client)
        self.reaper = Installer(self, reaper_image, reaper_pod_template) if reaper else None
        self._tried: dict[str, Body | None] = {}
        self.surveyor = NamespaceSurveyor(self.api, self.core)
        self.target = Target(
            f"namespace {self.namespace} of context {client.context} ({client.server})",
            identity=f"{client.server}/{self.namespace}",
            home=self.namespace,
        )
        self._jobs = job_census(self)
        self._pods = self._mirror("pods", obstacles.pod_key)
        self._warnings = self._mirror("events", obstacles.warning_key, fieldSelector="type=Warning")
        self._claim_events = self._mirror(
            "events", obstacles.claim_key, fieldSelector=obstacles.CLAIM_EVENTS
        )

    def _mirror(self, plural: str, key: Key, **query: str) -> Mirror:
        watch = partial(follow, self._client, self.api, f"{self.core}/{plural}")
        return Mirror(lambda on_change: watch(on_change, self._closed, **query), key)

    @cached_property
    def dialect(self) -> KubeRayDialect:
        dialect = KubeRayDialect.choose(self._features(), self.namespace, self.reaper is not None)
        return evolve(dialect, documents=cache(self._openapi))

    def _openapi(self, api_version: str) -> Object:
        try:
            return self.api.call("GET", f"/openapi/v3{group_path(api_version)}")
        except (Gone, Forbidden):
            return {}

    def _features(self) -> Features:
        """A server that has just started publishes its schemas late, and one by one."""
        deadline = time.monotonic() + _SCHEMA_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(Gone):
                # Unlike the CRDs, this can be read with only a namespaced Role.
                features = Features.of_openapi(self.api.call("GET", "/openapi/v3/apis/ray.io/v1"))
                if features.schemas["RayCluster"] and features.schemas["RayJob"]:
                    return features
            for kind in (CLUSTER, JOB):
                self.list(kind)  # says so if KubeRay is not installed
            time.sleep(1)
        raise ProviderError(
            "the server does not publish KubeRay's schema at /openapi/v3, so its version is "
            "unknown. Try again in a moment."
        )

    def authorize(self, needs: Collection[tuple[str, str]]) -> None:
        self.authorize_named(needs, "")

    def authorize_named(self, needs: Collection[tuple[str, str]], name: str) -> None:
        permissions = []
        for verb, kind in needs:
            if kind.partition("@")[0] == SECRET_KIND and not name:
                continue  # a Role may name them, so each is asked about by itself
            resource = self.resource(kind)
            group = resource.api_version.rpartition("/")[0]
            if verb == ABANDON:
                verb, resource = "patch", resource._replace(plural=f"{resource.plural}/status")
            # Marks are patched, and bodies are put.
            verbs = ["patch"] if verb == "update" else [verb]
            verbs += ["update"] * (verb == "update" and kind not in RECORD_KINDS)
            verbs += ["get"] + ["watch"] * (kind in (CLUSTER, JOB))
            permissions += [
                Permission(v, group, resource.plural, resource.namespace, name * (v != "create"))
                for v in verbs
            ]
            if (verb, kind) == ("create", BUNDLE):
                permissions.append(Permission("create", "", "secrets", self.namespace))
        require(self.api, permissions, "this apply")

    def create(self, rendered: Rendered, marks: Mapping[str, str]) -> Live:
        return self.post(rendered.kind, rendered.body, marks)

    def update(self, live: Live, body: Body, marks: Mapping[str, str]) -> Live:
        edited = with_marks(live.kind, body, marks)
        edited["metadata"]["resourceVersion"] = live.version
        return self.live(live.kind, self.api.call("PUT", self.path(live.kind, live.name), edited))

    def create_bundle(self, name: str, marks: Mapping[str, str], data: bytes) -> Live:
        """The Secrets belong to an index, so the reaper can remove them without reading any."""

        def write_index() -> Live:
            index = self.get(BUNDLE, name)
            return self.annotate(index, marks) if index else self.create_record(BUNDLE, name, marks)

        index = retry_conflicts(write_index)
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": index.uid}
        parts = [
            {**part, "metadata": {**part["metadata"], "ownerReferences": [owner]}}
            for part in bundle_parts(name, data)
        ]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._put_part, parts))
        return index

    def _put_part(self, part: Object) -> None:
        secrets = f"{self.core}/secrets"
        path = f"{secrets}/{part['metadata']['name']}"

        def attempt() -> None:
            try:
                self.api.call("POST", secrets, part)
            except Conflict:
                live = self.api.find(path)
                keys = ("ownerReferences", "annotations")
                if all(dig(live, "metadata", key) == part["metadata"][key] for key in keys):
                    return
                # It is left from an index that is gone, so the garbage collector would take it.
                if live:
                    self.api.remove(path, {"preconditions": {"uid": live["metadata"]["uid"]}})
                raise

        retry_conflicts(attempt)

    def delete(self, live: Live) -> None:
        super().delete(live)
        if live.kind == BUNDLE:
            # The garbage collector would do this too, but only after a destroy has returned.
            for name in part_names(live.name, int(live.marks.get(SIZE, 0))):
                self.api.remove(f"{self.core}/secrets/{name}")

    def check_handing_over(self, rendered: Sequence[Rendered]) -> None:
        if self.reaper is None:
            raise ProviderError(
                "the reaper starts jobs that are handed over, but this stack has "
                "KubeRay(reaper=False). Remove that, or have an apply wait for its jobs."
            )
        grants.authorize_starts(self)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.try_out, rendered))

    def try_out(self, rendered: Rendered) -> Body | None:
        """As the user, so that admission sees who asked."""
        key, path = digest(rendered.body), self.resource(rendered.kind).path
        try:
            if key not in self._tried:
                self._tried[key] = slim(self.api.call("POST", f"{path}?dryRun=All", rendered.body))
        except Conflict:
            self._tried[key] = None  # admission comes first
        except ProviderError as error:
            raise type(error)(f"{rendered.name} cannot be handed over. {error}") from None
        return self._tried[key]

    def template(self, rendered: Rendered) -> Body:
        import yaml

        spec = dict(rendered.body["spec"])
        if spec.get("runtimeEnvYAML"):
            spec["runtimeEnvYAML"] = json.dumps(yaml.safe_load(spec["runtimeEnvYAML"]), default=str)
        return {**rendered.body, "spec": spec}

    def grant_templates(self) -> None:
        grants.grant_starts(self)

    def count_workers(self, cluster: Live, groups: Collection[str]) -> int:
        return len(self.workers(cluster, groups))

    def watch(
        self,
        kind: str,
        on_change: Callable[[Sequence[Live], Sequence[Live]], None],
        stop: threading.Event,
    ) -> None:
        def translate(changed: Sequence[Object], deleted: Sequence[Object]) -> None:
            on_change([self.live(kind, b) for b in changed], [self.live(kind, b) for b in deleted])

        follow(self._client, self.api, self.resource(kind).path, translate, stop)

    def obstacles(self, live: Live) -> Sequence[Obstacle]:
        if live.kind == CLAIM_KIND:
            return list(obstacles.of_claim(live.name, self._claim_events, live.uid))
        return obstacles.find(live, self._pods, self._warnings, self._claim_events, self.now())

    def causes(self, live: Live) -> Sequence[str]:
        found = super().causes(live)
        if live.kind == JOB and live.job.state.finished:
            return found
        return [*found, *obstacles.not_taken_up(live, self.now(), explained=bool(found))]

    def troubles(self) -> Sequence[str]:
        # Whoever may not read it has a Role in it, so it exists.
        with contextlib.suppress(Forbidden):
            if self.api.find(self.core) is None:
                return [
                    f"The namespace {self.namespace} does not exist, so nothing can be applied. "
                    "Create it, or check --namespace and --context."
                ]
        return []

    def jobs_on(self, clusters: Sequence[Live]) -> Sequence[Live]:
        return jobs_of(self._jobs.current(), {cluster.name for cluster in clusters})

    @cached_property
    def user(self) -> str:
        """Empty before Kubernetes 1.28, which does not say."""
        try:
            return str(dig(self.api.call("POST", _WHO_AM_I, {}), "status", "userInfo", "username"))
        except (Gone, Forbidden):
            return ""

    def logs(self, job: Live, follow_until: threading.Event | None = None) -> Iterator[str]:
        if follow_until is not None:
            return logs.follow(self._client, self, self._pods, job, follow_until)
        text = self.read_log(job)
        return iter(text.removesuffix("\n").split("\n") if text else ())

    def tunnel(self, cluster: Live, port: int = 0) -> AbstractContextManager[Connection]:
        permission = Permission("get", "", "pods/portforward", self.namespace)
        require(self.api, [permission], f"a tunnel to cluster {cluster.name}")
        return tunnel(self._client, self, cluster, port)

    def abandon_rollout(self, service: Live, body: Body, marks: Mapping[str, str]) -> Live:
        return rollouts.abandon(self, self.update, service, body, marks)

    def serve_tunnel(self, service: Live) -> AbstractContextManager[str]:
        return serve_tunnel(self._client, self, service.name)

    def close(self) -> None:
        self._closed.set()
        self._client.close()
