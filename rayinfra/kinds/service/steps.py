"""Writing a service, seeing its rollout through, and going back if that fails."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from attrs import evolve

from rayinfra.applying import bookkeeping
from rayinfra.applying.events import EventKind
from rayinfra.applying.results import ResourceResult, StepFailed, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.named_object import steps as named_object
from rayinfra.kinds.service import health, serve_config
from rayinfra.kinds.service.edit import (
    Declared,
    Edit,
    admitted_marks,
    compare_service,
    current,
    outdated,
    resized,
    services_of,
)
from rayinfra.kinds.service.planning import ServiceChange, outputs_taken, render, with_code
from rayinfra.kinds.service.progress import Progress, looks_healthy
from rayinfra.kinds.service.rollout import Rollout
from rayinfra.kinds.service.waiting import (
    Unhealthy,
    delete_clusters,
    own_clusters,
    reread,
    until_serving,
)
from rayinfra.lifecycle import outputs
from rayinfra.lifecycle.bundles import attachment_marks, remove_attachments
from rayinfra.lifecycle.errors import Gone, ProviderError
from rayinfra.lifecycle.live import CLUSTER, RECORD, SERVICE, STAMP, JobState, Live
from rayinfra.lifecycle.records import record_name
from rayinfra.lifecycle.stamps import Stamp, digest, to_json
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning.changes import CREATES, REMOVES, Action, Planned
from rayinfra.planning.stack_labels import with_pod_labels
from rayinfra.protocols import Body
from rayinfra.service_protocols import Release, RunsServices

LAST_GOOD_FORMAT = 1
_ORDER = list(Rollout)


def standing(change: Planned) -> ResourceResult | None:
    live = None if change.action in REMOVES else change.live
    return _result(change.address, live) if live and live.service_status else None


def _result(address: str, service: Live) -> ResourceResult:
    status = service.service
    return ResourceResult(
        address,
        JobState.SUCCEEDED,
        service.name,
        cluster_name=status.active or None,
        url=status.url or None,
    )


def build(step: Step, change: ServiceChange) -> None:
    declared, live = _with_outputs(step, change), change.live
    if live is None or change.action in CREATES:
        live = _create(step, change, declared)
    elif change.action is Action.UPDATE:
        with step.writing():
            bookkeeping.note_kind(step, SERVICE)
            live = retry_conflicts(lambda: _update(step, change, declared))
            if change.edit:
                _resize(step, live)
    waits = change.wait or Progress.of(live).since
    if waits and not live.service.suspended and not step.settings.no_wait:
        live = _see_through(step, change, live)
    step.report(_result(step.address, live))


def _with_outputs(step: Step, change: ServiceChange) -> Declared:
    declared = change.declared
    if not change.unknown:
        return declared
    values = {
        job: outputs.latest(step.backend.get(RECORD, record_name(step.stack, job)))
        for job in outputs_taken(declared.service)
    }
    live = None if change.action in CREATES else change.live
    rendered = render(step.backend.dialect, declared.service, bool(declared.bundle), values, live)
    return evolve(declared, rendered=rendered)


def _keep(step: Step, stamp: Stamp, name: str, data: Callable[[], bytes]) -> int:
    return bookkeeping.store_code(step, name, data, attachment_marks(stamp, name)) if name else 0


def _create(step: Step, change: ServiceChange, declared: Declared) -> Live:
    if change.live and change.live.deleting:
        step.until_gone(change.live)
    with step.writing():  # so that no other apply takes the code for left over
        bookkeeping.note_kind(step, SERVICE)
        size = _keep(step, change.stamp, declared.bundle, change.zipped)
        rendered = with_code(step.backend.dialect, declared.rendered, declared.bundle, size)
        rendered = with_pod_labels(step.backend.dialect, rendered, change.pod_labels)
        marks = Progress(step.backend.now()).marks
        created = named_object.create(step, evolve(change, rendered=rendered), marks)
        return _remember(step, declared, rendered.body, created)


def _remember(step: Step, declared: Declared, sent: Body, written: Live) -> Live:
    backend = step.backend
    marks = admitted_marks(backend.dialect, declared.rendered, sent, written)
    if not marks:
        return written
    return retry_conflicts(lambda: backend.annotate(reread(step, written), marks))


def _update(step: Step, change: ServiceChange, declared: Declared) -> Live:
    assert change.live
    backend, services = step.backend, services_of(step.backend.dialect)
    live, _ = named_object.still_to_do(step, change, change.live)
    clusters, progress = own_clusters(step, live), Progress.of(live)
    marks, old = {STAMP: change.stamp.encode()}, services.split(live.body)
    edit = change.edit and compare_service(backend.dialect, declared, live, clusters)
    if edit:
        _require_as_planned(change, edit)
    if not edit or not (edit.digests or edit.verdict.new_cluster):
        if not progress.deployments and clusters and (answer := _answer(step, clusters[0])):
            progress = evolve(progress, deployments=health.deployments(answer))
        return backend.annotate(live, {**marks, **progress.marks()})
    parts = edit.parts
    version = digest([live.uid, live.generation], 10)
    if parts.config != old.config:
        parts = evolve(parts, config={**parts.config, serve_config.CONFIG_ID: version})
    if edit.verdict.new_cluster:
        size = old.release.bundle_size
        if edit.bundle == declared.bundle:
            size = _keep(step, change.stamp, edit.bundle, change.zipped)
        parts = evolve(parts, release=Release(version, edit.bundle, size))
    if (parts.config, parts.release) != (old.config, old.release):
        last_good = progress.last_good
        if not progress.since or _has_come_up(step, live, clusters):
            last_good = _keep_as_last_good(step, change.stamp, live)
        progress = evolve(progress, since=backend.now(), last_good=last_good)
    body = services.join(live.body, parts)
    written = backend.update(live, body, {**marks, **progress.marks()})
    return _remember(step, declared, body, written)


def _require_as_planned(change: ServiceChange, edit: Edit) -> None:
    """An output that was unknown may change any field of Serve's config, or none."""
    assert change.edit
    open_ended = (f"{serve_config.APP}.",) if change.unknown else ()
    edits = {name: d for name, d in edit.digests.items() if not name.startswith(open_ended)}
    worse = _ORDER.index(edit.verdict.rollout) > _ORDER.index(change.verdict.rollout)
    if worse or not edits.items() <= change.edit.digests.items():
        raise changed_meanwhile("it was edited")


