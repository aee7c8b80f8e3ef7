"""Planning a service."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from attrs import evolve, fields, frozen

from rayinfra.capacity.usage import Use
from rayinfra.kinds.cluster.planning import CLUSTER_FIELDS
from rayinfra.kinds.job.changes import KeptRun
from rayinfra.kinds.named_object import planning as named_object
from rayinfra.kinds.named_object.planning import ObjectChange, ObjectRemoval
from rayinfra.kinds.references import replaced_volume
from rayinfra.kinds.service import serve_config, wording
from rayinfra.kinds.service.edit import (
    Declared,
    Edit,
    compare_service,
    current,
    services_of,
    with_counts,
)
from rayinfra.kinds.service.progress import Progress, is_service, looks_healthy
from rayinfra.kinds.service.rollout import Rollout, Verdict
from rayinfra.kinds.service.serve_config import Outputs
from rayinfra.lifecycle import outputs
from rayinfra.lifecycle.bundles import attachment_marks
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, ROLLOUT, SERVICE, STAMP, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.stamps import digest
from rayinfra.planning.changes import CREATES, Action
from rayinfra.planning.context import Context
from rayinfra.planning.diff import Diff, flat_fields, with_policies
from rayinfra.planning.ignore_changes import NOT_FIELDS, Ignored
from rayinfra.planning.stack_labels import with_pod_labels
from rayinfra.planning.write_checks import check_write
from rayinfra.protocols import Body, Dialect, Rendered
from rayinfra.resources.outputs import UNKNOWN, references
from rayinfra.resources.services import Service, applications
from rayinfra.service_protocols import ABANDON, Release

_FIELDS = (CLUSTER_FIELDS | {each.name for each in fields(Service)}) - NOT_FIELDS - {"cluster"}


@frozen(kw_only=True, repr=False)
class ServiceChange(ObjectChange):
    declared: Declared
    zipped: Callable[[], bytes]
    # None if it is created, or only adopted.
    edit: Edit | None = None
    # The jobs whose outputs it takes, and that have yet to run.
    unknown: frozenset[str]
    pod_labels: Mapping[str, str]

    @property
    def verdict(self) -> Verdict:
        return self.edit.verdict if self.edit else Verdict()

    def permissions(self) -> Iterable[tuple[str, str]]:
        needs = [*super().permissions(), ("update", SERVICE)]
        if self.action in CREATES:
            needs.append(("delete", SERVICE))  # if it fails
        if self.edit and self.edit.fields:
            needs += [(ABANDON, SERVICE), ("update", CLUSTER), ("delete", CLUSTER)]
        return [*needs, *((verb, BUNDLE) for verb in ("create", "update", "delete"))]

    def fingerprint(self) -> object:
        edit = self.edit and [self.edit.digests, self.verdict.rollout]
        return [super().fingerprint(), self.declared.bundle, edit]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return _attributes(dialect, self.rendered.body)

    def data(self) -> Mapping[str, Any]:
        return {**super().data(), "rollout": self.verdict.rollout.value}

    def footprint(self, context: Context) -> Iterable[Use]:
        before = [self.live] if self.live else []
        edit, live = self.edit, self.live
        resized = edit and live and (edit.shape != live.service.shape or edit.verdict.new_cluster)
        if self.action not in CREATES and not resized:
            return [Use(before, before)]
        second = self.verdict.rollout is Rollout.NEW_CLUSTER
        dialect, after = context.dialect, self.rendered
        running = live and edit and current(dialect, live, context.snapshot.all(CLUSTER))
        if edit and running and not edit.verdict.new_cluster:  # the autoscaler's counts stay
            cluster = with_counts(dialect, edit.parts.cluster, running.body, edit.shape)
            body = services_of(dialect).join(after.body, evolve(edit.parts, cluster=cluster))
            after = evolve(after, body=body)
        return [Use(before, [after], meanwhile=before * second)]

    def headline(self, usual: str) -> str:
        return "will be rolled out" if self.verdict.rollout is not Rollout.NONE else usual

    def documents(self, dialect: Dialect, bundle_sizes: dict[str, int]) -> Iterable[Body]:
        bundle, size = self.declared.bundle, 0
        if bundle:
            marks = attachment_marks(self.stamp, bundle)
            yield from dialect.export_bundle(bundle, marks, self.zipped())
            size = len(self.zipped())
        rendered = with_code(dialect, self.rendered, bundle, size)
        rendered = with_pod_labels(dialect, rendered, self.pod_labels)
        yield from dialect.export(rendered, {STAMP: self.stamp.encode(), **Progress().marks()})

    def left_undone(self) -> Iterable[str]:
        unknown = [f"takes an output of {job}, which is not filled in" for job in self.unknown]
        return [*super().left_undone(), *sorted(unknown)]


@frozen(kw_only=True, repr=False)
class ServiceRemoval(ObjectRemoval):
    def permissions(self) -> Iterable[tuple[str, str]]:
        return [*super().permissions(), ("delete", BUNDLE)]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return _attributes(dialect, self.live.body)

    def data(self) -> Mapping[str, Any]:
        return {**super().data(), "rollout": Rollout.OUTAGE.value}


def _attributes(dialect: Dialect, body: Body) -> Mapping[str, Any]:
    parts = services_of(dialect).split(body)
    config = serve_config.leaves(serve_config.by_name(parts.config))
    return {
        **flat_fields(dialect, CLUSTER, parts.cluster),
        **{".".join(path): serve_config.shown(path, value) for path, value in config},
    }


def with_code(dialect: Dialect, rendered: Rendered, bundle: str, size: int) -> Rendered:
    if not bundle:
        return rendered
    services = services_of(dialect)
    parts = evolve(services.split(rendered.body), release=Release("", bundle, size))
    return evolve(rendered, body=services.join(rendered.body, parts))


def render(
    dialect: Dialect, service: Service, has_code: bool, values: Outputs, live: Live | None
) -> Rendered:
    config = serve_config.config_of(service, has_code, values)
    return services_of(dialect).render(serve_config.with_env_in_nodes(service), config, live)


def outputs_taken(service: Service) -> dict[str, set[str]]:
    """The keys, by the address of their job."""
    taken: dict[str, set[str]] = {}
    for output in references([service.env, *(app.args for app in applications(service))]):
        taken.setdefault(output.address, set()).add(output.key)
    return taken


def _with_top_file(zipped: Callable[[], bytes]) -> bytes:
    """With a file at its top, since Ray strips a lone top folder from a zip that a URI names."""
    data = io.BytesIO(zipped())
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr(zipfile.ZipInfo(".rayinfra"), b"")
    return data.getvalue()


def plan(context: Context, service: Service) -> ServiceChange:
    dialect, address = context.dialect, service.address
    services, live = services_of(dialect), context.snapshot.find(SERVICE, service.name)
    running = live if live and live.service_status and not live.deleting else None
    code, taken = context.code.get(address), outputs_taken(service)
    # The records of the runs that have succeeded, and stand.
    records = {
        job: run.runs.record
        for job in taken
        if isinstance(run := context.planned[job], KeptRun) and not (run.wait or run.unrecorded)
    }
    values = {
        job: outputs.latest(records[job]) if job in records else dict.fromkeys(keys, UNKNOWN)
        for job, keys in taken.items()
    }
    rendered = render(dialect, service, code is not None, values, running)
    bundle = f"rayinfra-code-{digest([SERVICE, service.name, code.digest], 32)}" if code else ""
    ignored, renew = Ignored(service, _FIELDS), address in context.options.replace
    # Serve's config is compared as a whole, so the stamp needs none of its keys.
    bare = services.render(serve_config.with_env_in_nodes(service), {}, running)
    change = ServiceChange.as_declared(
        context,
        rendered,
        context.stamp(service, bare),
        ignored,
        declared=Declared(service, rendered, ignored, bundle, renew),
        zipped=cache(partial(_with_top_file, context.zipped(address))),
        unknown=frozenset(taken.keys() - records.keys()),
        pod_labels=context.graph.pod_labels(address),
    )
    change = _update(context, change, running) if running else _create(context, change)
    if change.action is Action.NO_OP:
        return change
    services.check(rendered, context.offline)
    check_write(context, rendered, change.stamp)
    return evolve(change, notes=(*rendered.notes, *change.notes))


def _create(context: Context, change: ServiceChange) -> ServiceChange:
    live, action, reason = change.live, Action.CREATE, ""
    if live and live.deleting:
        reason = "the earlier one is still being deleted"
    elif live:
        if not context.owns(live):
            named_object.check_adoption(context, change.address, False, live, [])
        action, reason = Action.REPLACE, "its Manifest was only stored here"
    summary = wording.of_service(change.declared.service)
    return evolve(change, action=action, reason=reason, summary=summary)


def _update(context: Context, change: ServiceChange, live: Live) -> ServiceChange:
    service, clusters = change.declared.service, list(context.snapshot.all(CLUSTER))
    owned = context.owns(live)
    edit = compare_service(context.dialect, change.declared, live, clusters if owned else ())
    if not owned:
        differing = [each.name for each in edit.fields]
        named_object.check_adoption(context, change.address, service.adopt, live, differing)
        return evolve(change, action=Action.UPDATE, reason="adopt: it is only stamped")
    old, verdict = stamp_of(live), edit.verdict
    diff, stamp = with_policies(Diff(edit.fields), change.stamp, old, change.ignored)
    change = evolve(change, stamp=stamp, edit=edit, needed=old.depends_on)
    if volume := replaced_volume(context, live):
        raise PlanError(
            f"{change.address} mounts {volume}, which this plan would replace, and no rollout can "
            "do that. Give the new volume another name; or, for an outage, first run "
            f"`rayinfra destroy --force --target {change.address}`."
        )
    if verdict.rollout is Rollout.OUTAGE and (verdict.new_cluster or change.declared.renew):
        context.refuse_if_protected(change.address, old, f"delete its cluster ({verdict.cause})")
    if diff.fields or verdict != Verdict():
        own = list(named_object.clusters_of(live, clusters))
        return evolve(
            change,
            action=Action.UPDATE,
            fields=diff.fields,
            summary=wording.of_rollout(context.dialect, verdict, own, change.rendered),
            busy=(f"an outage: {verdict.cause}",) * (verdict.rollout is Rollout.OUTAGE),
        )
    if ROLLOUT not in live.marks or stamp.fields != old.fields:
        return evolve(
            change, action=Action.UPDATE, reason="it is only stamped, and nothing restarts"
        )
    unwell = [f"{n} is {s}" for n, s in live.service.applications.items() if s != "RUNNING"]
    if Progress.of(live).since:
        unwell = ["its rollout is under way"]
    elif not looks_healthy(live):
        unwell = unwell or ["it is not healthy yet"]
    waits = bool(unwell) and not live.service.suspended
    return evolve(change, wait=waits, reason=", ".join(unwell) * waits)


def plan_removals(context: Context, address: str) -> Iterator[ServiceRemoval]:
    return named_object.plan_removals(context, owned_services(context, address), ServiceRemoval)


def owned_services(context: Context, address: str) -> list[Live]:
    return [live for live in context.owned.get(address, ()) if is_service(live)]
