"""What a target allows, and what it charges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from attrs import evolve, field, frozen

from rayinfra.capacity.amounts import Amounts, figure
from rayinfra.capacity.cost import Prices
from rayinfra.capacity.demand import Container, Demand, Pod, Requirement
from rayinfra.lifecycle.errors import Forbidden, ProviderError

_COMPUTE = ("cpu", "memory")
_NATIVE = (*_COMPUTE, "ephemeral-storage")


@frozen
class Quota:
    """A limit on a sum. Its keys are a ResourceQuota's."""

    # As a message names it: "ResourceQuota team".
    name: str
    hard: Amounts
    used: Amounts = field(factory=dict)
    scopes: tuple[Requirement, ...] = ()
    # If not, pods start all the same, and compete for what there is.
    enforced: bool = True

    def covers(self, pod: Pod) -> bool:
        sized = any(
            amounts.get(name)
            for container in (*pod.containers, pod.whole)
            for amounts in (container.requests, container.limits)
            for name in _COMPUTE
        )
        scopes = {**pod.scopes, "NotBestEffort" if sized else "BestEffort": ""}
        return all(requirement.holds(scopes) for requirement in self.scopes)

    def charge(self, pod: Pod) -> dict[str, Decimal]:
        """For one pod, under each key that this quota has."""
        if not self.covers(pod):
            return {}
        usage = {"pods": Decimal(1), "count/pods": Decimal(1)}
        for name, amount in pod.total("requests").items():
            usage[f"requests.{name}"] = amount
            if name in _NATIVE or name.startswith("hugepages-"):
                usage[name] = amount
        usage.update({f"limits.{n}": a for n, a in pod.total("limits").items() if n in _NATIVE})
        return {key: amount for key, amount in usage.items() if key in self.hard}

    def charge_for_objects(self, demand: Demand) -> dict[str, Decimal]:
        """A count has two names, with "count/" and, for the oldest kinds, without."""
        return {
            key: demand.objects[name]
            for key in (() if self.scopes else self.hard)
            for name in (key, f"count/{key}")
            if name in demand.objects
        }

    def objections(self, pod: Pod) -> Iterator[str]:
        """A quota on CPU or memory admits only containers that state theirs."""
        if not self.enforced or not self.covers(pod) or pod.whole.requests or pod.whole.limits:
            return
        for key in self.hard:
            side, _, name = key.rpartition(".")
            for container in pod.containers if name in _COMPUTE else ():
                if name not in getattr(container, side or "requests"):
                    what = "limit" if side == "limits" else "request"
                    yield f"container {container.name} has no {name} {what}, which it requires"


@frozen
class Bounds:
    """An entry of a LimitRange."""

    name: str
    # "Container", "Pod" or "PersistentVolumeClaim".
    applies_to: str
    least: Amounts = field(factory=dict)
    most: Amounts = field(factory=dict)
    ratio: Amounts = field(factory=dict)
    default_requests: Amounts = field(factory=dict)
    default_limits: Amounts = field(factory=dict)

    def objections(self, pod: Pod) -> Iterator[str]:
        if self.applies_to == "Pod":
            yield from self._outside("the pod", pod.total("requests"), pod.total("limits"))
        for container in pod.containers if self.applies_to == "Container" else ():
            who, limits = f"container {container.name}", container.limits
            yield from self._outside(who, container.requests, limits)
            for name, limit in self.default_limits.items():
                if limits[name] == limit < container.requests.get(name, 0):
                    need, most = (figure(name, n) for n in (container.requests[name], limit))
                    yield f"{who} requests {need} of {name}, above the default limit of {most}"

    def objections_to_storage(self, demand: Demand) -> Iterator[str]:
        if self.applies_to == "PersistentVolumeClaim" and "requests.storage" in demand.objects:
            size = {"storage": demand.objects["requests.storage"]}
            yield from self._outside("it", size, size)

    def _outside(self, who: str, requests: Amounts, limits: Amounts) -> Iterator[str]:
        def has(name: str, amounts: Amounts, what: str) -> str:
            if name not in amounts:
                return f"{who} has no {name} {what}"
            return f"{who} has a {name} {what} of {figure(name, amounts[name])}"

        for name, least in self.least.items():
            if requests.get(name, -1) < least:
                yield f"{has(name, requests, 'request')}, and the least is {figure(name, least)}"
        for name, most in self.most.items():
            if name not in limits or limits[name] > most:
                yield f"{has(name, limits, 'limit')}, and the most is {figure(name, most)}"
        for name, ratio in self.ratio.items():
            if not 0 < limits.get(name, 0) <= requests.get(name, 0) * ratio:
                most_times = figure("", ratio)
                yield f"{has(name, limits, 'limit')}, and it may be {most_times} times its request"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


@frozen
class Machine:
    """A node."""

    # What is there for pods.
    size: Amounts
    labels: Mapping[str, str] = field(factory=dict)
    taints: tuple[Taint, ...] = ()

    def takes(self, pod: Pod) -> bool:
        """Whether the pod may be placed here, whatever its size."""
        placed = any(all(r.holds(self.labels) for r in option) for option in pod.placements)
        return placed and all(
            any(all(t in (None, x) for t, x in zip(toleration, taint, strict=True))
                for toleration in pod.tolerations)
            for taint in self.taints
        )  # fmt: skip


@frozen
class Room:
    quotas: Sequence[Quota] = ()
    bounds: Sequence[Bounds] = ()
    machines: Sequence[Machine] = ()
    prices: Prices | None = None
    # What could not be read, and why: {"ResourceQuotas": "you may not list them"}.
    unread: Mapping[str, str] = field(factory=dict)

    def admitted(self, demand: Demand) -> Demand:
        """With the sizes that the LimitRanges give to containers that state none."""
        defaults = [b for b in self.bounds if b.default_requests or b.default_limits]
        if not defaults:
            return demand

        def sized(container: Container) -> Container:
            for bounds in defaults:
                requests = {**bounds.default_requests, **container.requests}
                limits = {**bounds.default_limits, **container.limits}
                container = evolve(container, requests=requests, limits=limits)
            return container

        pods = tuple(
            evolve(p, pod=evolve(p.pod, containers=tuple(map(sized, p.pod.containers))))
            for p in demand.pods
        )
        return evolve(demand, pods=pods, cluster=demand.cluster and self.admitted(demand.cluster))


def why_unread(error: ProviderError) -> str:
    return "you may not list them" if isinstance(error, Forbidden) else str(error).rstrip(".")
