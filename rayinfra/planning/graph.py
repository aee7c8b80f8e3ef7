"""A stack's resources and what each depends on."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from rayinfra.planning.stack_labels import labelled
from rayinfra.resources.arguments import arguments
from rayinfra.resources.base import Resource, address_of
from rayinfra.resources.contents import Contents, contents
from rayinfra.resources.errors import DeclarationError
from rayinfra.resources.pods import SecretRef
from rayinfra.resources.references import address_of_reference, foundations, references

# Imported where it is used, so that `import rayinfra` and `--help` stay quick.
if TYPE_CHECKING:
    import networkx as nx

N = TypeVar("N")


class Graph:
    """All that a stack holds: what it lists, and whatever that refers to."""

    def __init__(self, listed: Sequence[Resource], labels: Mapping[str, str] | None = None) -> None:
        import networkx as nx

        self.listed = frozenset(resource.address for resource in listed)
        self._labels = labels or {}
        # As the user made them. Those in `resources` have the stack's labels too.
        self.declared = _collect(listed)
        self.contents = {address: contents(each) for address, each in self.declared.items()}
        found = {a: labelled(r, self.contents[a], self._labels) for a, r in self.declared.items()}
        self.needs = {a: _needs(r, self.contents[a], found) for a, r in found.items()}
        self._edges: nx.DiGraph[str] = nx.DiGraph()
        self._edges.add_nodes_from(found)
        self._edges.add_edges_from((n, a) for a, needs in self.needs.items() for n in needs)
        try:
            # Each comes after all that it depends on.
            self.resources = {a: found[a] for a in nx.topological_sort(self._edges)}
        except nx.NetworkXUnfeasible:
            cycle = [edge[0] for edge in nx.find_cycle(self._edges.reverse(copy=False))]
            raise DeclarationError(
                f"dependency cycle: {' -> '.join([*cycle, cycle[0]])}. Each depends on the next; "
                "remove one of these from depends_on."
            ) from None
        # What others can refer to by name, as a pod does to a ConfigMap.
        self.referable = {a for a, held in self.contents.items() if held.manifests}
        if self.referable:
            self._follow_references()
        self._drawn = list(self._edges.edges)
        # By a resource that `defers`: the work that it runs later, each after what it needs.
        self.deferred = {a: self._defer(a) for a in found if self.contents[a].defers}
        applied = self.with_dependencies(self.listed) if self.deferred else found
        # The work that no apply runs.
        self.dormant = frozenset(address for address in found if address not in applied)

    @property
    def order(self) -> Mapping[str, Sequence[str]]:
        """What comes before each address: its `needs`, which are stored, and what it refers to."""
        return {address: tuple(self._edges.predecessors(address)) for address in self.resources}

    def pod_labels(self, address: str) -> dict[str, str]:
        """The stack's labels, with the values that this resource has for them."""
        return {key: self.resources[address].labels[key] for key in self._labels}

    def _follow_references(self) -> None:
        """`depends_on` wins, where it says the opposite."""
        import networkx as nx

        edges = [
            (first, address)
            for address, declared in zip(
                self.resources, map(arguments, self.resources.values()), strict=True
            )
            for first in map(address_of_reference, (*references(declared), *foundations(declared)))
            if first in self.referable and not self._edges.has_edge(first, address)
        ]
        self._edges.add_edges_from(edges)
        if not nx.is_directed_acyclic_graph(self._edges):
            self._edges.remove_edges_from(edges)
            for first, then in edges:
                if not nx.has_path(self._edges, then, first):
                    self._edges.add_edge(first, then)
        self.resources = {a: self.resources[a] for a in nx.topological_sort(self._edges)}

    def _defer(self, address: str) -> tuple[str, ...]:
        """Have it need what its work needs, in place of that work."""
        own = set(map(address_of, self.resources[address].depends_on))
        work, needs = set[str](), dict[str, None]()
        for need in (pending := list(self.needs[address])):
            if need in own or not self.contents[need].runs:
                needs[need] = None
            elif need not in work:
                work.add(need)
                pending += self.needs[need]
        self._edges.remove_edges_from((need, address) for need in self.needs[address])
        self._edges.add_edges_from((need, address) for need in needs)
        self.needs[address] = tuple(needs)
        return tuple(each for each in self.resources if each in work)

    def with_deferred(self, addresses: Collection[str]) -> list[str]:
        later = (each for a in self.deferred if a in addresses for each in self.deferred[a])
        return list(dict.fromkeys([*addresses, *later]))

    def with_dependencies(self, addresses: Iterable[str]) -> set[str]:
        return reachable(self._edges.reverse(copy=False), addresses)

    def dependents(self, address: str) -> Iterator[str]:
        return self._edges.successors(address)

    def stored_needs(self, address: str) -> tuple[str, ...]:
        """What to stamp. The needs of what has no stamp go to its dependents."""
        needs, pending = set(), list(self.needs[address])
        while pending:
            need = pending.pop()
            if need not in needs and not self.contents[need].stamped:
                pending += self.needs[need]
            needs.add(need)
        return tuple(sorted(needs))

    def mermaid(self) -> str:
        ids = {address: f"n{index}" for index, address in enumerate(self.resources)}
        lines = [f'  {ids[address]}["{address}"]' for address in self.resources]
        lines += [f"  {ids[first]} --> {ids[then]}" for first, then in self._drawn]
        return "\n".join(["flowchart LR", *lines])

    def dot(self) -> str:
        lines = [f'  "{address}";' for address in self.resources]
        lines += [f'  "{first}" -> "{then}";' for first, then in self._drawn]
        return "\n".join(["digraph {", "  rankdir=LR;", *lines, "}"])


def reachable(edges: nx.DiGraph[N], starts: Iterable[N]) -> set[N]:
    import networkx as nx

    layers = nx.bfs_layers(edges, [start for start in starts if start in edges])
    return {address for layer in layers for address in layer}


def suggest(unknown: str, known: Collection[str]) -> str:
    by_name = [address for address in known if address.partition(".")[2] == unknown]
    close = by_name or difflib.get_close_matches(unknown, known, n=1)
    return f"Did you mean {close[0]}?" if close else "`rayinfra graph` lists the addresses."


def _collect(listed: Sequence[Resource]) -> dict[str, Resource]:
    found: dict[str, Resource] = {}
    for resource in listed:
        if found.setdefault(resource.address, resource) is not resource:
            raise _duplicate(resource)
    pending, seen = list(found.values()), {id(resource) for resource in listed}
    for resource in pending:
        for other in (*resource.depends_on, *contents(resource).uses):
            if isinstance(other, Resource) and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)
                # A function may well build one cluster's value for each job that runs on it.
                if (
                    first := found.setdefault(other.address, other)
                ) is not other and first != other:
                    raise _duplicate(other)
    return found


def _duplicate(resource: Resource) -> DeclarationError:
    return DeclarationError(
        f"{resource.address} is declared twice (a duplicate). Rename one, or remove it."
    )


def _needs(resource: Resource, held: Contents, found: Mapping[str, Resource]) -> tuple[str, ...]:
    needs = [address_of(other) for other in (*resource.depends_on, *held.uses)]
    for need in needs:
        if need not in found:
            raise DeclarationError(
                f"{resource.address} depends on {need!r}, which the stack does not hold. "
                + suggest(need, found)
            )
    secrets = [value.name for value in held.env_values() if isinstance(value, SecretRef)]
    secrets += [name for spec in held.specs for name in spec.image_pull_secrets]
    needs += [address for name in secrets if (address := f"secret.{name}") in found]
    return tuple(dict.fromkeys(needs))
