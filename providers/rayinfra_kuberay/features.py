"""What a KubeRay version has: read from the server's schema, or offline from a table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from attrs import field, frozen

from rayinfra.provider import DeclarationError
from rayinfra_kuberay import field_types
from rayinfra_kuberay.store.objects import dig

Release = tuple[int, int]

OLDEST, NEWEST = (1, 4), (1, 8)
# The fields that each release added, below a RayCluster's or a RayJob's spec.
_ADDED: dict[Release, tuple[str, ...]] = {
    (1, 5): (
        "authOptions",
        "deletionStrategy",
        "headGroupSpec.labels",
        "headGroupSpec.resources",
        "workerGroupSpecs.labels",
        "workerGroupSpecs.resources",
    ),
    (1, 6): (
        "upgradeStrategy",
        "authOptions.enableK8sTokenAuth",
        "authOptions.secretName",
        "deletionStrategy.deletionRules.condition.jobDeploymentStatus",
        "preRunningDeadlineSeconds",
    ),
    (1, 7): (
        "networkPolicy",
        "autoscalerOptions.args",
        "autoscalerOptions.command",
        "gcsFaultToleranceOptions.backend",
        "gcsFaultToleranceOptions.storage",
        "headGroupSpec.ingressOptions",
        "historyServerOptions",
        "tlsOptions",
        "workerGroupSpecs.priority",
    ),
    (1, 8): (
        "idleSuspend",
        "gcsFaultToleranceOptions.activePassiveHeadOptions",
        "historyServerOptions.collectorOptions.securityContext",
        "idleTerminationOptions",
        "workerGroupSpecs.labelRefs",
        "workerGroupSpecs.scaleStrategy.scaleGate",
    ),
}
_ADDED_TO_SERVICES: dict[Release, tuple[str, ...]] = {
    (1, 5): ("rayClusterDeletionDelaySeconds", "upgradeStrategy.clusterUpgradeOptions"),
    (1, 6): ("managedBy",),
    (1, 7): ("suspend",),
    (1, 8): ("upgradeStrategy.clusterUpgradeOptions.gatewayRef",),
}
_REMOVED: dict[Release, tuple[str, ...]] = {(1, 5): ("deletionPolicy",)}


@frozen
class Features:
    release: Release
    token_auth: bool
    # The schemas of the installed RayCluster, RayJob and RayService, by kind.
    schemas: Mapping[str, Any] = field(factory=dict, repr=False)
    # No version was named, so no field is held against one.
    any_version: bool = False

    @classmethod
    def of_version(cls, version: str | None) -> Features:
        if version is None:
            return cls(NEWEST, token_auth=True, any_version=True)
        match = re.fullmatch(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version)
        release = (int(match[1]), int(match[2])) if match else (0, 0)
        if not match or not OLDEST <= release <= NEWEST:
            raise DeclarationError(
                f"KubeRay {version} is not a version that rayinfra knows. "
                f"Give one from {_dotted(OLDEST)} to {_dotted(NEWEST)}."
            )
        return cls(release, token_auth=release > (1, 5) or (release == (1, 5) and match[3] != "0"))

    @classmethod
    def of_openapi(cls, document: Mapping[str, Any]) -> Features:
        schemas = {
            kind: dig(document, "components", "schemas", f"io.ray.v1.{kind}") or {}
            for kind in ("RayCluster", "RayJob", "RayService")
        }
        cluster, job, _ = (
            dig(s, "properties", "spec", "properties") or {} for s in schemas.values()
        )
        has = [r for r, added in _ADDED.items() if {*added} & {*cluster, *job}]
        return cls(max(has, default=OLDEST), "authOptions" in cluster, schemas)

    def at_least(self, major: int, minor: int) -> bool:
        return self.release >= (major, minor)

    @property
    def label(self) -> str:
        return f"KubeRay {_dotted(self.release)}"

    @property
    def start_deadline(self) -> bool:
        return self.at_least(1, 6)

    @property
    def deletion_rules(self) -> bool:
        """1.5 has the field too, but behind a gate that is off by default and cannot be seen."""
        return self.at_least(1, 6)

    @cached_property
    def _shapes(self) -> dict[str, Any]:
        return {kind: field_types.of_schema(schema) for kind, schema in self.schemas.items()}

    def problems(self, body: Mapping[str, Any]) -> Iterator[str]:
        """The fields of a RayCluster, a RayJob or a RayService that this version would drop."""
        if shape := self._shapes.get(body["kind"]):
            yield from map(self._dropped, field_types.check({"spec": body["spec"]}, shape))
        elif not self.any_version:
            own = _ADDED_TO_SERVICES if body["kind"] == "RayService" else _ADDED
            yield from self._against_table(body["spec"], "spec", own)
            for key in ("rayClusterSpec", "rayClusterConfig"):
                yield from self._against_table(dig(body, "spec", key), f"spec.{key}", _ADDED)

    def _dropped(self, path: str) -> str:
        return (
            f"{self.label} has no field {path}, and would drop it. Check its spelling, remove it, "
            "or use a KubeRay that has it."
        )

    def _against_table(
        self, spec: Any, where: str, added: Mapping[Release, tuple[str, ...]]
    ) -> Iterator[str]:
        missing = [
            *(path for r, paths in added.items() if r > self.release for path in paths),
            *(path for r, paths in _REMOVED.items() if r <= self.release for path in paths),
            *(() if self.token_auth else ("authOptions",)),
        ]
        for path in dict.fromkeys(missing):
            if _has(spec, path.split(".")):
                yield self._dropped(f"{where}.{path}")


def _dotted(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def _has(tree: Any, keys: list[str]) -> bool:
    if isinstance(tree, list):
        return any(_has(item, keys) for item in tree)
    return not keys or (
        isinstance(tree, dict) and keys[0] in tree and _has(tree[keys[0]], keys[1:])
    )
