"""What a provider adds to run services. One that lacks it still runs all else.

A service is an object of the kind SERVICE. The platform keeps a cluster for it, whose `controller`
is the service, and sends Serve's config there. Given a new `revision`, it starts another cluster,
and moves the traffic once all applications run. With `rollout="in_place"` it starts one only when
there is none.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

from attrs import field, frozen

from rayinfra.lifecycle.live import Live
from rayinfra.protocols import Body, Field, Path, Rendered
from rayinfra.resources.services import Service

# A verb for `Backend.authorize`: what `abandon_rollout` needs beyond an update.
ABANDON = "abandon"


@frozen
class Release:
    """What apply adds to a service's cluster. No declaration has it."""

    revision: str = ""
    # The BUNDLE that every node has at the config's CODE_URI.
    bundle: str = ""
    bundle_size: int = 0


@frozen
class ServiceParts:
    # A body of the kind CLUSTER, with the service's labels and annotations.
    cluster: Body = field(repr=False)
    # All else that the platform reads.
    options: Body = field(repr=False)
    config: Body = field(repr=False)
    release: Release = Release()


class ServiceDialect(Protocol):
    def render(self, service: Service, config: Body, live: Live | None) -> Rendered:
        """With no release. The service's `env` is in `config` and in its cluster by now."""

    def check(self, rendered: Rendered, offline: bool = False) -> None:
        """Refuse what the platform would reject or drop; unless `offline`, also what it lacks."""

    def split(self, body: Body) -> ServiceParts: ...

    def split_keys(self, keys: Body) -> tuple[Body, Body]:
        """A stamp's `fields`, as those of the cluster and those of the options."""

    def join(self, body: Body, parts: ServiceParts) -> Body:
        """A copy of `body` that has these parts."""

    def option(self, path: Path, live: Body) -> Field:
        """Its effect is RESTART if it takes a new cluster, and CAPACITY if it suspends."""

    def release_of(self, cluster: Live) -> Release: ...


@runtime_checkable
class RendersServices(Protocol):
    """A `Dialect` may also have this."""

    @property
    def services(self) -> ServiceDialect: ...


@runtime_checkable
class RunsServices(Protocol):
    """A `Backend` has this if its dialect renders services."""

    def read_bundle(self, name: str) -> bytes: ...

    def abandon_rollout(self, service: Live, body: Body, marks: Mapping[str, str]) -> Live:
        """Go back to the body of the active cluster, and start no other cluster for that."""

    def serve_tunnel(self, service: Live) -> AbstractContextManager[str]:
        """A URL on loopback for the service's endpoint."""
