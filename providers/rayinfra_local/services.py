"""The stored form of a service, and what has become of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder

from attrs import asdict, define, field, frozen

from rayinfra.provider import (
    CLUSTER,
    SERVICE,
    Body,
    Cluster,
    DeclarationError,
    Field,
    Live,
    Path,
    Release,
    Rendered,
    Service,
    ServiceParts,
)
from rayinfra_local.database import Row
from rayinfra_local.fields import manifest_field

_SERVE_PACKAGES = ("fastapi", "grpc", "starlette", "uvicorn")
# Every node would open the same port.
_FIXED_OPTIONS = (("proxy_location",), *((f"{p}_options", "port") for p in ("http", "grpc")))


@define
class ServiceState:
    # The endpoint's, for as long as the service exists.
    port: int = 0
    active: str = ""
    pending: str = ""
    applications: dict[str, str] = field(factory=dict)
    problem: str = ""
    # The generation whose config Serve has refused.
    refused: int = 0

    @classmethod
    def of(cls, service: Row) -> ServiceState:
        return cls(**service.state)


def runs(row: Row) -> bool:
    """A `Manifest` of a RayService has the same kind, and is only stored."""
    return row.kind == SERVICE and "apiVersion" not in row.body


@frozen
class LocalServices:
    render_cluster: Callable[[Cluster, str, Live | None], Rendered]
    check_cluster: Callable[[Rendered], None]

    def render(self, service: Service, config: Body, live: Live | None) -> Rendered:
        declared = Cluster(
            service.name, service.cluster, labels=service.labels, annotations=service.annotations
        )
        present = live and Live(CLUSTER, live.name, "", "", 0, body=live.body["cluster"])
        cluster = self.render_cluster(declared, service.name, present)
        options = {"strategy": service.rollout, "overrides": dict(service.overrides)}
        body: dict[str, Body] = {"cluster": cluster.body, "options": options, "config": config}
        body["release"] = asdict(Release())
        inert = ["overrides"] * bool(service.overrides) + [
            f"serve_options.{'.'.join(path)}"
            for path in _FIXED_OPTIONS
            if path[-1] in ((config.get(path[0]) or {}) if path[1:] else config)
        ]
        notes = (f"no effect on this machine: {', '.join(inert)}",) if inert else ()
        return Rendered(SERVICE, service.name, body, cluster.shape, (*cluster.notes, *notes))

    def check(self, rendered: Rendered, offline: bool = False) -> None:
        self.check_cluster(Rendered(CLUSTER, rendered.name, rendered.body["cluster"]))
        # Where the nodes will look.
        path = [*sys.path, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        if not offline and not all(
            PathFinder.find_spec(package, path) for package in _SERVE_PACKAGES
        ):
            raise DeclarationError(
                "Ray Serve is not installed on this machine. Run `pip install 'rayinfra[serve]'`."
            )

    def split(self, body: Body) -> ServiceParts:
        if "apiVersion" in body:
            return ServiceParts({}, {}, {})  # a `Manifest`, of which nothing runs
        release = Release(**body["release"])
        return ServiceParts(body["cluster"], body["options"], body["config"], release)

    def split_keys(self, keys: Body) -> tuple[Body, Body]:
        return keys.get("cluster") or {}, keys.get("options") or {}

    def join(self, body: Body, parts: ServiceParts) -> Body:
        return asdict(parts)

    def option(self, path: Path, live: Body) -> Field:
        return manifest_field(SERVICE, path)

    def release_of(self, cluster: Live) -> Release:
        return Release(**cluster.body.get("release", {}))
