"""What differs between a declared service and the live one, and what it takes to change that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from attrs import evolve, field, frozen

from rayinfra.kinds.service import serve_config
from rayinfra.kinds.service.progress import Progress
from rayinfra.kinds.service.rollout import Rollout, Verdict, judge
from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.live import CLUSTER, STAMP, ClusterStatus, Live, Shape
from rayinfra.lifecycle.stamps import Stamp, digest
from rayinfra.planning import admission, body_trees
from rayinfra.planning.admitted import ADMITTED, Admitted
from rayinfra.planning.diff import Diff, FieldChange, compare, is_size, shown, shrinks
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.protocols import Body, Dialect, Effect, Path, Rendered
from rayinfra.resources.services import IN_PLACE, Service, ray_release
from rayinfra.service_protocols import RendersServices, ServiceDialect, ServiceParts

CODE = "working_dir"
# A mark: what the server made of the cluster that the service describes.
_ADMITTED_CLUSTER = "admitted-cluster"


def services_of(dialect: Dialect) -> ServiceDialect:
    if not isinstance(dialect, RendersServices):
        raise DeclarationError("this provider runs no services. Use KubeRay or Local.")
    return dialect.services


@frozen
class Declared:
    service: Service
    rendered: Rendered
    ignored: Ignored
    # The BUNDLE of its local code.
    bundle: str
    # By --replace.
    renew: bool


@frozen
class Edit:
    # The live parts, with the changes in them. The release is still the old one.
    parts: ServiceParts
    shape: Shape
    fields: tuple[FieldChange, ...]
    # By field, a digest of both sides.
    digests: Mapping[str, str] = field(repr=False)
    verdict: Verdict
    bundle: str


def compare_service(
    dialect: Dialect, declared: Declared, live: Live, clusters: Sequence[Live]
) -> Edit:
    services, service, ignored = services_of(dialect), declared.service, declared.ignored
    old, wanted = services.split(live.body), services.split(declared.rendered.body)
    cluster_keys, option_keys = services.split_keys(live.stamp.fields if live.stamp else {})
    present = _as_cluster(live, old.cluster, cluster_keys)
    rendered = Rendered(CLUSTER, live.name, wanted.cluster, declared.rendered.shape)
    diff = compare(dialect, rendered, present, ignored)
    desired = dialect.comparable(CLUSTER, wanted.cluster)
    cluster: Body = Admitted.of(present).carried(old.cluster, desired, diff.edits)
    shape, fields = diff.shape or present.cluster.shape, list(diff.fields)
    digests = {".".join(root): edit for root, edit in diff.edits.items()}
    causes = [f.name for f in diff.fields if not _reaches_cluster(f, present.cluster.shape)]
    causes += [
        f"workers.{name}" for name in present.cluster.shape.workers if name not in shape.workers
    ]

    roots, suspends = [], False
    for path, before, after, root, _ in body_trees.differences(
        wanted.options, old.options, dict(option_keys)
    ):
        known = services.option(path, live.body)
        same = len({str(known.default if side is None else side) for side in (before, after)}) == 1
        if same or known.effect is Effect.IGNORED or ignored.covers(known.name):
            continue
        fields.append(FieldChange(".".join(known.name), shown(before, known), shown(after, known)))
        digests[fields[-1].name] = digest([before, after])
        roots.append(root)
        causes += [fields[-1].name] * (known.effect is Effect.RESTART)
        suspends |= known.effect is Effect.CAPACITY and bool(after)

    bundle = old.release.bundle if ignored.covers([CODE]) else declared.bundle
    if bundle != old.release.bundle:
        was, now = (name.rpartition("-")[2][:12] or None for name in (old.release.bundle, bundle))
        fields.append(FieldChange(CODE, was, now))
        digests[CODE] = digest([old.release.bundle, bundle])
        causes.append("its code")

    config = serve_config.edited(old.config, wanted.config, ignored)
    before, after = serve_config.by_name(old.config), serve_config.by_name(config)
    for path, one, other in serve_config.changes(before, after):
        fields.append(serve_config.field_change(path, one, other))
        digests[fields[-1].name] = digest([str(one), str(other)])

    causes += ["what --replace names"] * declared.renew
    running = current(dialect, live, clusters)
    ends_workers = False
    if running and not causes:
        # The platform leaves a cluster's bounds as they were, so they are held against it too.
        sizing = resizing(dialect, cluster, shape, running)
        fields += [f for f in sizing.fields if f.name not in {each.name for each in fields}]
        ends_workers = bool(sizing.shape and shrinks(running.cluster.shape, sizing.shape))
    in_place = service.rollout == IN_PLACE
    known_sizes, ray = Progress.of(live).deployments, ray_release(service)
    verdict = judge(before, after, causes, ends_workers, in_place, known_sizes, ray)
    active = [each for each in clusters if each.name == live.service.active]
    if suspends:
        verdict = evolve(verdict, rollout=Rollout.OUTAGE, cause="it is suspended")
    elif in_place and not verdict.new_cluster and outdated(dialect, live, active):
        verdict = Verdict(Rollout.OUTAGE, "an earlier apply did not get to replace its cluster")
    if verdict.new_cluster:
        cluster = with_counts(dialect, cluster, wanted.cluster, shape)
    elif running and shape.workers.keys() - present.cluster.shape.workers.keys():
        # To add a group, KubeRay writes the whole spec over the cluster's.
        cluster = with_counts(dialect, cluster, running.body, shape)
    options = body_trees.carried(old.options, wanted.options, roots)
    parts = ServiceParts(cluster, options, config, old.release)
    unmarked = tuple(
        evolve(f, effect=Effect.IN_PLACE) if f.forces_replacement else f for f in fields
    )
    return Edit(parts, shape, unmarked, digests, verdict, bundle)


def admitted_marks(
    dialect: Dialect, rendered: Rendered, sent: Body, stored: Live
) -> dict[str, str]:
    """So that no plan takes a webhook's change for a reason to roll out."""
    split = services_of(dialect).split
    wanted, before, after = (split(body).cluster for body in (rendered.body, sent, stored.body))
    present = _as_cluster(stored, after, {})
    known = Admitted.of(present)
    declared = admission.Declared(dialect, Rendered(CLUSTER, stored.name, wanted))
    learnt = declared.learn(before, after, known)
    return {} if learnt == known else {_ADMITTED_CLUSTER: learnt.marks(present)[ADMITTED]}


