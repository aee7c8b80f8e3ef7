"""Any other Kubernetes object."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources import checks
from rayinfra.resources.base import Resource, check_resource
from rayinfra.resources.checks import check

_API_VERSION = re.compile(r"([a-z0-9.-]+/)?[a-z0-9]+")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")
_OBJECT_NAME = re.compile(r"[a-z0-9][-a-z0-9.:]{0,252}")
_RBAC_NAME = re.compile(r"\w[-\w.:@]{0,252}", re.ASCII)
_NAMESPACE = re.compile(r"[-a-z0-9]{1,63}")
_TYPED_KINDS = {"RayCluster": "Cluster", "RayJob": "Job"}
# These kinds would share their addresses with rayinfra's own resources.
_TAKEN_PREFIXES = ("job", "cluster")
SECRET_KIND = "v1/Secret"
CLAIM = "PersistentVolumeClaim"
CLAIM_KIND = f"v1/{CLAIM}"


def _fits(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value))


def _object(value: Any) -> dict[str, Any]:
    body: dict[str, Any] = checks.document(value)
    metadata = body.get("metadata")
    if not (_fits(_API_VERSION, body.get("apiVersion")) and _fits(_KIND, body.get("kind"))):
        raise ValueError('it needs an apiVersion and a kind, like "v1" and "ConfigMap".')
    names = _RBAC_NAME if body["apiVersion"].startswith("rbac.") else _OBJECT_NAME
    if not isinstance(metadata, dict) or not _fits(names, metadata.get("name")):
        raise ValueError("it needs a metadata.name of lower-case letters, digits, '-' and '.'.")
    if not _fits(_NAMESPACE, metadata.get("namespace") or "default"):
        raise ValueError("its metadata.namespace is not the name of a namespace.")
    if body["apiVersion"].startswith("ray.io/") and body["kind"] in _TYPED_KINDS:
        raise ValueError(
            f"declare a {body['kind']} as a {_TYPED_KINDS[body['kind']]}, so that it gets the busy "
            "check. `rayinfra import` writes one from YAML."
        )
    checks.label_map(metadata.get("labels") or {})
    checks.annotation_map(metadata.get("annotations") or {})
    if (body["apiVersion"], body["kind"]) == ("v1", "Secret"):
        secret_values(body)
    return body


@frozen(kw_only=True)
class Manifest(Resource):
    """Any other object: a ConfigMap, a Secret, a volume claim, a RayService."""

    body: Mapping[str, Any] = field(kw_only=False, hash=False, repr=False)
    adopt: bool = False

    def __attrs_post_init__(self) -> None:
        check(self, "Manifest", body=_object)
        check_resource(self, adopt=checks.flag)
        if self.body.get("status"):
            raise DeclarationError(f"{self.address}: only the server writes status. Remove it.")

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def address(self) -> str:
        kind = self.body["kind"].lower()
        if kind in _TAKEN_PREFIXES:
            kind = f"{self.body['apiVersion'].split('/')[0].split('.')[0]}_{kind}"
        return f"{kind}.{self.name}"


def manifest_kind(manifest: Manifest) -> str:
    return f"{manifest.body['apiVersion']}/{manifest.body['kind']}"


def manifest_body(manifest: Manifest) -> dict[str, Any]:
    """The object, with the resource's labels and annotations in it."""
    metadata = dict(manifest.body["metadata"])
    for key, extra in (("labels", manifest.labels), ("annotations", manifest.annotations)):
        if extra:
            metadata[key] = {**(metadata.get(key) or {}), **extra}
    return {**manifest.body, "metadata": metadata}


def secret_values(body: Mapping[str, Any]) -> dict[str, bytes]:
    """What a Secret holds, from both `data` and `stringData`."""
    texts = checks.mapping(checks.text, checks.optional(checks.text))
    values = {}
    for key, encoded in texts(body.get("data") or {}).items():
        try:
            values[key] = base64.b64decode("".join((encoded or "").split()), validate=True)
        except ValueError:
            raise ValueError(f"data.{key} is not base64. Put plain text in stringData.") from None
    for key, plain in texts(body.get("stringData") or {}).items():
        values[key] = (plain or "").encode()
    return values
