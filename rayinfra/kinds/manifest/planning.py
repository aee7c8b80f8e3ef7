"""Planning a manifest."""

from collections.abc import Iterable

from attrs import evolve

from rayinfra.kinds.named_object import planning as named_object
from rayinfra.kinds.named_object.planning import ObjectChange, ObjectRemoval
from rayinfra.kinds.service import serve_config
from rayinfra.kinds.service.edit import services_of
from rayinfra.kinds.service.progress import is_service
from rayinfra.lifecycle.live import RECORD, SCHEDULE, WORKLOADS, Live
from rayinfra.planning import summaries
from rayinfra.planning.changes import Action
from rayinfra.planning.context import Context
from rayinfra.planning.diff import FieldChange
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.resources.manifests import Manifest


def plan(context: Context, manifest: Manifest) -> ObjectChange:
    rendered = context.dialect.render_manifest(manifest)
    stamp = context.stamp(manifest, rendered)
    declared = ObjectChange.as_declared(context, rendered, stamp, Ignored(manifest))
    change = named_object.decide(context, declared, manifest.adopt)
    if change.action is not Action.CREATE:
        fields = (each for field in change.fields for each in _spelt_out(context, change, field))
        return evolve(change, fields=tuple(fields))
    return evolve(change, summary=summaries.of_fields(change.attributes(context.dialect)))


def _spelt_out(context: Context, change: ObjectChange, field: FieldChange) -> list[FieldChange]:
    """Serve's config is one text that may hold secrets, so it is shown field by field."""
    if field.name != "spec.serveConfigV2" or not (change.live and change.live.service_status):
        return [field]
    split = services_of(context.dialect).split
    before, after = (
        serve_config.by_name(split(o.body).config) for o in (change.live, change.rendered)
    )
    found = [serve_config.field_change(*each) for each in serve_config.changes(before, after)]
    return found or [field]


def plan_removals(context: Context, address: str) -> Iterable[ObjectRemoval]:
    return named_object.plan_removals(context, owned_manifests(context, address), ObjectRemoval)


def owned_manifests(context: Context, address: str) -> list[Live]:
    return [
        o
        for o in context.owned.get(address, ())
        if o.kind not in (*WORKLOADS, RECORD, SCHEDULE) and not is_service(o)
    ]
