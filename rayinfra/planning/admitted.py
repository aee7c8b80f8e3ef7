"""What the server made of a write, remembered without its values. That is no drift.

Admission may add items to a list or reorder it, which moves every item that is known only by its
position. So such a list is first put back as it was sent. All else is a digest per difference.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import frozen

from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.stamps import digest, to_json
from rayinfra.planning import body_trees
from rayinfra.planning.body_trees import Difference
from rayinfra.protocols import Body, Path
from rayinfra.resources.units import amount

ADMITTED, FORMAT = "admitted", 1


class Rearranged(NamedTuple):
    """A list as the server stored it."""

    path: Path
    # Where each item that was sent is.
    places: tuple[int, ...]
    length: int
    # A digest of the other items.
    added: str

    def others(self, items: list[Any]) -> list[tuple[int, Any]]:
        return [(i, item) for i, item in enumerate(items[: self.length]) if i not in self.places]

    def fits(self, items: Any) -> bool:
        """Not if someone has since edited or removed what was added."""
        whole = type(items) is list and len(items) >= self.length
        return whole and _digest([item for _, item in self.others(items)]) == self.added

    def as_sent(self, items: list[Any]) -> list[Any]:
        return [items[place] for place in self.places] + items[self.length :]

    def as_stored(self, edited: list[Any], stored: list[Any]) -> list[Any]:
        same_size = len(edited) == len(self.as_sent(stored))
        order = sorted(range(len(self.places)), key=self.places.__getitem__) if same_size else []
        items = [edited[index] for index in order] + edited[len(order) :]
        names = {item.get("name") for item in edited} - {None}
        for place, item in self.others(stored):
            if item.get("name") not in names:
                items.insert(place, item)
        return items


@frozen
class Admitted:
    # Outer lists come first.
    lists: tuple[Rearranged, ...] = ()
    # A fingerprint of each remaining difference between what was declared and what was stored.
    changes: frozenset[str] = frozenset()
    # A digest of each path that was declared empty, where that is not the same as absent.
    empty: frozenset[str] = frozenset()
    # A digest of the spec that it was created with. It is in the creating request itself.
    created_as: str = ""

    @classmethod
    def of(cls, live: Live) -> Admitted:
        """A mark that cannot be read excuses nothing, so the plan shows all that differs."""
        with suppress(ValueError, TypeError, KeyError):
            data = json.loads(live.marks[ADMITTED])
            if data["format"] == FORMAT:
                lists = data.get("lists", ())
                return cls(
                    tuple(Rearranged(tuple(path), tuple(at), *rest) for path, at, *rest in lists),
                    frozenset(data.get("changes", ())),
                    frozenset(data.get("empty", ())),
                    data.get("created_as", ""),
                )
        return cls()

    def marks(self, replacing: Live | None = None) -> dict[str, str]:
        """Empty if there is nothing to say, and no earlier mark to replace."""
        data = {
            "lists": self.lists,
            "changes": sorted(self.changes),
            "empty": sorted(self.empty),
            "created_as": self.created_as,
        }
        said = {key: value for key, value in data.items() if value}
        needed = said or (replacing and ADMITTED in replacing.marks)
        return {ADMITTED: to_json({"format": FORMAT, **said})} if needed else {}

    def excuses(self, difference: Difference) -> bool:
        return bool(self.changes) and fingerprint(difference) in self.changes

    def declared_empty(self, path: Path) -> bool:
        return bool(self.empty) and path_digest(path) in self.empty

    def as_sent(self, stored: Body) -> Body:
        return self._undone(stored)[0] if self.lists else stored

    def carried(self, stored: Body, desired: Body, roots: Iterable[Path]) -> Body:
        """`body_trees.carried`, which keeps what admission added, and its order."""
        view, undone = self._undone(stored)
        edited = body_trees.carried(view, desired, roots)
        for each, original in reversed(undone):
            if type(items := body_trees.at(edited, each.path)) is list:
                items[:] = each.as_stored(items, original)
        return edited

    def _undone(self, stored: Body) -> tuple[Body, list[tuple[Rearranged, list[Any]]]]:
        view, undone = copy.deepcopy(dict(stored)), []
        for each in self.lists:
            if each.fits(items := body_trees.at(view, each.path)):
                undone.append((each, list(items)))
                items[:] = each.as_sent(items)
        return view, undone


def fingerprint(difference: Difference) -> str:
    path, key = difference.path, "".join(difference.path[-2:-1])
    values = ({key: {"value": value}} for value in (difference.before, difference.after))
    return _digest([path, *values])


def path_digest(path: Path) -> str:
    return digest(path, 12)


def _digest(tree: Any) -> str:
    return digest(_canonical(tree), 12)


def _canonical(node: Any, is_quantity: bool = False) -> Any:
    """A controller that writes the object back respells quantities, and drops or adds empties."""
    if type(node) is list:
        return [_canonical(item) for item in node]
    if type(node) is dict:
        items = {
            k: _canonical(v, is_quantity or k in ("requests", "limits")) for k, v in node.items()
        }
        return {key: value for key, value in items.items() if value}
    with suppress(ValueError):
        return str(amount(node).normalize()) if is_quantity else node
    return node


def rearranged_lists(sent: Any, stored: Any, path: Path = ()) -> Iterator[Rearranged]:
    """The lists whose items have no names to go by, and are not where they were sent."""
    if sent == stored:
        return
    if body_trees.by_position(path, sent, stored) and len(stored) >= len(sent):
        places = _places(sent, stored)
        if places != tuple(range(len(stored))):
            added = [item for place, item in enumerate(stored) if place not in places]
            yield Rearranged(path, places, len(stored), _digest(added))
            stored = [stored[place] for place in places]
    for below, one, other in body_trees.pairs(sent, stored, path):
        yield from rearranged_lists(one, other, below)


def _places(sent: list[Any], stored: list[Any]) -> tuple[int, ...]:
    """Pairs each item with the one that is most like it: by name, then by values, then by place."""
    wanted, found = (
        [{(path, to_json(value)) for path, value in body_trees.leaves(item)} for item in items]
        for items in (sent, stored)
    )
    if len(sent) == len(stored) and all(map(set.issubset, wanted, found)):
        return tuple(range(len(sent)))
    ranked = sorted(
        (one.get("name") != other.get("name"), len(wanted[i] - found[j]), abs(i - j), i, j)
        for i, one in enumerate(sent)
        for j, other in enumerate(stored)
    )
    places: dict[int, int] = {}
    taken = set()
    for *_, i, j in ranked:
        if i not in places and j not in taken:
            places[i] = j
            taken.add(j)
    return tuple(places[i] for i in range(len(sent)))
