"""Comparing and editing bodies, as trees of keys."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rayinfra.protocols import Body, Path

Keys = dict[str, Any]

_ITEM_NAMES = ("groupName", "name")
# The order of these matters: Ray runs in the first container.
_ORDERED_LISTS = ("containers", "initContainers")
# Others add entries to these, so one that is no longer declared does not take the rest along.
_SHARED_MAPS = ("labels", "annotations", "metadata")
# Kueue and admission controllers append to these.
_SHARED_LISTS = ("tolerations",)
# Users choose the keys of these, and a key with an empty text is not the same as no key.
_TEXT_MAPS = frozenset(
    ("annotations", "binaryData", "data", "labels", "matchLabels", "nodeSelector", "node_selector")
)
_EMPTY: tuple[Any, ...] = (None, "", {}, [])


class Difference(NamedTuple):
    path: Path
    before: Any
    after: Any
    # What to copy or remove as a whole to make this change: `path`, or a start of it.
    root: Path
    # `after`, as it is declared: an empty value has not become None.
    declared: Any = None


def _is_empty(value: Any, parent_key: str) -> bool:
    return value in _EMPTY and not (value == "" and parent_key in _TEXT_MAPS)


def _item_name(key: str, *lists: Any) -> str | None:
    """The key that tells the items of these lists apart; None if only their position does."""
    if key in _ORDERED_LISTS:
        return None
    present = list(filter(_is_list_of_dicts, lists))
    for name in _ITEM_NAMES if present else ():
        if all(_tells_apart(name, items) for items in present):
            return name
    return None


def _tells_apart(name: str, items: list[Any]) -> bool:
    return len({str(item[name]) for item in items if name in item}) == len(items)


def _is_list_of_dicts(node: Any) -> bool:
    return type(node) is list and set(map(type, node)) == {dict}


def _children(node: Any, item_name: str | None) -> Mapping[str, Any] | None:
    """None for a single value."""
    if type(node) is dict:
        return node
    if not _is_list_of_dicts(node):
        return None
    return {f"[{item[item_name] if item_name else i}]": item for i, item in enumerate(node)}


def keys_of(node: Any, key: str = "") -> Keys:
    """The tree without its values, which is what a stamp keeps."""
    children = node if type(node) is dict else _children(node, _item_name(key, node))
    keys: Keys = {}
    for name, child in (children or {}).items():
        if type(child) is str and child:  # most are
            keys[name] = 0
        elif type(child) is dict or _is_list_of_dicts(child):
            if (below := keys_of(child, name)) or type(node) is list:
                keys[name] = below or 0
        elif not _is_empty(child, key):
            keys[name] = 0
    return keys


def holds(keys: Any, path: Path) -> bool:
    for key in path:
        if not keys or key not in keys:
            return False
        keys = keys[key]
    return True


def leaves(body: Body) -> Iterator[tuple[Path, Any]]:
    return ((change.path, change.after) for change in differences(body, {}, {}))


def differences(desired: Body, live: Body, stamped: Keys) -> list[Difference]:
    """Over the paths that are declared now, or were when it was stamped. Empty counts as absent."""
    found: list[Difference] = []
    _compare(dict(desired), dict(live), stamped, (), None, found)
    return found


def _compare(
    desired: Any, live: Any, stamped: Any, path: Path, root: Path | None, found: list[Difference]
) -> None:
    is_list = type(desired) is list or type(live) is list
    key, parent_key = path[-1] if path else "", path[-2] if len(path) > 1 else ""
    if key in _SHARED_LISTS and root is None and desired and type(live) is list:
        live = live[: max(len(desired), len(stamped or ()))]
    item_name = _item_name(key, desired, live) if is_list else None
    wanted, present = _children(desired, item_name), _children(live, item_name)
    before, after = (None if _is_empty(value, parent_key) else value for value in (live, desired))
    if (wanted is None and after is not None) or (present is None and before is not None):
        found.append(Difference(path, before, after, root or path, desired))
        return
    if key.startswith("[") and None in (desired, live) and not _speaks(desired or live, key, ""):
        # An empty item still counts: in a NetworkPolicy, it is the rule that allows everything.
        before, after = (None, "{}") if live is None else ("{}", None)
        found.append(Difference(path, before, after, root or path, after))
        return
    wanted, present = wanted or {}, present or {}
    if root is None and len(path) > 1 and not item_name and key not in _SHARED_MAPS:
        comes_or_goes = not wanted or not present
        if comes_or_goes or (is_list and len(wanted) != len(present)):
            root = path
    stamped = stamped or {}
    for name, value in wanted.items():
        # Equal subtrees, which most are, cost one comparison.
        if value != present.get(name) and (root or name in stamped or _speaks(value, name, key)):
            _compare(value, present.get(name), stamped.get(name), (*path, name), root, found)
    for name in present if root else stamped:
        if name not in wanted and name in present:
            _compare(None, present[name], stamped.get(name), (*path, name), root, found)


def _speaks(value: Any, key: str, parent_key: str) -> bool:
    """Whether anything in it is not empty."""
    if type(value) is dict:
        return any(_speaks(child, name, key) for name, child in value.items())
    return not _is_empty(value, parent_key)


def by_position(path: Path, *lists: Any) -> bool:
    """Whether these are lists of items that only their position tells apart."""
    return all(map(_is_list_of_dicts, lists)) and not _item_name(path[-1], *lists)


def pairs(one: Any, other: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """The children that differ between two nodes which both have some. None for a missing one."""
    item_name = _item_name(path[-1], one, other) if type(one) is list else None
    left, right = _children(one, item_name), _children(other, item_name)
    if left is not None and right is not None:
        for name in {**left, **right}:
            if left.get(name) != right.get(name):
                yield (*path, name), left.get(name), right.get(name)


def at(node: Any, path: Path) -> Any:
    for parent_key, key in zip(("", *path), path, strict=False):
        named = _children(node, _item_name(parent_key, node)) or {}
        node = named.get(key, (_children(node, None) or {}).get(key))
    return node


def empties(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The fields that are there, but hold nothing."""
    children = _children(node, _item_name(path[-1], node) if type(node) is list else None)
    for name, child in (children or {}).items():
        if _is_hollow(child, (*path, name)):
            yield (*path, name), child
        yield from empties(child, (*path, name))


