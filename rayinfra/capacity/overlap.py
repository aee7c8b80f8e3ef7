"""Which jobs can run at the same time."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Mapping
from decimal import Decimal

from rayinfra.capacity.amounts import ZERO

# Kubernetes' smallest amount is a billionth, and a cut in whole numbers is exact.
_SCALE = 10**9


def heaviest_moment(
    weights: Mapping[str, Decimal], needs: Mapping[str, Collection[str]], parallelism: int
) -> Decimal:
    """The most that the jobs under way at one moment can weigh together.

    It is exact if either their order or `parallelism` holds them back, and a bound if both do.
    """
    weights = {address: weight for address, weight in weights.items() if weight}
    most = sum(heapq.nlargest(parallelism, weights.values()), ZERO)
    if len(weights) < 2 or parallelism < 2 or not _ordered(weights, needs):
        return most
    return min(most, _heaviest_unordered(*_with_lines_joined(weights, needs)))


def _upstream(addresses: Collection[str], needs: Mapping[str, Collection[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(addresses)
    while pending:
        new = set(needs.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _ordered(jobs: Collection[str], needs: Mapping[str, Collection[str]]) -> bool:
    return not _upstream(jobs, needs).isdisjoint(jobs)


def _with_lines_joined(
    weights: Mapping[str, Decimal], needs: Mapping[str, Collection[str]]
) -> tuple[dict[str, Decimal], dict[str, set[str]]]:
    """Jobs in an unbranched line never overlap, so the search may take them as their heaviest."""
    from networkx.utils import UnionFind

    pairs = [(a, n) for a in {*weights, *_upstream(weights, needs)} for n in needs.get(a, ())]
    dependents = Counter(need for _, need in pairs)
    line: UnionFind[str] = UnionFind()
    for address, need in pairs:
        if len(needs[address]) == dependents[need] == 1:
            line.union(address, need)
    heaviest: dict[str, Decimal] = {}
    for address, weight in weights.items():
        heaviest[line[address]] = max(weight, heaviest.get(line[address], ZERO))
    between: dict[str, set[str]] = {}
    for address, need in pairs:
        if line[address] != line[need]:
            between.setdefault(line[address], set()).add(line[need])
    return heaviest, between


def _heaviest_unordered(
    weights: Mapping[str, Decimal], needs: Mapping[str, Collection[str]]
) -> Decimal:
    """A moment is a set of starts and ends that holds all which have to precede its members.

    A start adds its job's weight and an end takes it away, so this is a maximum closure.
    """
    import networkx

    events: networkx.DiGraph[object] = networkx.DiGraph()
    for address in {*weights, *_upstream(weights, needs)}:
        events.add_edge(("end", address), ("start", address))
        events.add_edges_from((("start", address), ("end", n)) for n in needs.get(address, ()))
    scaled = {address: int(weight * _SCALE) for address, weight in weights.items()}
    for address, weight in scaled.items():
        events.add_edge("source", ("start", address), capacity=weight)
        events.add_edge(("end", address), "sink", capacity=weight)
    # On a deep graph, the default search takes several times as long.
    search = networkx.flow.boykov_kolmogorov
    cut = networkx.maximum_flow_value(events, "source", "sink", flow_func=search)
    return Decimal(sum(scaled.values()) - cut) / _SCALE