def current(dialect: Dialect, service: Live, clusters: Iterable[Live]) -> Live | None:
    """The cluster that has, or is to get, the version that the service's body describes."""
    services, status = services_of(dialect), service.service
    name, revision = status.pending or status.active, services.split(service.body).release.revision
    found = next((c for c in clusters if c.name == name and not c.deleting), None)
    return found if found and services.release_of(found).revision == revision else None


def outdated(dialect: Dialect, service: Live, clusters: Iterable[Live]) -> list[Live]:
    """The service's clusters that hold another version."""
    services = services_of(dialect)
    revision = services.split(service.body).release.revision
    own = (c for c in clusters if c.is_kept_by(service))
    return [cluster for cluster in own if services.release_of(cluster).revision != revision]


def resizing(dialect: Dialect, wanted: Body, shape: Shape, cluster: Live) -> Diff:
    """The bounds and fixed counts in which a live cluster differs from the service's body."""
    rendered = Rendered(CLUSTER, cluster.name, wanted, shape)
    return compare(dialect, rendered, cluster, _AllButSizes(cluster.cluster.shape))


def resized(dialect: Dialect, wanted: Body, shape: Shape, cluster: Live) -> Body | None:
    roots = resizing(dialect, wanted, shape, cluster).edits
    return _carried(dialect, cluster.body, wanted, roots) if roots else None


class _AllButSizes(Ignored):
    def __init__(self, shape: Shape) -> None:
        self._groups = shape.workers

    def covers(self, name: Sequence[str], path: Path = ()) -> bool:
        return not (is_size(tuple(name)) and name[1] in self._groups)


def _as_cluster(service: Live, body: Body, keys: Body) -> Live:
    """The cluster that a service describes, so that one comparison serves both."""
    stamp = Stamp("", service.name, CLUSTER, service.name, fields=dict(keys))
    status = ClusterStatus(service.service.shape)
    marks = {STAMP: stamp.encode(), ADMITTED: service.marks.get(_ADMITTED_CLUSTER, "")}
    return replace(
        service, kind=CLUSTER, generation=0, marks=marks, cluster_status=status, body=body
    )


def _carried(dialect: Dialect, body: Body, source: Body, roots: Iterable[Path]) -> Body:
    return body_trees.carried(body, dialect.comparable(CLUSTER, source), roots)


def _reaches_cluster(change: FieldChange, shape: Shape) -> bool:
    """Whether a running cluster can take it. KubeRay starts a new one for any other edit."""
    name = tuple(change.name.split("."))
    if change.forces_replacement:
        return False
    if name[0] == "workers":
        return name[1] not in shape.workers or is_size(name)
    return name[0] in ("labels", "annotations")


def with_counts(dialect: Dialect, cluster: Body, source: Body, shape: Shape) -> Body:
    """With the `replicas` of `source`, which under autoscaling are no change."""

    def counts() -> Iterator[Path]:
        for path, _ in body_trees.leaves(dialect.comparable(CLUSTER, source)):
            name: Any = dialect.field(CLUSTER, path, cluster).name
            if is_size(name) and name[2] == "replicas" and name[1] in shape.workers:
                yield path

    return _carried(dialect, cluster, source, counts()) if shape.autoscaling else cluster
