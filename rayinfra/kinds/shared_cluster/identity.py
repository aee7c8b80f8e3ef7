"""The hash behind a shared cluster's name. Live clusters carry it, so it can never change."""

from typing import Any

from attrs import frozen

from rayinfra.lifecycle.stamps import digest
from rayinfra.planning.hashing import env_identity, said
from rayinfra.resources.clusters import (
    ClusterSpec,
    SharedCluster,
    autoscales,
    ray_version,
    volumes_of,
)
from rayinfra.resources.pods import Node, WorkerGroup, bounds, sizes, start_params
from rayinfra.resources.units import amount, seconds
from rayinfra.resources.volumes import mounted

_AS_DECLARED = ("node_selector", "tolerations", "service_account", "container_name", "overrides")


def _node(node: Node, spec: ClusterSpec) -> dict[str, Any]:
    requests, limits = (
        {name: f"{amount(quantity).normalize():f}" for name, quantity in amounts.items()}
        for amounts in sizes(node)
    )
    group = node if isinstance(node, WorkerGroup) else None
    return said(
        image=node.image or spec.image,
        env=env_identity({**spec.env, **node.env}),
        requests=requests,
        limits=limits,
        start_params=start_params(node),
        pod_template=node.pod_template,
        volumes=[[each.name, each.path] for each in mounted(spec.volumes, node.volumes)],
        bounds=group and bounds(group),
        idle_timeout=group and seconds(group.idle_timeout),
        num_hosts=group and group.num_hosts,
        **{argument: getattr(node, argument) for argument in _AS_DECLARED},
    )


@frozen(kw_only=True)
class Borrowed(SharedCluster):
    """One with volumes, as the stack that owns those would share it."""

    stack: str


def shared_name(cluster: SharedCluster, index: int, stack: str = "") -> str:
    """The same for equal specs, labels and scope, however they are spelt.

    A volume belongs to one stack, and so does a cluster that mounts one.
    """
    spec, stack = cluster.spec, cluster.stack if isinstance(cluster, Borrowed) else stack
    declared = said(
        head=_node(spec.head, spec),
        workers={group.name: _node(group, spec) for group in spec.workers},
        ray_version=ray_version(spec),
        image_pull_secrets=sorted(spec.image_pull_secrets),
        autoscaling=autoscales(spec),
        auth=spec.auth,
        overrides=spec.overrides,
        labels=cluster.labels,
        scope=cluster.scope,
        stack=stack if volumes_of(spec) else None,
    )
    return f"shared-{digest(declared)}-{index}"
