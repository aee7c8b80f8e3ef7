"""What a cluster asks of this machine, and what the machine has."""

from __future__ import annotations

import os
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import psutil

from rayinfra.provider import (
    CLUSTER,
    GPU_RESOURCE,
    JOB,
    SERVICE,
    Body,
    Container,
    Demand,
    Live,
    Machine,
    Pod,
    Pods,
    Quota,
    Rendered,
    Room,
    read_amounts,
)
from rayinfra_local import specs


def demand_of(stored: Rendered | Live) -> Demand:
    if stored.kind == CLUSTER:
        return _cluster(stored.body)
    if stored.kind == SERVICE and isinstance(stored, Rendered) and "cluster" in stored.body:
        return Demand(cluster=_cluster(stored.body["cluster"]))
    # The cluster of a live job is live itself.
    is_new_job = stored.kind == JOB and isinstance(stored, Rendered)
    own = stored.body.get("own_cluster") if is_new_job else None
    return Demand(cluster=_cluster(own) if own else None)


def _cluster(cluster: Body) -> Demand:
    shape = specs.shape(cluster)
    pods = [Pods("head", _node(cluster.get("head") or {}))]
    for name, group in specs.groups(cluster).items():
        pods.append(Pods.of_group(shape, name, _node(group), group["num_hosts"]))
    return Demand(() if shape.suspended else tuple(pods))


def _node(role: Body) -> Pod:
    requests, limits = read_amounts(role.get("requests")), read_amounts(role.get("limits"))
    return Pod((Container("ray", {**limits, **requests}, limits),))


class LocalSurveyor:
    def room(self) -> Room:
        size = {
            "cpu": os.cpu_count() or 1,
            "memory": psutil.virtual_memory().total,
            GPU_RESOURCE: len(list(Path("/dev").glob("nvidia[0-9]*"))),
        }
        hard = {f"requests.{name}": Decimal(amount) for name, amount in size.items()}
        return Room([Quota("this machine", hard, enforced=False)])

    def machines(self) -> Sequence[Machine]:
        return ()

    def held(self, cluster: Live) -> Demand:
        return _cluster(cluster.body)
