"""Reading a stack's Secrets by name. To list them would be to download everybody's."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from rayinfra.lifecycle.errors import Forbidden, PlanError
from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.stamps import to_json
from rayinfra.planning.snapshot import inventory_kinds
from rayinfra.protocols import Backend
from rayinfra.resources.manifests import SECRET_KIND

# A mark of the inventory: by kind, the names of the Secrets that the stack has written.
SECRET_NAMES, _FORMAT = "secret-names", 1


def is_read_by_name(backend: Backend, kind: str) -> bool:
    return kind.partition("@")[0] == SECRET_KIND and backend.dialect.resolves_secrets_itself


def marks(names: Mapping[str, Collection[str]]) -> dict[str, str]:
    return {
        SECRET_NAMES: to_json({"format": _FORMAT, "names": {k: sorted(names[k]) for k in names}})
    }


def stored(inventory: Live | None) -> dict[str, set[str]]:
    if inventory is None or SECRET_NAMES not in inventory.marks:
        return {}
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        data = json.loads(inventory.marks[SECRET_NAMES])
        if data["format"] <= _FORMAT:
            kinds = inventory_kinds(inventory)
            return {kind: set(names) for kind, names in data["names"].items() if kind in kinds}
    raise PlanError(
        f"record {inventory.name} is damaged, or comes from a newer rayinfra. Upgrade rayinfra."
    )


def written(backend: Backend, stack: str, kind: str, inventory: Live | None) -> set[str] | None:
    """The names that the stack may own. None if that cannot be told."""
    names = stored(inventory)
    if kind in names or kind not in inventory_kinds(inventory):
        return names.get(kind, set())
    # Version 0.1 stored no names.
    with contextlib.suppress(Forbidden):
        return {live.name for live in backend.list(kind, stack)}
    return None


def read(backend: Backend, kind: str, names: Collection[str]) -> tuple[dict[str, Live], set[str]]:
    """Those that exist, and the names of those that may not be read."""
    found, forbidden = {}, set()

    def get(name: str) -> None:
        try:
            if live := backend.get(kind, name):
                found[name] = live
        except Forbidden:
            forbidden.add(name)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(get, names))
    return dict(sorted(found.items())), forbidden