def _answer(step: Step, cluster: Live) -> health.Answer:
    try:
        return step.backend.ask_ray(cluster, health.PATH) or {}
    except ProviderError:
        return {}


def _has_come_up(step: Step, service: Live, clusters: list[Live]) -> bool:
    """Whether a version that nobody waited for is healthy by now."""
    dialect = step.backend.dialect
    cluster = current(dialect, service, clusters) if looks_healthy(service) else None
    answer = _answer(step, cluster) if cluster else {}
    config = services_of(dialect).split(service.body).config
    return bool(answer) and health.has_config(answer, config) and not any(health.obstacles(answer))


def _keep_as_last_good(step: Step, stamp: Stamp, service: Live) -> str:
    """In a bundle, since it holds the values of `env`."""
    data = {"format": LAST_GOOD_FORMAT, "body": service.body, "stamp": service.marks[STAMP]}
    name = f"rayinfra-good-{digest([service.uid, service.version])}"
    _keep(step, stamp, name, to_json(data).encode)
    return name


def _resize(step: Step, service: Live) -> None:
    """KubeRay ignores a change of a group's bounds, so the cluster is told directly."""
    backend, dialect = step.backend, step.backend.dialect
    wanted = services_of(dialect).split(service.body).cluster

    def attempt() -> None:
        cluster = current(dialect, service, own_clusters(step, service))
        if cluster and (body := resized(dialect, wanted, service.service.shape, cluster)):
            backend.update(cluster, body, {})

    retry_conflicts(attempt)


