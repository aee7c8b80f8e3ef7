"""Where someone else's cluster stands."""

from rayinfra.kinds.cluster.status import of_cluster
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.resources.clusters import ExistingCluster
from rayinfra.status import ResourceStatus, View


def describe(view: View, address: str) -> list[ResourceStatus]:
    context, resource = view.context, view.context.graph.resources.get(address)
    live = (
        context.snapshot.find(CLUSTER, resource.name)
        if isinstance(resource, ExistingCluster)
        else None
    )
    return [of_cluster(view, address, live)] if live and not context.owns(live) else []
