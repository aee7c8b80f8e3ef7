"""From documents to the objects that a user declared, without what servers and tools added."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from attrs import field, frozen

from rayinfra.provider import DeclarationError, checks
from rayinfra_kuberay import field_types, placeholders
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import MARK_PREFIX, dig

RAY_CLUSTER, RAY_JOB, RAY_SERVICE = "RayCluster", "RayJob", "RayService"
RAY_CRON_JOB = "RayCronJob"
_RAY_VERSIONS = ("ray.io/v1", "ray.io/v1alpha1")
_LONGEST_NAME = {RAY_CLUSTER: 53, RAY_JOB: 47, RAY_SERVICE: 47, RAY_CRON_JOB: 63}
_SET_BY_SERVER = (
    *("creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "generation"),
    *("managedFields", "resourceVersion", "selfLink", "uid"),
)
_SET_BY_TOOLS = (
    MARK_PREFIX,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
)


@frozen
class Found:
    """One object. Its body has a name, but no namespace."""

    source: str
    body: Object = field(repr=False)
    namespace: str | None
    # It was read from a server.
    live: bool
    # Its name comes from `generateName`.
    generated: bool
    notes: list[str]

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def ray_kind(self) -> str | None:
        return ray_kind(self.body)

    @property
    def place(self) -> str:
        return f"{self.source}: {title(self.body)}"


def ray_kind(body: Object) -> str | None:
    ours = str(body["apiVersion"]).startswith("ray.io/") and body["kind"] in _LONGEST_NAME
    return body["kind"] if ours else None


def title(body: Object) -> str:
    name = dig(body, "metadata", "name") or dig(body, "metadata", "generateName")
    return f"{body['kind']} {name}"[:120] if isinstance(name, str) else str(body["kind"])


def controller_of(body: Object) -> str | None:
    """The object that made this one, and keeps it."""
    owners = dig(body, "metadata", "ownerReferences")
    for owner in owners if isinstance(owners, list) else ():
        if dig(owner, "controller"):
            return f"{owner.get('kind')} {owner.get('name')}"
    return None


def bodies(document: Any, place: str) -> Iterator[Object]:
    """The objects in a document, which may be a list of them."""
    kind = dig(document, "kind")
    if isinstance(document, list):
        for index, item in enumerate(document, 1):
            yield from bodies(item, f"{place}, item {index}")
    elif isinstance(kind, str) and kind.endswith("List") and "items" in document:
        # The API's own lists name the kind only once.
        common = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
        items = document["items"] if isinstance(document["items"], list) else [document["items"]]
        yield from bodies([{**common, **i} if isinstance(i, dict) else i for i in items], place)
    elif kind == "Kustomization":
        raise DeclarationError(
            f"{place} is a Kustomization. Use `kubectl kustomize FOLDER | rayinfra import -`."
        )
    elif kind and isinstance(kind, str) and isinstance(document.get("apiVersion"), str):
        yield document
    elif document not in (None, {}):
        raise DeclarationError(
            f"{place} is not a Kubernetes object: it needs an apiVersion and a kind. For a chart's "
            "values, use `helm template CHART --values FILE | rayinfra import -`."
        )


def declared(body: Object, source: str) -> Found:
    """Checks the object's form, and takes away what its author did not write."""
    with about(f"{source}: {title(body)}"):
        live = any(dig(body, "metadata", key) for key in ("uid", "resourceVersion"))
        body = {key: value for key, value in body.items() if key != "status" and value is not None}
        for known in field_types.SPECS:
            if body["kind"] != known and body["kind"].lower() == known.lower():
                raise DeclarationError(f"kind must be spelt {known}.")
        _check_types(body, field_types.METADATA)
        metadata = _metadata(body["metadata"], live)
        body = {**body, "metadata": metadata}
        # What a server holds is past templating.
        notes = [] if live else placeholders.check(body)
        kind = ray_kind(body)
        if kind:
            body = _ray_object(body, live, notes)
        elif body["apiVersion"] == "v1" and body["kind"] in ("ConfigMap", "Secret"):
            _check_types(body, field_types.SPECS[body["kind"]])
        metadata = dict(body["metadata"])
        namespace, prefix = metadata.pop("namespace", None), metadata.pop("generateName", None)
        generated = not metadata.get("name")
        if generated and not prefix:
            raise DeclarationError("metadata.name is required. Add it.")
        if generated:
            metadata = {"name": prefix.rstrip("-."), **metadata}
        if kind:
            _check_name(metadata, kind, generated)
        body = {**body, "metadata": metadata}
        return Found(source, body, namespace, live, generated, notes)


