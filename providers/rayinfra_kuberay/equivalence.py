"""Which unequal values Kubernetes takes as the same, by the schemas that the server publishes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rayinfra.provider import Body, Path, amount
from rayinfra_kuberay.store.objects import dig

Schema = Mapping[str, Any]
# The OpenAPI document of an apiVersion; empty if there is none.
Documents = Callable[[str], Schema]

# KubeRay retries a job that misses its start deadline. With this margin rayinfra gets there first,
# and ends it for good. Version 0.1 left none.
START_DEADLINE_MARGIN = 61
# Left out, these are chosen once by the server, so any value is as good as another.
_ASSIGNED = {
    ("PersistentVolumeClaim", "spec", "storageClassName"),
    ("PersistentVolumeClaim", "spec", "volumeName"),
    ("Service", "spec", "clusterIP"),
}
# KubeRay's CRDs keep every empty value, but only these mean anything: they select all.
_SELECTORS = {"labelSelector", "namespaceSelector", "podSelector"}
_TEXT_MAPS = {"annotations", "binaryData", "data", "labels", "matchLabels", "nodeSelector"}
_MAPS = {*_TEXT_MAPS, "limits", "requests"}


def is_quantity_by_name(path: Path) -> bool:
    return path[-1] == "sizeLimit" or path[-2:-1] in (("requests",), ("limits",), ("hard",))


def is_rays(body: Body) -> bool:
    return str(body.get("apiVersion")).startswith("ray.io/")


def equivalent(documents: Documents, body: Body, path: Path, live: Any, declared: Any) -> bool:
    """A schema is read only once the answer depends on it, which in most plans it never does."""
    one = live if declared is None else declared
    if not _TEXT_MAPS.isdisjoint(path[-2:-1]):
        return False
    if None in (live, declared) and (isinstance(one, dict) or one in ("", [])):
        return _same_as_absent(documents, body, path, one)
    if is_rays(body):
        is_deadline = path == ("spec", "preRunningDeadlineSeconds") and isinstance(live, int)
        return is_deadline and declared == live + START_DEADLINE_MARGIN
    if declared is None:
        if (body["kind"], *path) in _ASSIGNED:
            return True
        return bool(live == (_schema(documents, body, path) or {}).get("default"))
    try:
        if amount(live) != amount(declared):
            return False
    except ValueError:
        return False
    schema = _schema(documents, body, path)
    if schema is None:
        return is_quantity_by_name(path)
    # A CRD has no such type, only the pattern that stands for it.
    return bool(schema["name"].endswith(".Quantity") or "[KMGTPE]i" in schema.get("pattern", ""))


def _same_as_absent(documents: Documents, body: Body, path: Path, empty: Any) -> bool:
    if is_rays(body):
        return not _selects_all(path[-1], empty)
    if path[-1] in _MAPS:
        return True
    schema = _schema(documents, body, path)
    if schema is None:
        return not isinstance(empty, dict)
    # A custom resource is stored as it is. Of the others, only an empty structure is kept.
    is_structure = schema.get("type") == "object" and "additionalProperties" not in schema
    return not (schema["custom"] or is_structure)


def _selects_all(key: str, empty: Any) -> bool:
    below = empty.items() if isinstance(empty, dict) else ()
    return key in _SELECTORS or any(_selects_all(*item) for item in below)


def _schema(documents: Documents, body: Body, path: Path) -> Schema | None:
    """The field's schema, with the `name` of its type, and whether its kind is `custom`."""
    group, _, version = body["apiVersion"].rpartition("/")
    wanted = {"group": group, "version": version, "kind": body["kind"]}
    schemas = dig(documents(body["apiVersion"]), "components", "schemas") or {}
    for name, schema in schemas.items():
        if wanted in schema.get("x-kubernetes-group-version-kind", ()):
            # Only the built-in kinds' structures are types of their own.
            custom = not name.startswith("io.k8s.") or "properties" in (
                dig(schema, "properties", "spec") or ()
            )
            return {**_below(schemas, schema, path), "custom": custom}
    return None


def _below(schemas: Mapping[str, Schema], schema: Schema, path: Path) -> Schema:
    for key in path:
        others = schema.get("items") or schema.get("additionalProperties")
        schema = dig(schema, "properties", key) or (others if isinstance(others, dict) else {})
        name = schema.get("allOf", [schema])[0].get("$ref", "").rpartition("/")[2]
        schema = {**schemas.get(name, {}), **schema, "name": name}
    return schema