def _see_through(step: Step, change: ServiceChange, written: Live) -> Live:
    try:
        answer = until_serving(step, written, change.declared.service)
    except Unhealthy as failure:
        raise StepFailed(f"{failure}\n{_undo(step, change, written)}") from None
    return _settle(step, written, answer)


def _settle(step: Step, written: Live, answer: health.Answer) -> Live:
    """Note that the version is good, and drop what neither it nor a cluster needs."""
    backend, services = step.backend, services_of(step.backend.dialect)
    marks = Progress(deployments=health.deployments(answer)).marks()
    with step.writing():
        live = retry_conflicts(lambda: backend.annotate(reread(step, written), marks))
        clusters = [c for c in backend.list(CLUSTER) if c.controller == live.uid]
        releases = [services.split(live.body).release, *map(services.release_of, clusters)]
        remove_attachments(backend, step.stack, live, {release.bundle for release in releases})
    return live


def _undo(step: Step, change: ServiceChange, written: Live) -> str:
    """Says what has become of the service."""
    live, service = reread(step, written), change.declared.service
    progress, again = Progress.of(live), "Correct it, and apply again."
    good = _last_good(step, progress.last_good)
    if good is None and progress.since and not live.service.active and not service.prevent_destroy:
        forced = evolve(step, settings=evolve(step.settings, force=True))
        named_object.delete(forced, live)
        step.until_gone(live)
        bookkeeping.tidy(step, kinds_too=True)
        return f"It never served, so it was deleted. {again}"
    if good is None:
        return f"It is left as it is. Correct it, or start it afresh with --replace {step.address}."
    step.emit(EventKind.PROGRESS, "the new version has failed: putting the last good one back")
    with step.writing():
        back = retry_conflicts(lambda: _put_back(step, written, good))
        _resize(step, back)
    try:
        answer = until_serving(step, back, service)
    except Unhealthy as failure:
        return f"The last good version was put back, but is not healthy either: {failure}"
    finally:
        failed = services_of(step.backend.dialect).split(written.body).release
        _remove_failed_clusters(step, back, failed)
    _settle(step, back, answer)
    return f"The last good version is back, and has the traffic. {again}"


def _last_good(step: Step, name: str) -> Any:
    assert isinstance(step.backend, RunsServices)
    try:
        good = json.loads(step.backend.read_bundle(name)) if name else None
    except Gone:
        return None
    return good if good and good["format"] <= LAST_GOOD_FORMAT else None


def _put_back(step: Step, written: Live, good: Any) -> Live:
    backend, services = step.backend, services_of(step.backend.dialect)
    assert isinstance(backend, RunsServices)
    live, parts = reread(step, written), services.split(good["body"])
    body = services.join(live.body, parts)
    marks = {STAMP: good["stamp"], **evolve(Progress.of(live), since=backend.now()).marks()}
    active = backend.get(CLUSTER, live.service.active) if live.service.active else None
    if active and not active.deleting and services.release_of(active) == parts.release:
        return backend.abandon_rollout(live, body, marks)
    return backend.update(live, body, marks)


def _remove_failed_clusters(step: Step, back: Live, failed: Release) -> None:
    """KubeRay would let them hold their GPUs for another minute."""
    backend, services = step.backend, services_of(step.backend.dialect)
    with contextlib.suppress(StepFailed):
        live = reread(step, back)
        doomed = [
            cluster
            for cluster in outdated(backend.dialect, live, backend.list(CLUSTER))
            if services.release_of(cluster) == failed and cluster.name != live.service.active
        ]
        delete_clusters(step, doomed)
        for cluster in doomed:
            step.until_gone(cluster)
