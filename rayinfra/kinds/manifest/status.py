"""Whether a manifest is there."""

from rayinfra.kinds.manifest.planning import owned_manifests
from rayinfra.status import ResourceStatus, View


def describe(view: View, address: str) -> list[ResourceStatus]:
    unread = view.context.snapshot.unread
    if names := [name for (_, name), own in unread.items() if own and address == f"secret.{name}"]:
        return [ResourceStatus(address, "not readable", name) for name in names]
    found = owned_manifests(view.context, address)
    return [ResourceStatus(address, "deleting" if o.deleting else "present", o.name) for o in found]
