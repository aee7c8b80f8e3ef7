"""Planning a volume, and what mounts one."""

from attrs import evolve

from rayinfra.kinds.named_object import planning as named_object
from rayinfra.kinds.named_object.planning import ObjectChange
from rayinfra.lifecycle.errors import PlanError
from rayinfra.planning.changes import CREATES, Action
from rayinfra.planning.context import Context
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.resources.units import amount
from rayinfra.resources.volumes import Volume, claim_of

_SIZE = "spec.resources.requests.storage"
# Its arguments, by the fields that they set.
_ARGUMENTS = {
    _SIZE: "size",
    "spec.storageClassName": "storage_class",
    "spec.accessModes": "access_mode",
}


class VolumeChange(ObjectChange):
    pass


def plan(context: Context, volume: Volume) -> VolumeChange:
    rendered = context.dialect.render_manifest(claim_of(volume))
    Ignored(volume, {*_ARGUMENTS.values(), "labels", "annotations", "depends_on"})
    fields = {argument: field for field, argument in _ARGUMENTS.items()}
    patterns = [fields.get(pattern, pattern) for pattern in volume.ignore_changes]
    ignored = Ignored(evolve(volume, ignore_changes=patterns))
    declared = VolumeChange.as_declared(context, rendered, context.stamp(volume, rendered), ignored)
    if context.options.ephemeral:  # `rayinfra.run` keeps nothing, so it only uses one
        if declared.live is None:
            raise PlanError(f"{volume.address} does not exist. Run `rayinfra apply` first.")
        return declared
    change = named_object.decide(context, declared, volume.adopt)
    for field in change.fields if change.action is Action.UPDATE else ():
        if field.name == _SIZE and amount(field.after) < amount(field.before):
            raise PlanError(
                f"{volume.address} has {field.before}, and a volume never shrinks. Declare at "
                f'least size="{field.before}", or move its data to a new Volume.'
            )
    summary = {"size": str(volume.size), "path": volume.path, "access_mode": volume.access_mode}
    if volume.storage_class is not None:
        summary["storage_class"] = volume.storage_class
    return evolve(
        change,
        fields=tuple(evolve(f, name=_ARGUMENTS.get(f.name, f.name)) for f in change.fields),
        summary=summary if change.action in CREATES else {},
    )
