"""What a provider is. Providers translate and store; the core decides.

A `Provider` is the value that users pass to a stack. It gives a `Dialect`, which is pure, and
opens a `Backend`, which talks to the target.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import StrEnum
from typing import Any, Protocol, cast, runtime_checkable

from attrs import field, frozen

from rayinfra.capacity.demand import Demand
from rayinfra.capacity.room import Machine, Room
from rayinfra.lifecycle.live import Live, Shape
from rayinfra.lifecycle.stamps import Stage
from rayinfra.lifecycle.store import Launcher, Store
from rayinfra.resources.clusters import Cluster, SharedCluster
from rayinfra.resources.jobs import Job
from rayinfra.resources.manifests import Manifest
from rayinfra.resources.references import Reference, references

Body = Mapping[str, Any]
# The keys that lead to a value in a body. An item of a list is "[its name]", or else "[0]".
Path = tuple[str, ...]
OnChange = Callable[[Sequence[Live], Sequence[Live]], None]

# Rules that a platform may carry out by itself. A stage's is "on_success.<target>" and so on.
TIMEOUT, RETRIES = "timeout", "retries"


class Effect(StrEnum):
    """What it takes to change a field of a live object."""

    IN_PLACE = "in place"
    CAPACITY = "capacity"
    RESTART = "forces replacement"
    # Another controller writes the field.
    IGNORED = "ignored"


@frozen
class Field:
    """What a provider knows about a path in its bodies.

    `name` is in the user's terms, alike on every provider: ("head", "image"), ("labels", "team"),
    ("workers", "gpu", "max_replicas"), ("workers", "gpu", "limits", "cpu"), ("suspend",). The path
    of a whole worker group is named ("workers", "gpu"), with the effect of adding or removing it.
    """

    name: Path
    effect: Effect
    # What an absent value stands for.
    default: Any = None
    sensitive: bool = False
    quantity: bool = False


@frozen
class Rendered:
    """A resource in the provider's form, without marks."""

    kind: str
    name: str
    body: Body = field(repr=False)
    # Of the cluster, or of the job's own.
    shape: Shape | None = None
    # Settings that have no effect by the provider's nature, and warnings.
    notes: tuple[str, ...] = ()
    # The rules that the platform carries out by itself. All others are left to the core.
    native: frozenset[str] = frozenset()


@frozen
class Submission:
    """What the core has decided about one submission of a job."""

    name: str
    on_success: tuple[Stage, ...]
    on_failure: tuple[Stage, ...]
    # The live name of the cluster to run on; empty if the job has its own.
    cluster_name: str = ""
    # That cluster's body, live or rendered. None if it is not known.
    cluster_body: Body | None = field(default=None, repr=False)
    # The BUNDLE that holds the job's local folder, and its size. In a plan, the size is 0.
    bundle: str = ""
    bundle_size: int = 0
    # For the pods that it makes.
    pod_labels: Mapping[str, str] = field(factory=dict)


class Dialect(Protocol):
    """The pure half of a provider. It raises `DeclarationError` for what cannot work.

    It may also have these, if its target is as particular as Kubernetes:

    - `equivalent(body, path, live, declared) -> bool`: whether two unequal values mean the same
      there. None is absent. Without it, empty always equals absent.
    - `room_for_marks(rendered) -> int`: how many bytes of marks the object can take.
    - `secret_keys(rendered)`: each (Secret, key, its use in words) that it cannot start without.
    """

    @property
    def code_limit(self) -> int:
        """The largest zipped `working_dir`, in bytes."""

    @property
    def platform(self) -> str:
        """Who carries out the `native` rules, for the plan: "KubeRay"."""

    @property
    def sweeper(self) -> str:
        """Who carries out the other rules: "the reaper"."""

    @property
    def resolves_secrets_itself(self) -> bool:
        """Whether a `SecretRef` can name a Secret that no stack declared."""

    def render_cluster(
        self, cluster: Cluster | SharedCluster, name: str, live: Live | None
    ) -> Rendered:
        """`live` is the object that it will be compared with, whose omitted `auth` stays."""

    def render_job(self, job: Job, submission: Submission) -> Rendered: ...

    def render_manifest(self, manifest: Manifest) -> Rendered: ...

    def check(self, rendered: Rendered) -> None:
        """Refuse what the platform would reject or drop. Called for all that will be written."""

    def comparable(self, kind: str, body: Body) -> Body:
        """The part of a rendered or live body that a plan compares, with its paths unchanged.

        Of a job, that is only what can change after it was submitted.
        """

    def field(self, kind: str, path: Path, live: Body) -> Field: ...

    def export(self, rendered: Rendered, marks: Mapping[str, str]) -> Sequence[Body]:
        """The documents that `rayinfra render` prints."""

    def export_bundle(self, name: str, marks: Mapping[str, str], data: bytes) -> Sequence[Body]: ...


@frozen
class Target:
    # The first line of a plan.
    description: str
    # Differs between any two places that a stack could be applied to.
    identity: str
    # The namespace.
    home: str = ""


@frozen
class Obstacle:
    """Why something has not started. A fatal one will not pass by itself."""

    message: str
    fatal: bool = False


@frozen
class Connection:
    """How this process reaches a cluster."""

    name: str
    # For `ray.init`.
    address: str
    dashboard_url: str
    token: str | None = field(default=None, repr=False)
    # A service's endpoint.
    url: str | None = None


