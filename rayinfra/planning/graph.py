"""A stack's resources and what each depends on."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.planning.stack_labels import labelled
from rayinfra.resources.base import Resource, address_of, arguments
from rayinfra.resources.contents import Contents, contents
from rayinfra.resources.pods import SecretRef
from rayinfra.resources.references import address_of_reference, foundations, references
from rayinfra.resources.requirements import with_requirements_read

N = TypeVar("N")
Order = dict[str, tuple[str, ...]]


class Graph:
    """All that a stack holds: what it lists, and whatever that refers to."""

    def __init__(
        self,
        listed: Sequence[Resource],
        labels: Mapping[str, str] | None = None,
        root: Path = Path(),
    ) -> None:
        self.listed = frozenset(resource.address for resource in listed)
        self._labels = labels or {}
        # As the user made them. Those in `resources` have the stack's labels too.
        self.declared = _collect(listed)
        self.contents = {address: contents(each) for address, each in self.declared.items()}
        found = {
            address: labelled(
                with_requirements_read(each, root), self.contents[address], self._labels
            )
            for address, each in self.declared.items()
        }
        # By former address, the present one.
        self.moves = _moves(self.contents)
        self.needs = {a: _needs(r, self.contents[a], found) for a, r in found.items()}
        # What comes before each address: its `needs`, which are stored, and what it refers to.
        self.order = dict(self.needs)
        # Each comes after all that it depends on.
        self.resources = {address: found[address] for address in _sorted(self.order)}
        # What others can refer to by name, as a pod does to a ConfigMap.
        self.referable = {a for a, held in self.contents.items() if held.manifests}
        if self.referable:
            self._follow_references()
        self._drawn = [(a, then) for a, later in _turned(self.order).items() for then in later]
        # By a resource that `defers`: the work that it runs later, each after what it needs.
        self.deferred = {a: self._defer(a) for a in found if self.contents[a].defers}
        self.dependents = _turned(self.order)
        applied = self.with_dependencies(self.listed) if self.deferred else found
        # The work that no apply runs.
        self.dormant = frozenset(address for address in found if address not in applied)

    def pod_labels(self, address: str) -> dict[str, str]:
        """The stack's labels, with the values that this resource has for them."""
        return {key: self.resources[address].labels[key] for key in self._labels}

    def _follow_references(self) -> None:
        """`depends_on` wins, where it says the opposite."""
        direct = self.order
        self.order = {
            address: tuple(dict.fromkeys([*needs, *self._referred_to(address)]))
            for address, needs in direct.items()
        }
        try:
            in_order = _sorted(self.order)
        except DeclarationError:
            self.order = _without_cycles(direct, self.order)
            in_order = _sorted(self.order)
        self.resources = {address: self.resources[address] for address in in_order}

    def _referred_to(self, address: str) -> Iterator[str]:
        declared = arguments(self.resources[address])
        named = map(address_of_reference, (*references(declared), *foundations(declared)))
        return (each for each in named if each in self.referable)

    def _defer(self, address: str) -> tuple[str, ...]:
        """Have it need what its work needs, in place of that work."""
        own = set(map(address_of, self.resources[address].depends_on))

        def is_work(need: str) -> bool:
            return need not in own and self.contents[need].runs

        found = reachable(self.needs[address], lambda n: self.needs[n] if is_work(n) else ())
        work, needs = set(filter(is_work, found)), [need for need in found if not is_work(need)]
        referred = [each for each in self.order[address] if each not in self.needs[address]]
        self.order[address] = tuple(dict.fromkeys([*referred, *needs]))
        self.needs[address] = tuple(needs)
        return tuple(each for each in self.resources if each in work)

    def with_deferred(self, addresses: Collection[str]) -> list[str]:
        later = (each for a in self.deferred if a in addresses for each in self.deferred[a])
        return list(dict.fromkeys([*addresses, *later]))

    def with_dependencies(self, addresses: Iterable[str]) -> set[str]:
        known = (address for address in addresses if address in self.order)
        return set(reachable(known, self.order.__getitem__))

    def stored_needs(self, address: str) -> tuple[str, ...]:
        """What to stamp. The needs of what has no stamp go to its dependents."""
        contents, needs = self.contents, self.needs
        found = reachable(
            needs[address], lambda need: () if contents[need].stamped else needs[need]
        )
        return tuple(sorted(found))

    def mermaid(self) -> str:
        ids = {address: f"n{index}" for index, address in enumerate(self.resources)}
        lines = [f'  {ids[address]}["{address}"]' for address in self.resources]
        lines += [f"  {ids[first]} --> {ids[then]}" for first, then in self._drawn]
        return "\n".join(["flowchart LR", *lines])

    def dot(self) -> str:
        lines = [f'  "{address}";' for address in self.resources]
        lines += [f'  "{first}" -> "{then}";' for first, then in self._drawn]
        return "\n".join(["digraph {", "  rankdir=LR;", *lines, "}"])


def _sorted(order: Order) -> list[str]:
    sorter = TopologicalSorter[str](dict.fromkeys(order, ()))  # ties keep the order of declaration
    for address, earlier in order.items():
        sorter.add(address, *earlier)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        raise DeclarationError(
            f"dependency cycle: {' -> '.join(reversed(error.args[1]))}. Each depends on the next; "
            "remove one of these from depends_on."
        ) from None


def _turned(order: Order) -> dict[str, list[str]]:
    later: dict[str, list[str]] = {address: [] for address in order}
    for address, earlier in order.items():
        for each in earlier:
            later[each].append(address)
    return later


def _without_cycles(certain: Order, wanted: Order) -> Order:
    order = dict(certain)
    for address, earlier in wanted.items():
        for each in earlier:
            if each not in order[address] and address not in reachable([each], order.__getitem__):
                order[address] += (each,)
    return order


def reachable(starts: Iterable[N], after: Callable[[N], Iterable[N]]) -> dict[N, None]:
    """`starts`, and all that `after` leads to from them, the nearest first."""
    found = dict.fromkeys(starts)
    for node in (pending := list(found)):
        new = dict.fromkeys(each for each in after(node) if each not in found)
        found.update(new)
        pending += new
    return found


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


def _moves(held: Mapping[str, Contents]) -> dict[str, str]:
    moves: dict[str, str] = {}
    for address, each in held.items():
        if each.moved_from in held:
            raise DeclarationError(
                f"{address} is moved from {each.moved_from}, which is still declared. Remove that, "
                "or moved_from."
            )
        if each.moved_from and moves.setdefault(each.moved_from, address) != address:
            raise DeclarationError(
                f"{moves[each.moved_from]} and {address} are both moved from {each.moved_from}. "
                "Keep moved_from on one of them."
            )
    return moves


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