def empty_differences(desired: Any, live: Any, path: Path = ()) -> Iterator[Difference]:
    """Where one side holds nothing and the other is absent, which `differences` takes as equal."""
    for below, after, before in pairs(desired, live, path):
        if after is not None and before is not None:
            yield from empty_differences(after, before, below)
        elif _is_hollow(before if after is None else after, below):
            yield Difference(below, before, after, below, after)


def _is_hollow(value: Any, path: Path) -> bool:
    key, parent_key = path[-1], path[-2] if len(path) > 1 else ""
    is_field = not key.startswith("[") and key not in _SHARED_MAPS
    return is_field and value is not None and not _speaks(value, key, parent_key)


def carried(live: Body, desired: Body, roots: Iterable[Path]) -> dict[str, Any]:
    """A copy of `live` in which each root is as in `desired`. All else stays, in its place."""
    result = copy.deepcopy(dict(live))
    for root in roots:
        _carry(result, dict(desired), root, "")
    return result


def _carry(target: Any, source: Any, path: Path, parent_key: str) -> None:
    key, rest = path[0], path[1:]
    item_name = _item_name(parent_key, source, target)
    value = (_children(source, item_name) or {}).get(key)
    place: Any = key
    exists = key in target
    if type(target) is list:
        names = list(_children(target, item_name) or {})
        exists = key in names
        place = names.index(key) if exists else len(target)
    if rest and exists and target[place] is not None:
        _carry(target[place], value, rest, key)
    elif value is None:
        if exists:
            del target[place]
    else:
        fresh = type(value)() if rest else copy.deepcopy(value)
        if type(target) is list and not exists:
            target.append(fresh)
        else:
            target[place] = fresh
        if rest:
            _carry(fresh, value, rest, key)
    if type(target) is dict and parent_key.startswith("["):
        # An empty choice, such as a volume's `emptyDir: {}`, cannot stay beside the new one.
        for name in [n for n, v in target.items() if v == {} and n not in (source or {})]:
            del target[name]
