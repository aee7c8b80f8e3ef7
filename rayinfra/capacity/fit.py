"""Holding a stack's demand against quotas, bounds and the sizes of nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from attrs import evolve, frozen

from rayinfra.capacity.amounts import (
    ZERO,
    added,
    beyond,
    describe,
    figure,
    listing,
    number,
    phrase,
    times,
)
from rayinfra.capacity.demand import Demand, Pod, Size
from rayinfra.capacity.room import Bounds, Machine, Quota, Room
from rayinfra.capacity.usage import Part, Usage

NODES = "nodes"


@frozen
class Misfit:
    # "ResourceQuota team", "LimitRange sizes", "nodes" or "this machine".
    limit: str
    # If not, it starts, and only cannot reach its maximum.
    cannot_start: bool
    detail: str
    addresses: tuple[str, ...]
    # The role whose pod is at fault, if it is not the sum that is.
    role: str = ""
    resource: str | None = None
    need: Decimal | None = None
    free: Decimal | None = None
    enforced: bool = True

    @property
    def message(self) -> str:
        verdict = "cannot start" if self.enforced else "too small"
        verdict = verdict if self.cannot_start else "cannot reach its maximum"
        who = f"{listing(self.addresses, 3)}: {self.role}: " if self.role else ""
        return f"{verdict}: {who}{self.detail}"

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": "cannot_start" if self.cannot_start else "cannot_reach_maximum",
            "limit": self.limit,
            "resource": self.resource,
            "need": None if self.need is None else number(self.need),
            "free": None if self.free is None else number(self.free),
            "addresses": list(self.addresses),
            "message": self.message,
        }


def misfits(usage: Usage, room: Room) -> list[Misfit]:
    """What cannot start comes first. Like findings about several resources are one."""
    found = [misfit for quota in room.quotas for misfit in _over_quota(usage, quota)]
    alike: dict[Misfit, dict[str, None]] = {}
    for part in (*usage.after, *usage.extra):
        for misfit in _unfit_pods(part.demand, room) if part.new else ():
            alike.setdefault(misfit, {})[part.address] = None
    found += [evolve(misfit, addresses=tuple(addresses)) for misfit, addresses in alike.items()]
    return sorted(found, key=lambda misfit: not misfit.cannot_start)


def charged(quota: Quota, size: Size, demand: Demand) -> dict[str, Decimal]:
    pods = (times(quota.charge(pods.pod), getattr(pods, size)) for pods in demand.pods)
    return added([quota.charge_for_objects(demand), *pods])


def _over_quota(usage: Usage, quota: Quota) -> Iterator[Misfit]:
    at_start, at_most = partial(charged, quota, "count"), partial(charged, quota, "most")
    held = added(at_start(part.demand) for part in usage.before)
    # What the stack holds is free for it.
    free = beyond(quota.hard, beyond(quota.used, held))
    parts = [part for part in (*usage.after, *usage.extra) if not part.demand.queue]
    start, most = usage.peak(parts, at_start, free), usage.peak(parts, at_most, free)
    for key in sorted(most):
        has = min(held.get(key, ZERO), quota.used.get(key, ZERO))
        stuck = start[key] > max(free[key], has)
        if stuck or most[key] > max(free[key], start[key]):
            weigh = at_start if stuck else at_most
            users = [part for part in parts if weigh(part.demand).get(key)]
            yield _shortage(quota, key, stuck, (start if stuck else most)[key], free[key], users)
    # What is queued waits for room, but there will never be more than the whole quota.
    queued: dict[tuple[str, str], list[Part]] = {}
    for part in usage.after:
        if part.demand.queue:
            queued.setdefault((part.address, part.source.name), []).append(part)
    for (address, _), own in queued.items():
        for key, need in sorted(added(at_start(part.demand) for part in own).items()):
            if need > quota.hard[key]:
                yield _shortage(quota, key, True, need, quota.hard[key], own, address)


def _shortage(
    quota: Quota,
    key: str,
    stuck: bool,
    need: Decimal,
    free: Decimal,
    users: Sequence[Part],
    who: str = "the stack",
) -> Misfit:
    if quota.enforced:
        needed = f"{figure(key, need)} of {key}"
        has = f"{figure(key, free)} free of {figure(key, quota.hard[key])}"
    else:
        needed, has = phrase(key.removeprefix("requests."), need), figure(key, free)
    detail = f"{who} {'needs' if stuck else 'may need'} {needed}, and {quota.name} has {has}"
    if len({part.run for part in users if part.passing}) > 1:
        detail += " (counting the jobs that can run at once)"
    addresses = tuple(dict.fromkeys(part.address for part in users))
    return Misfit(quota.name, stuck, detail, addresses, "", key, need, free, quota.enforced)


def _unfit_pods(demand: Demand, room: Room) -> Iterator[Misfit]:
    for bounds in room.bounds:
        for objection in bounds.objections_to_storage(demand):
            yield Misfit(bounds.name, True, f"{bounds.name} refuses it: {objection}", (), "size")
    limits: list[Quota | Bounds] = [*room.quotas, *room.bounds]
    for pods in (pods for pods in demand.pods if pods.most):
        stuck = pods.count > 0
        for limit in limits:
            for objection in limit.objections(pods.pod):
                detail = f"{limit.name} refuses it: {objection}"
                yield Misfit(limit.name, stuck, detail, (), pods.role)
        if misfit := _too_large(pods.pod, room.machines):
            yield evolve(misfit, cannot_start=stuck, role=pods.role)


def _too_large(pod: Pod, machines: Sequence[Machine]) -> Misfit | None:
    sizes = [machine.size for machine in machines if machine.takes(pod)]
    requests = pod.total("requests")
    if not sizes or not all(any(beyond(requests, size).values()) for size in sizes):
        return None
    for name, need in requests.items():
        if need > (most := max(size.get(name, ZERO) for size in sizes)):
            has = f"the largest node for it has {figure(name, most)}"
            detail = f"a pod needs {phrase(name, need)}, and {has}"
            return Misfit(NODES, True, detail, (), "", name, need, most)
    return Misfit(NODES, True, f"a pod needs {describe(requests)}, and no one node has that", ())


def unplaced(usage: Usage, room: Room) -> list[str]:
    """The placements that no node has. Nodes may be made on demand, so their size is unknown."""
    found = (
        _placement(pods.pod)
        for part in (usage.after if room.machines else ())
        for pods in (part.demand.pods if part.new else ())
        if pods.most and not any(machine.takes(pods.pod) for machine in room.machines)
    )
    return list(dict.fromkeys(found))


def _placement(pod: Pod) -> str:
    terms = (
        f"{key}={'|'.join(values)}" if operator == "In" else " ".join([key, operator, *values])
        for key, operator, values in pod.placements[0]
    )
    return ",".join(terms) or "only tolerated taints"
