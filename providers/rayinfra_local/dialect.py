"""The pure half of the local provider."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from rayinfra.provider import (
    CLUSTER,
    JOB,
    SECRET_KIND,
    Body,
    Cluster,
    ClusterSpec,
    DeclarationError,
    Effect,
    Field,
    Job,
    Live,
    Manifest,
    Path,
    Rendered,
    Resource,
    SharedCluster,
    Submission,
    Submitter,
    VolumeClaim,
    manifest_body,
    manifest_kind,
    nodes,
    secret_values,
)
from rayinfra_local import environment, fields, specs, start_options
from rayinfra_local.demand import demand_of
from rayinfra_local.services import LocalServices

_POD_SETTINGS = (
    "image", "node_selector", "tolerations", "service_account", "container_name", "pod_template",
    "overrides",
)  # fmt: skip
_SPEC_SETTINGS = ("image", "ray_version", "image_pull_secrets", "overrides")
_NO_EXPORT = "the local provider has no documents to print. Use --provider kuberay."


class LocalDialect:
    # The largest request that Ray's dashboard takes.
    code_limit = 100 * 2**20
    platform = "Ray"
    sweeper = "the supervisor"
    resolves_secrets_itself = False
    collects_outputs = True
    demand = staticmethod(demand_of)

    @property
    def services(self) -> LocalServices:
        return LocalServices(self.render_cluster, self.check)

    def render_cluster(
        self, cluster: Cluster | SharedCluster, name: str, live: Live | None
    ) -> Rendered:
        body = specs.cluster_body(cluster.spec, live.body["auth"] if live else None)
        body.update(_metadata(cluster), suspend=isinstance(cluster, Cluster) and cluster.suspend)
        return Rendered(CLUSTER, name, body, specs.shape(body), _note(_inert(cluster.spec)))

    def render_job(self, job: Job, submission: Submission) -> Rendered:
        if not job.entrypoint.strip():
            raise DeclarationError(
                f"{job.address}: the entrypoint is empty, and no submitter pod runs on this "
                "machine to supply one. Give a command, or use --provider kuberay."
            )
        body = {**specs.job_body(job, submission), **_metadata(job)}
        inert = list(_inert(job.cluster)) if isinstance(job.cluster, ClusterSpec) else []
        inert += ["submitter"] * (job.submitter != Submitter())
        inert += ["overrides"] * bool(job.overrides)
        shape = specs.shape(body["own_cluster"]) if "own_cluster" in body else None
        return Rendered(JOB, submission.name, body, shape, _note(inert))

    def render_manifest(self, manifest: Manifest) -> Rendered:
        kind, body = manifest_kind(manifest), manifest_body(manifest)
        if isinstance(manifest, VolumeClaim):
            note = "a folder on this machine, of any size: only as a value in env has it a path"
            return Rendered(kind, manifest.name, body, notes=(note,))
        if kind != SECRET_KIND:
            note = "stored, but without effect on this machine"
            return Rendered(kind, manifest.name, body, notes=(note,))
        values = secret_values(body)
        body.pop("stringData", None)
        body["data"] = {key: base64.b64encode(value).decode() for key, value in values.items()}
        return Rendered(kind, manifest.name, body)

    def check(self, rendered: Rendered) -> None:
        cluster = rendered.body.get("own_cluster") if rendered.kind == JOB else rendered.body
        if rendered.kind not in (CLUSTER, JOB) or not cluster:
            return
        for role in specs.roles(cluster):
            try:
                start_options.ray_resources(role)
            except ValueError as error:
                who = f"worker group {role['name']}" if "name" in role else "head"
                raise DeclarationError(f"{rendered.kind} {rendered.name}: {who}: {error}") from None

    def references(self, body: Body) -> Iterable[tuple[str, str]]:
        return () if "apiVersion" in body else specs.references_in(body)

    def comparable(self, kind: str, body: Body) -> Body:
        return {key: body.get(key) for key in ("labels", "annotations")} if kind == JOB else body

    def field(self, kind: str, path: Path, live: Body) -> Field:
        if kind == JOB:
            return Field(path, Effect.IN_PLACE)
        return fields.cluster_field(path) if kind == CLUSTER else fields.manifest_field(kind, path)

    def export(self, rendered: Rendered, marks: Mapping[str, str]) -> Sequence[Body]:
        raise DeclarationError(_NO_EXPORT)

    def export_bundle(self, name: str, marks: Mapping[str, str], data: bytes) -> Sequence[Body]:
        raise DeclarationError(_NO_EXPORT)


def _metadata(resource: Resource) -> dict[str, Any]:
    return {"labels": dict(resource.labels), "annotations": dict(resource.annotations)}


def _inert(spec: ClusterSpec) -> Iterator[str]:
    """The settings of a spec that only Kubernetes can honour."""
    yield from (setting for setting in _SPEC_SETTINGS if getattr(spec, setting))
    for role in nodes(spec):
        yield from (setting for setting in _POD_SETTINGS if getattr(role, setting))
        yield from (f"--{key}" for key in role.ray_start_params if start_options.is_fixed(key))
        yield from (name for name in {**spec.env, **role.env} if name in environment.FIXED)
        default_memory = attrs.fields(type(role)).memory.default
        if role.requests or role.limits or role.memory not in (None, default_memory):
            yield "limits (Ray schedules by them, but nothing enforces them)"


def _note(settings: Iterable[str]) -> tuple[str, ...]:
    listed = ", ".join(sorted(set(settings), key=lambda setting: ("(" in setting, setting)))
    return (f"no effect on this machine: {listed}",) if listed else ()
