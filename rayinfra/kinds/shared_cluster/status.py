"""The shared clusters that a stack uses, or could."""

from rayinfra.kinds.cluster.status import of_cluster
from rayinfra.kinds.shared_cluster.identity import shared_name
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.resources.clusters import SharedCluster
from rayinfra.status import ResourceStatus, View


def describe(view: View, address: str) -> list[ResourceStatus]:
    context, found = view.context, []
    if isinstance(resource := context.graph.resources.get(address), SharedCluster):
        prefix = shared_name(resource, 0, context.stack).removesuffix("0")
        found = [live for live in context.snapshot.all(CLUSTER) if live.name.startswith(prefix)]
    found += [live for live, _ in context.claims.get(address, ()) if live not in found]
    return [of_cluster(view, address, live) for live in found]
