"""Clusters: their shape, and the three ways to come by one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources import checks
from rayinfra.resources.base import Resource, check_resource
from rayinfra.resources.checks import Declared, check, optional
from rayinfra.resources.pods import Head, Node, SecretRef, WorkerGroup, bounds, env_map
from rayinfra.resources.units import Duration
from rayinfra.resources.volumes import Volume, mounted, volume_list

_VERSION_IN_TAG = re.compile(r":(2\.\d+\.\d+)[^/:]*(@.*)?$")
_cluster_name = checks.name(53)
_DEFAULT_HEAD = Head()
_SPEC_CHECKS: dict[str, checks.Check] = {
    "image": optional(checks.word),
    "ray_version": optional(checks.word),
    "head": checks.instance(Head),
    "workers": checks.sequence(checks.instance(WorkerGroup)),
    "env": env_map,
    "image_pull_secrets": checks.sequence(checks.subdomain),
    "autoscaling": optional(checks.flag),
    "auth": optional(checks.matching("token|disabled", '"token" or "disabled"')),
    "overrides": checks.document,
    "volumes": volume_list,
}


@frozen(kw_only=True)
class ClusterSpec(Declared):
    """The shape of a cluster: a value, not a resource."""

    image: str | None = field(default=None, kw_only=False)
    ray_version: str | None = None
    head: Head = _DEFAULT_HEAD
    workers: Sequence[WorkerGroup] = ()
    env: Mapping[str, str | SecretRef] = field(factory=dict, hash=False, repr=False)
    image_pull_secrets: Sequence[str] = ()
    autoscaling: bool | None = None
    auth: Literal["token", "disabled"] | None = None
    overrides: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    volumes: Sequence[Volume] = ()

    def __attrs_post_init__(self) -> None:
        check(self, "ClusterSpec", **_SPEC_CHECKS)
        for node in nodes(self):
            mounted(self.volumes, node.volumes)
        seen = set()
        for group in self.workers:
            if group.name.lower() in seen:
                raise DeclarationError(
                    f"ClusterSpec: two worker groups are named {group.name!r}. Rename one."
                )
            seen.add(group.name.lower())
            if group.idle_timeout is not None and not autoscales(self):
                raise DeclarationError(
                    f"WorkerGroup({group.name!r}): idle_timeout needs autoscaling. Give the group "
                    "a max_replicas above its min_replicas, or remove idle_timeout."
                )


def nodes(spec: ClusterSpec) -> tuple[Node, ...]:
    return (spec.head, *spec.workers)


def volumes_of(spec: ClusterSpec) -> list[Volume]:
    return [*spec.volumes, *(volume for node in nodes(spec) for volume in node.volumes)]


def autoscales(spec: ClusterSpec) -> bool:
    if spec.autoscaling is not None:
        return spec.autoscaling
    return any(least != most for _, least, most in map(bounds, spec.workers))


def auth_mode(spec: ClusterSpec, live: str | None = None) -> str:
    """A cluster that exists keeps the mode that its spec omits."""
    return spec.auth or live or "token"


def ray_version(spec: ClusterSpec) -> str | None:
    """The declared version, else the one in the tag of the head's image."""
    if spec.ray_version:
        return spec.ray_version
    match = _VERSION_IN_TAG.search(spec.head.image or spec.image or "")
    return match[1] if match else None


_spec = checks.instance(ClusterSpec)
_lifetime = optional(checks.duration)


@frozen(kw_only=True)
class Cluster(Resource):
    """A cluster that this stack owns, live under this name."""

    name: str = field(kw_only=False)
    spec: ClusterSpec = field(kw_only=False)
    ttl: Duration | None = None
    idle_ttl: Duration | None = None
    force_ttl: bool = False
    suspend: bool = False
    adopt: bool = False

    def __attrs_post_init__(self) -> None:
        check_resource(
            self,
            name=_cluster_name,
            spec=_spec,
            ttl=_lifetime,
            idle_ttl=_lifetime,
            force_ttl=checks.flag,
            suspend=checks.flag,
            adopt=checks.flag,
        )
        if self.force_ttl and self.ttl is None:
            raise DeclarationError(f"{self.address}: force_ttl needs a ttl. Add one, or remove it.")
        if self.prevent_destroy and (self.ttl, self.idle_ttl) != (None, None):
            raise DeclarationError(
                f"{self.address}: prevent_destroy contradicts its ttl or idle_ttl. Keep one."
            )

    @property
    def address(self) -> str:
        return f"cluster.{self.name}"


@frozen(kw_only=True)
class SharedCluster(Resource):
    """A claim on the cluster that all equal specs in the namespace share."""

    name: str = field(kw_only=False)
    spec: ClusterSpec = field(kw_only=False)
    idle_ttl: Duration = "30m"
    scope: str | None = None
    count: int = 1

    def __attrs_post_init__(self) -> None:
        check_resource(
            self,
            name=_cluster_name,
            spec=_spec,
            idle_ttl=checks.duration,
            scope=optional(checks.text),
            count=checks.count(1),
        )

    @property
    def address(self) -> str:
        return f"shared_cluster.{self.name}"


@frozen(kw_only=True)
class ExistingCluster(Resource):
    """Someone else's cluster: used, never changed."""

    name: str = field(kw_only=False)

    def __attrs_post_init__(self) -> None:
        check_resource(self, name=checks.name(63))
        if self.labels or self.annotations:
            raise DeclarationError(
                f"{self.address}: an ExistingCluster is never changed, so it takes no labels or "
                "annotations. Remove them, or adopt it with Cluster(adopt=True)."
            )

    @property
    def address(self) -> str:
        return f"cluster.{self.name}"


AnyCluster = Cluster | SharedCluster | ExistingCluster
