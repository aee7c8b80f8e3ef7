"""Reading a namespace's limits and prices, and the nodes' sizes."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from attrs import frozen

from rayinfra.provider import (
    PRICES,
    Bounds,
    Demand,
    Live,
    Machine,
    Pods,
    Prices,
    ProviderError,
    Quota,
    Requirement,
    Room,
    Taint,
    read_amounts,
    why_unread,
)
from rayinfra_kuberay.demand import pod_of, requirements
from rayinfra_kuberay.store.api import Api, Object
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, dig, is_unended

# Taints that say how a node is just now, or that only express a wish.
_PASSING_TAINTS, _WISH = "node.kubernetes.io/", "PreferNoSchedule"


@frozen
class NamespaceSurveyor:
    api: Api
    # The path of the namespace.
    core: str

    def room(self) -> Room:
        unread: dict[str, str] = {}

        def read(what: str, plural: str, query: dict[str, str]) -> list[Object]:
            try:
                return self.api.list(f"{self.core}/{plural}", **query)[0]
            except ProviderError as error:
                unread[what] = why_unread(error)
                return []

        with ThreadPoolExecutor(3) as pool:
            quotas, ranges, prices = pool.map(
                read,
                ("ResourceQuotas", "LimitRanges", "prices"),
                ("resourcequotas", "limitranges", "configmaps"),
                # A list, as the Role for planning may not get a ConfigMap.
                ({}, {}, {"fieldSelector": f"metadata.name={PRICES}"}),
            )
        return Room(
            [_quota(quota) for quota in quotas],
            [_bounds(item, entry) for item in ranges for entry in item["spec"]["limits"] or ()],
            prices=Prices.read(prices[0].get("data") or {}) if prices else None,
            unread=dict(sorted(unread.items())),
        )

    def machines(self) -> Sequence[Machine]:
        pages = self.api.pages("/api/v1/nodes")
        return [_machine(node) for page in pages for node in page["items"] or ()]

    def held(self, cluster: Live) -> Demand:
        selector = f"{CLUSTER_LABEL}={cluster.name}"
        running = filter(is_unended, self.api.list(f"{self.core}/pods", labelSelector=selector)[0])
        return Demand(tuple(Pods(pod["metadata"]["name"], pod_of(pod["spec"])) for pod in running))


def _quota(quota: Object) -> Quota:
    spec = quota.get("spec") or {}
    scopes = [Requirement(scope, "Exists") for scope in spec.get("scopes") or ()]
    return Quota(
        f"ResourceQuota {quota['metadata']['name']}",
        read_amounts(spec.get("hard")),
        read_amounts(dig(quota, "status", "used")),
        (*scopes, *requirements(spec.get("scopeSelector"), "scopeName")),
    )


def _bounds(limit_range: Object, entry: Object) -> Bounds:
    keys = ("min", "max", "maxLimitRequestRatio", "defaultRequest", "default")
    name = f"LimitRange {limit_range['metadata']['name']}"
    return Bounds(name, entry["type"], *(read_amounts(entry.get(key)) for key in keys))


def _machine(node: Object) -> Machine:
    taints = tuple(
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in dig(node, "spec", "taints") or ()
        if taint["effect"] != _WISH and not taint["key"].startswith(_PASSING_TAINTS)
    )
    size = read_amounts(dig(node, "status", "allocatable"))
    return Machine(size, node["metadata"].get("labels") or {}, taints)
