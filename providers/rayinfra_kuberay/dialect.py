"""The pure half of the KubeRay provider."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    JOB,
    Body,
    Cluster,
    Job,
    Live,
    Manifest,
    Path,
    Rendered,
    SharedCluster,
    Submission,
    manifest_body,
    manifest_kind,
)
from rayinfra_kuberay import equivalence, fields, kueue, validation, wiring
from rayinfra_kuberay.demand import demand_of
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.clusters import cluster_spec, label_pods, object_body
from rayinfra_kuberay.rendering.deletion import Rules
from rayinfra_kuberay.rendering.jobs import render_job
from rayinfra_kuberay.rendering.services import RayServices
from rayinfra_kuberay.store.bundle_parts import CODE_LIMIT, bundle_parts
from rayinfra_kuberay.store.kubernetes_store import record_body
from rayinfra_kuberay.store.objects import shape_of, with_marks

_ANNOTATION_BYTES = 256 * 2**10


@frozen
class KubeRayDialect:
    features: Features
    namespace: str | None
    rules: Rules
    sweeper: str

    # False with KubeRay(reaper=False).
    starts_jobs: bool = True
    code_limit: int = CODE_LIMIT
    platform: str = "KubeRay"
    resolves_secrets_itself: bool = True
    collects_outputs: bool = True
    documents: equivalence.Documents = lambda _: {}

    demand = staticmethod(demand_of)
    label_pods = staticmethod(label_pods)
    comparable = staticmethod(fields.comparable)
    field = staticmethod(fields.field)

    @classmethod
    def choose(
        cls, features: Features, namespace: str | None, reaper: bool, exporting: bool = False
    ) -> KubeRayDialect:
        """Without the reaper, the operator is given all the stages that it can do."""
        if reaper and not exporting:
            return cls(features, namespace, Rules.NONE, "the reaper")
        rules = Rules.ALL if exporting else Rules.ALL_BUT_THE_JOB
        return cls(features, namespace, rules, "`rayinfra reap`", starts_jobs=exporting)

    @property
    def services(self) -> RayServices:
        return RayServices(self.features)

    def render_cluster(
        self, cluster: Cluster | SharedCluster, name: str, live: Live | None
    ) -> Rendered:
        spec, notes = cluster_spec(cluster.spec, self.features, live.body["spec"] if live else None)
        if isinstance(cluster, Cluster) and cluster.suspend:
            spec = {**spec, "suspend": True}
        body = object_body("RayCluster", name, cluster, spec)
        return Rendered(CLUSTER, name, body, shape_of(spec), (*notes, *kueue.warnings(body)))

    def render_job(self, job: Job, submission: Submission) -> Rendered:
        rendered = render_job(job, submission, self.features, self.rules)
        return evolve(rendered, body=label_pods(rendered.body, submission.pod_labels))

    def render_manifest(self, manifest: Manifest) -> Rendered:
        body, kind = manifest_body(manifest), manifest_kind(manifest)
        namespace = body["metadata"].get("namespace")
        if namespace and namespace != self.namespace:
            kind = f"{kind}@{namespace}"
        return Rendered(kind, manifest.name, body)

    def check(self, rendered: Rendered) -> None:
        if rendered.kind not in (CLUSTER, JOB):
            return
        validation.refuse_first(
            self.features.problems(rendered.body),
            validation.problems(rendered.body, self.features),
            wiring.problems(rendered.body),
            kueue.problems(rendered.body),
        )

    def equivalent(self, body: Body, path: Path, live: Any, declared: Any) -> bool:
        return equivalence.equivalent(self.documents, body, path, live, declared)

    def room_for_marks(self, rendered: Rendered) -> int:
        annotations = rendered.body["metadata"].get("annotations") or {}
        return _ANNOTATION_BYTES - sum(
            len(f"{k}{text}".encode()) for k, text in annotations.items()
        )

    def secret_keys(self, rendered: Rendered) -> Iterable[tuple[str, str, str]]:
        return wiring.secret_keys(rendered.body) if equivalence.is_rays(rendered.body) else ()

    def export(self, rendered: Rendered, marks: Mapping[str, str]) -> Sequence[Body]:
        return [self._placed(with_marks(rendered.kind, rendered.body, marks))]

    def export_bundle(self, name: str, marks: Mapping[str, str], data: bytes) -> Sequence[Body]:
        index = with_marks(BUNDLE, record_body(name), marks)
        return [self._placed(body) for body in (index, *bundle_parts(name, data))]

    def _placed(self, body: Body) -> Body:
        if not self.namespace:
            return body
        return {**body, "metadata": {"namespace": self.namespace, **body["metadata"]}}
