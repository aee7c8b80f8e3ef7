"""Objects as resources. Each is rendered again, and refused unless that gives the same."""

from __future__ import annotations

from attrs import evolve

from rayinfra import Cluster, DeclarationError, ExistingCluster, Manifest
from rayinfra.provider import NAMED_KINDS, checks, references
from rayinfra_kuberay import kueue, validation, wiring
from rayinfra_kuberay.dialect import KubeRayDialect
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.field_types import dotted
from rayinfra_kuberay.importing import clusters, jobs, pods, schedules, services
from rayinfra_kuberay.importing.equivalence import cluster_meaning, differences, job_meaning
from rayinfra_kuberay.importing.objects import (
    RAY_CLUSTER,
    RAY_CRON_JOB,
    RAY_JOB,
    RAY_SERVICE,
    Found,
    about,
)
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.rendering.deletion import Rules
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, dig

_CLUSTER_KEY = {RAY_JOB: "rayClusterSpec", RAY_SERVICE: "rayClusterConfig"}


class Converter:
    """Takes objects in an order in which each comes after those that it names."""

    def __init__(self, features: Features, namespace: str | None) -> None:
        self._features, self._namespace = features, namespace
        # With every field at hand, so that a job's stages can be read back from what is rendered.
        self._dialect = KubeRayDialect(Features.of_version(None), namespace, Rules.ALL, "")
        self._named: dict[tuple[str, str], Call] = {}

    def convert(self, found: Found) -> Call:
        with about(found.place):
            if found.ray_kind == RAY_CRON_JOB:
                with about("spec.jobTemplate"):
                    job = self._convert(schedules.template_of(found))
                return schedules.schedule_call(found, job, _marks(found))
            return self._convert(found)

    def _convert(self, found: Found) -> Call:
        if found.ray_kind:
            self._check(found.body)
        # What can be named depends on nothing, so there can be no cycle.
        body = {} if found.kind in NAMED_KINDS else found.body
        named = map(self._named.get, references(body))
        needs = list(dict.fromkeys(call for call in named if call))
        common: Object = {"depends_on": needs} if needs else {}
        if found.live and found.ray_kind != RAY_JOB:
            common["adopt"] = True
        if found.ray_kind == RAY_CLUSTER:
            call = self._cluster(found, {**_marks(found), **common})
        elif found.ray_kind == RAY_JOB:
            call = self._job(found, {**_marks(found), **common})
        elif found.ray_kind == RAY_SERVICE:
            call = self._service(found, common)
        else:
            call = self._manifest(found, common)
        assert call.value
        self._named[found.kind, found.name] = call
        return call

    def _check(self, body: Object) -> None:
        spec, key = body["spec"], _CLUSTER_KEY.get(body["kind"])
        if key is None or key in spec:
            clusters.check(spec[key] if key else spec, f"spec.{key}" if key else "spec")
        if "submitterPodTemplate" in spec:
            pods.check(spec["submitterPodTemplate"], "spec.submitterPodTemplate")
        if body["kind"] == RAY_SERVICE:
            body = {**body, "kind": RAY_CLUSTER, "spec": spec[key]}
        features = self._features
        validation.refuse_first(features.problems(body), validation.problems(body, features))

    def _cluster(self, found: Found, keywords: Object) -> Call:
        spec = dict(found.body["spec"])
        if spec.pop("suspend", False) and not kueue.is_queued(found.body):
            keywords = {"suspend": True, **keywords}
        shape = clusters.spec_call(spec, self._dialect.features, found.notes)
        call = Call(Cluster, (found.name, shape), keywords)
        body = dict(self._dialect.render_cluster(call.value, found.name, None).body)
        wanted = {**spec, "suspend": keywords.get("suspend", False)}
        _require_equal(cluster_meaning(body["spec"]), cluster_meaning(wanted))
        _note_refusals(found, body)
        return call

    def _job(self, found: Found, keywords: Object) -> Call:
        spec = found.body["spec"]
        if name := dig(spec, "clusterSelector", CLUSTER_LABEL):
            with about("spec.clusterSelector"):
                cluster = self._named.setdefault(
                    (RAY_CLUSTER, name), Call(ExistingCluster, (name,))
                )
                assert cluster.value
        else:
            cluster = clusters.spec_call(
                spec["rayClusterSpec"], self._dialect.features, found.notes
            )
        call = jobs.job_call(found.body, cluster, self._dialect, keywords, found.notes)
        body = jobs.rendered(call, self._dialect)
        _require_equal(job_meaning(body["spec"]), job_meaning(spec))
        _note_refusals(found, body)
        if found.live:
            found.notes.append(
                "a job cannot be adopted, so applying this stack runs it again, under a new name. "
                "The live RayJob is left as it is."
            )
        return call

    def _service(self, found: Found, keywords: Object) -> Call:
        """What a `Service` cannot say stays a `Manifest`, which KubeRay runs all the same."""
        dialect, body, notes = self._dialect.services, found.body, list[str]()
        try:
            if found.namespace not in (None, self._namespace):
                raise DeclarationError("it is in another namespace than the stack.")
            for key in sorted(body["metadata"].keys() - {"name", "labels", "annotations"}):
                raise DeclarationError(f"a Service has no place for metadata.{key}.")
            call = services.service_call(body, dialect, {**_marks(found), **keywords}, notes)
            rendered = dialect.render(call.value, dialect.split(body).config, None)
            _require_equal(
                *(
                    cluster_meaning(dict(dialect.split(b).cluster["spec"]))
                    for b in (rendered.body, body)
                )
            )
            dialect.check(rendered)
        except DeclarationError as error:
            found.notes.append(f"it stays a Manifest, so no plan shows its rollouts: {error}")
            return self._manifest(found, keywords)
        found.notes.extend(notes)
        return call

    def _manifest(self, found: Found, keywords: Object) -> Call:
        body = found.body
        if found.namespace not in (None, self._namespace):
            body = {**body, "metadata": {**body["metadata"], "namespace": found.namespace}}
        if found.kind == "Secret" and (body.get("data") or body.get("stringData")):
            found.notes.append(
                "its values are in this file. Before you commit that, read them with rayinfra.var."
            )
        if (found.kind, found.name) == ("Namespace", self._namespace) and not found.live:
            found.notes.append(
                "a stack keeps its lock in its namespace, so it cannot create that. Create it with "
                "kubectl, and remove it here."
            )
        first = {key: body[key] for key in ("apiVersion", "kind", "metadata")}
        return Call(Manifest, ({**first, **body},), keywords)


