"""What one object asks of its target: pods, by size and placement, and counted objects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple

from attrs import field, frozen

from rayinfra.capacity.amounts import Amounts, added, largest, read_amounts, times
from rayinfra.lifecycle.live import Group, Shape

# A group's size: the least that it scales to, what its spec asks for, and the most.
Size = Literal["least", "count", "most"]
Side = Literal["requests", "limits"]


class Phase(StrEnum):
    MAIN = "main"
    # Runs to its end before the next one starts.
    INIT = "init"
    # Starts among the init containers, and stays.
    SIDECAR = "sidecar"


@frozen
class Container:
    name: str
    requests: Amounts = field(factory=dict)
    limits: Amounts = field(factory=dict)
    phase: Phase = Phase.MAIN
    # It serves the platform, and gives Ray nothing: an autoscaler, or a submitter.
    overhead: bool = False


class Requirement(NamedTuple):
    """A term of a Kubernetes selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        # Of a comparison, only that the key is there is checked.
        return (self.key in labels) != (self.operator == "DoesNotExist")


class Toleration(NamedTuple):
    """None stands for any."""

    key: str | None
    value: str | None
    effect: str | None


@frozen
class Pod:
    containers: tuple[Container, ...]
    # Sizes of the pod as a whole, which take the place of its containers' sum.
    whole: Container = Container("")
    # A node has to meet all the requirements of one of these.
    placements: tuple[tuple[Requirement, ...], ...] = ((),)
    tolerations: tuple[Toleration, ...] = ()
    # The quota scopes that it is in by its spec, such as {"PriorityClass": "high"}.
    scopes: Mapping[str, str] = field(factory=dict)

    def total(self, side: Side) -> dict[str, Decimal]:
        """As Kubernetes counts a pod: the most that runs at any one time."""
        staying: dict[str, Decimal] = {}
        starting: dict[str, Decimal] = {}
        for container in sorted(self.containers, key=lambda c: c.phase is Phase.MAIN):
            together = added([staying, getattr(container, side)])
            if container.phase is Phase.INIT:
                starting = largest(starting, together)
            else:
                staying = together
        return {**largest(staying, starting), **getattr(self.whole, side)}


@frozen
class Pods:
    """Equal pods. Each host of a replica counts."""

    # As a plan names it: "head", "workers.gpu", "submitter".
    role: str
    pod: Pod
    least: int = 1
    count: int = 1
    most: int = 1

    @classmethod
    def of_group(cls, shape: Shape, name: str, pod: Pod, hosts: int = 1) -> Pods:
        group = shape.workers[name]
        least, most = (group.minimum, group.maximum) if shape.autoscaling else (group.size,) * 2
        return cls(f"workers.{name}", pod, least * hosts, group.size * hosts, most * hosts)


@frozen
class Demand:
    pods: tuple[Pods, ...] = ()
    # By the names that a quota has for them: "count/secrets", "requests.storage".
    objects: Amounts = field(factory=dict)
    # The cluster that the platform will make for it. Once live, that is an object of its own.
    cluster: Demand | None = None
    # The queue that admits it, if it has to wait in one.
    queue: str = ""
    # The platform has refused some of its pods, so it holds less than it asks for.
    refused: bool = False

    def all_pods(self) -> Iterator[Pods]:
        yield from self.cluster.pods if self.cluster else ()
        yield from self.pods

    @classmethod
    def of_shape(cls, shape: Shape) -> Demand:
        """For a provider that tells no more than CPUs and GPUs."""

        def pod(group: Group) -> Pod:
            return Pod((Container("ray", read_amounts({"cpu": group.cpu, "gpu": group.gpu})),))

        workers = (Pods.of_group(shape, name, pod(group)) for name, group in shape.workers.items())
        return cls(() if shape.suspended else (Pods("head", pod(shape.head)), *workers))


def requested(demands: Iterable[Demand], size: Size = "count") -> dict[str, Decimal]:
    return added(
        times(pods.pod.total("requests"), getattr(pods, size))
        for demand in demands
        for pods in demand.all_pods()
    )


def declared(demand: Demand, size: Size) -> dict[str, Decimal]:
    """What the containers that do the work request."""
    return added(
        times(container.requests, getattr(pods, size))
        for pods in demand.all_pods()
        for container in pods.pod.containers
        if container.phase is Phase.MAIN and not container.overhead
    )
