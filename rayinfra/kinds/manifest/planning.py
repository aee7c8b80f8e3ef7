"""Planning a manifest."""

from collections.abc import Iterable

from attrs import evolve

from rayinfra.kinds.named_object import planning as named_object
from rayinfra.kinds.named_object.planning import ObjectChange, ObjectRemoval
from rayinfra.kinds.service.progress import is_service
from rayinfra.lifecycle.live import RECORD, SCHEDULE, WORKLOADS, Live
from rayinfra.planning import summaries
from rayinfra.planning.changes import Action
from rayinfra.planning.context import Context
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.resources.manifests import Manifest


def plan(context: Context, manifest: Manifest) -> ObjectChange:
    rendered = context.dialect.render_manifest(manifest)
    declared = ObjectChange(
        manifest.address,
        Action.NO_OP,
        rendered.name,
        live=context.snapshot.find(rendered.kind, rendered.name),
        rendered=rendered,
        stamp=context.stamp(manifest, rendered),
        ignored=Ignored(manifest),
    )
    change = named_object.decide(context, declared, manifest.adopt)
    if change.action is not Action.CREATE:
        return change
    return evolve(change, summary=summaries.of_fields(change.attributes(context.dialect)))


def plan_removals(context: Context, address: str) -> Iterable[ObjectRemoval]:
    return named_object.plan_removals(context, owned_manifests(context, address))


def owned_manifests(context: Context, address: str) -> list[Live]:
    return [
        o
        for o in context.owned.get(address, ())
        if o.kind not in (*WORKLOADS, RECORD, SCHEDULE) and not is_service(o)
    ]
