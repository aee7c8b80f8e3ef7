"""What was live when a plan was made."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from attrs import field, frozen

from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import BUNDLE, DATA, RECORD, STAMP, Live
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import record_marks

INVENTORY_FORMAT = 1
INVENTORY_ADDRESS = "stack"


@frozen
class Snapshot:
    now: float
    # By kind and name. Clusters, jobs and manifests of every owner; records of this stack only.
    objects: Mapping[str, Mapping[str, Live]] = field(factory=dict, repr=False)
    # The (kind, name) of each Secret that may not be read, and whether the stack has written it.
    unread: Mapping[tuple[str, str], bool] = field(factory=dict)

    def find(self, kind: str, name: str) -> Live | None:
        return self.objects.get(kind, {}).get(name)

    def all(self, kind: str) -> Iterable[Live]:
        return self.objects.get(kind, {}).values()


def bundle_marks(stack: str, name: str) -> dict[str, str]:
    return {STAMP: Stamp(stack, BUNDLE, BUNDLE, name).encode()}


def inventory_name(stack: str) -> str:
    """The record of the kinds of manifest that a stack has used: where to look for its objects."""
    return f"rayinfra-stack-{stack}"


def is_inventoried(kind: str) -> bool:
    """Whether a plan finds objects of this kind only by the inventory."""
    return "/" in kind


def inventory_marks(stack: str, kinds: Iterable[str]) -> dict[str, str]:
    stamp = Stamp(stack, INVENTORY_ADDRESS, RECORD, inventory_name(stack))
    return record_marks(stamp, INVENTORY_FORMAT, kinds=sorted(kinds))


def inventory_kinds(inventory: Live | None) -> set[str]:
    if inventory is None:
        return set()
    try:
        data = json.loads(inventory.marks[DATA])
        if data["format"] <= INVENTORY_FORMAT:
            return set(data["kinds"])
    except (ValueError, TypeError, KeyError):
        pass
    raise PlanError(
        f"record {inventory.name} is damaged, or comes from a newer rayinfra. Upgrade rayinfra."
    )