def distinct(objects: list[Found]) -> list[Found]:
    """Without repeats, and with a name of its own for each that has only a `generateName`."""
    kept: dict[tuple[str, str, str], Found] = {}
    for found in sorted(objects, key=lambda found: found.generated):
        group = found.body["apiVersion"].rpartition("/")[0]
        name, number = found.name, 1
        while found.generated and (group, found.kind, name) in kept:
            name = f"{found.name}-{(number := number + 1)}"
        if found.generated:
            found = evolve(
                found, body={**found.body, "metadata": {**found.body["metadata"], "name": name}}
            )
            found.notes.append("a stack needs a fixed name, so generateName became this one.")
        first = kept.setdefault((group, found.kind, name), found)
        if (first.body, first.namespace) != (found.body, found.namespace):
            raise DeclarationError(
                f"{found.place}: {first.source} has another {found.kind} of that name, and a stack "
                "can hold only one. Import them separately."
            )
    return list(kept.values())


def _marks(found: Found) -> Object:
    metadata, marks = found.body["metadata"], {}
    for key, check in (("labels", checks.label_map), ("annotations", checks.annotation_map)):
        try:
            if key in metadata:
                marks[key] = check(metadata[key])
        except ValueError as error:
            raise DeclarationError(f"metadata.{key}: {error}") from None
    return marks


def _require_equal(got: Object, wanted: Object) -> None:
    for path in differences(got, wanted, ("spec",)):
        raise DeclarationError(
            f"rayinfra cannot write {dotted(path)} so that it stays the same. Simplify that field, "
            "or declare this object by hand."
        )


def _note_refusals(found: Found, body: Object) -> None:
    """KubeRay takes these, so they are imported. Whether Kueue is installed is not known."""
    for problem in (*wiring.problems(body), *kueue.problems(body)):
        found.notes.append(f"a plan will refuse it. {problem}")