def _check_types(body: Object, shape: Any) -> list[str]:
    return list(field_types.check(body, shape, why=placeholders.cause_in))


def _metadata(metadata: Object, live: bool) -> Object:
    # What controllers attach to a live object stays on it, since adopting only stamps.
    dropped = (*_SET_BY_SERVER, *(("finalizers", "ownerReferences") if live else ()))
    kept = {key: value for key, value in metadata.items() if key not in dropped}
    for key in ("labels", "annotations"):
        entries = (kept.get(key) or {}).items()
        kept[key] = {k: text or "" for k, text in entries if not k.startswith(_SET_BY_TOOLS)}
    kept["finalizers"] = [f for f in kept.get("finalizers") or () if not f.startswith("ray.io/")]
    return {key: value for key, value in kept.items() if value}


def _ray_object(body: Object, live: bool, notes: list[str]) -> Object:
    if body["apiVersion"] not in _RAY_VERSIONS:
        raise DeclarationError(f"apiVersion must be {' or '.join(_RAY_VERSIONS)}.")
    for key in body.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise DeclarationError(f"KubeRay has no field {key} beside spec. Indent it, or remove it.")
    if body["kind"] != RAY_SERVICE:
        allowed = {"name", "generateName", "namespace", "labels", "annotations"}
        for key in sorted(body["metadata"].keys() - allowed):
            raise DeclarationError(
                f"a stack file has no place for metadata.{key}. Remove it, or create the object "
                "with kubectl and use `rayinfra import --live`."
            )
    body = {**_without_nulls(body), "apiVersion": _RAY_VERSIONS[0]}
    shape: Any = field_types.SPECS[body["kind"]]
    if body["kind"] == RAY_CRON_JOB and dig(body, "spec", "jobTemplate", "spec") is None:
        shape = field_types.EARLY_CRON_JOB
    notes += [
        f"KubeRay has no field {path}, as far as rayinfra knows. It is kept, and a plan refuses it "
        "if the server would drop it."
        for path in _check_types(body, shape)
    ]
    for group in body["spec"].get("workerGroupSpecs", ()) if live else ():
        group.pop("scaleStrategy", None)  # the autoscaler's list of pods
    return body


def _without_nulls(tree: Any) -> Any:
    """A copy that shares nothing, as the server would store it."""
    if isinstance(tree, dict):
        return {key: _without_nulls(value) for key, value in tree.items() if value is not None}
    return [_without_nulls(item) for item in tree] if isinstance(tree, list) else tree


def _check_name(metadata: Object, kind: str, generated: bool) -> None:
    try:
        # The server appends five characters.
        checks.name(_LONGEST_NAME[kind] - 5 * generated)(metadata["name"])
    except ValueError as error:
        raise DeclarationError(
            f"metadata.{'generateName' if generated else 'name'}: {error}"
        ) from None


@contextmanager
def about(place: str) -> Iterator[None]:
    """Begin any refusal inside the block with this file, object or field."""
    try:
        yield
    except DeclarationError as error:
        # The user wrote an object, and no Manifest.
        cause = str(error).removeprefix("Manifest: body: ")
        raise DeclarationError(f"{place}: {cause}") from None
