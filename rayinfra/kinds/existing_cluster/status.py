"""Where someone else's cluster stands."""

from rayinfra.kinds.cluster.status import of_cluster
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.resources.clusters import ExistingCluster
from rayinfra.status import ResourceStatus, View


def describe(view: View, address: str) -> list[ResourceStatus]:
    context, resource = view.context, view.context.graph.resources.get(address)
    if not isinstance(resource, ExistingCluster):
        return []
    live = context.snapshot.find(CLUSTER, resource.name)
    return [of_cluster(view, address, live)] if live and not context.owns(live) else []