class Reaper(Protocol):
    """A sweeper that has to be installed. No stack owns it."""

    @property
    def name(self) -> str: ...

    def installed(self) -> bool: ...

    def pending(self) -> str:
        """Why it has to be installed or updated; empty if it is in place."""

    def authorize(self) -> None:
        """Raise `Forbidden` unless the caller may install it."""

    def install(self) -> None: ...

    def obstacles(self) -> Sequence[Obstacle]:
        """What keeps it from being ready; nothing once it is."""

    def admit(self, name: str, body: Body) -> None:
        """Let it ask Ray on a cluster, which need not exist yet."""

    def uninstall(self) -> bool:
        """Remove it. False if it was not there."""


@frozen
class ReaperHealth:
    # What is gone or broken, until an apply repairs it.
    faults: tuple[str, ...] = ()
    # Why it is not ready.
    obstacles: tuple[str, ...] = ()
    # When it last went through all objects, and what has failed in or since that sweep.
    swept_at: float | None = None
    trouble: str = ""


@runtime_checkable
class MonitoredReaper(Protocol):
    """A `Reaper` may also have this, for `status`."""

    def health(self) -> ReaperHealth | None:
        """None if there is no trace of it."""


class Backend(Store, Protocol):
    """An open provider. Reading writes nothing, not even a folder."""

    @property
    def target(self) -> Target: ...

    @property
    def dialect(self) -> Dialect: ...

    @property
    def reaper(self) -> Reaper | None:
        """None if nothing is to be installed."""

    def authorize(self, needs: Collection[tuple[str, str]]) -> None:
        """Raise `Forbidden` unless the caller may do each (verb, kind): create, update, delete."""

    def create(self, rendered: Rendered, marks: Mapping[str, str]) -> Live:
        """`Conflict` if the name is taken."""

    def update(self, live: Live, body: Body, marks: Mapping[str, str]) -> Live:
        """Write an edited copy of `live.body`, and set marks, in one step."""

    def create_bundle(self, name: str, marks: Mapping[str, str], data: bytes) -> Live:
        """Store a zip as a BUNDLE, or finish doing so, and write `marks` to it in any case."""

    def count_workers(self, cluster: Live, groups: Collection[str]) -> int:
        """How many workers of these groups exist, those that are ending included."""

    def watch(self, kind: str, on_change: OnChange, stop: threading.Event) -> None:
        """Call `on_change(changed, deleted)`, first with all that exist, until `stop` is set."""

    def obstacles(self, live: Live) -> Sequence[Obstacle]:
        """Why a cluster or job is not getting on. Called every second, so it must be cheap."""

    def logs(self, job: Live, follow_until: threading.Event | None = None) -> Iterator[str]:
        """The job's log, line by line, even after its cluster is gone.

        Given an event, it waits for the log to begin and follows it, until it ends or the event
        is set. The lines that exist by then are still given.
        """

    def tunnel(self, cluster: Live, port: int = 0) -> AbstractContextManager[Connection]:
        """Make the cluster reachable on loopback, its dashboard at `port` if that is given."""

    def close(self) -> None: ...


@runtime_checkable
class Delegating(Launcher, Protocol):
    """A backend that jobs can be handed over to. Something on its target calls `advance`."""

    def check_handing_over(self, rendered: Sequence[Rendered]) -> None:
        """Raise, and write nothing, unless the caller may have these created later.

        A target that changes what is written also has `try_out(rendered)`, which gives the body
        that would be stored, or None if the name is taken.
        """

    def template(self, rendered: Rendered) -> Body:
        """All that `create_from` needs to create it, as JSON."""

    def grant_templates(self) -> None:
        """Let whoever starts waiting runs use the templates that are stored now, and no others."""


@runtime_checkable
class Provider(Protocol):
    """Its class is registered, under `name`, in the entry point group "rayinfra.providers"."""

    @property
    def name(self) -> str: ...

    def with_options(self, **options: str) -> Provider:
        """A copy with command-line flags applied. `DeclarationError` for a flag that it lacks."""

    def offline(self, version: str | None = None, exporting: bool = False) -> Dialect:
        """The dialect for `validate`, or with `exporting` for `render`, at that version."""

    def open(self) -> Backend: ...


class Measuring(Protocol):
    """What a `Dialect` may add. Without it, a plan knows only the CPUs and GPUs of a `Shape`."""

    def demand(self, stored: Rendered | Live) -> Demand:
        """rayinfra's own objects come without a body: a RECORD, a BUNDLE and the "reaper"."""

    def label_pods(self, body: Body, labels: Mapping[str, str]) -> Body:
        """A copy of a new object's body, whose Ray pods have these labels too."""


class Surveyor(Protocol):
    """What a `Backend` may have as its `surveyor`. Without one, no limit or price is known."""

    def room(self) -> Room:
        """Without the machines. What cannot be read is listed in it, and raises nothing."""

    def machines(self) -> Sequence[Machine]:
        """Asked for only if pods are to be made, since there may be thousands."""

    def held(self, cluster: Live) -> Demand:
        """The pods that exist, of a cluster whose demand is `refused`."""


def surveyor_of(backend: Backend) -> Surveyor | None:
    return getattr(backend, "surveyor", None)


def room_of(backend: Backend) -> Room:
    surveyor = surveyor_of(backend)
    return surveyor.room() if surveyor else Room()


def demand_of(dialect: Dialect, stored: Rendered | Live) -> Demand:
    if hasattr(dialect, "demand"):
        return cast(Measuring, dialect).demand(stored)
    if isinstance(stored, Live):
        return Demand.of_shape(stored.cluster.shape) if stored.cluster_status else Demand()
    return Demand(cluster=Demand.of_shape(stored.shape) if stored.shape else None)


def references_of(dialect: Dialect, body: Body) -> set[Reference]:
    """A dialect whose bodies do not name objects as Kubernetes does has `references` of its own."""
    return set(getattr(dialect, "references", references)(body))
