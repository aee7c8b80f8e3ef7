"""Finding out, before the first write, whether all writes will be allowed."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rayinfra.provider import Forbidden
from rayinfra_kuberay.store.api import Api, Object, how_to_be_allowed

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str
    name: str = ""


def granted_by(rules: Iterable[Object], namespace: str) -> list[Permission]:
    return [
        Permission(verb, rule["apiGroups"][0], resource, namespace)
        for rule in rules
        for resource in rule["resources"]
        for verb in rule["verbs"]
    ]


def require(api: Api, permissions: Iterable[Permission], purpose: str, advice: str = "") -> None:
    def allowed(permission: Permission) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        attributes = {**permission._asdict(), "resource": resource, "subresource": subresource}
        review = api.call("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(review["status"]["allowed"])

    needed = sorted(set(permissions))
    with ThreadPoolExecutor(8) as pool:
        missing = [p for p, ok in zip(needed, pool.map(allowed, needed), strict=True) if not ok]
    if missing:
        listing = ", ".join(dict.fromkeys(f"{p.verb} {p.resource}" for p in missing))
        where = f" in namespace {missing[0].namespace}" if missing[0].namespace else ""
        raise Forbidden(
            f"{purpose} is forbidden: you cannot {listing}{where}. Nothing was written. "
            f"{how_to_be_allowed(all(p.namespace for p in missing))}{advice}."
        )
