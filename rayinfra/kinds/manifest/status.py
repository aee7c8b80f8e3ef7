"""Whether a manifest is there."""

from rayinfra.kinds.manifest.planning import owned_manifests
from rayinfra.status import ResourceStatus, View


def describe(view: View, address: str) -> list[ResourceStatus]:
    found = owned_manifests(view.context, address)
    return [ResourceStatus(address, "deleting" if o.deleting else "present", o.name) for o in found]
