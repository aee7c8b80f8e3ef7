"""Bundles that last as long as the object that they are attached to. No sweep takes them."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from contextlib import suppress

from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import BUNDLE, STAMP, Live
from rayinfra.lifecycle.stamps import Stamp, to_json
from rayinfra.lifecycle.store import Store

# The kind and the name of that object.
_ATTACHED_TO = "attached-to"


def attachment_marks(owner: Stamp, name: str) -> dict[str, str]:
    """To every version's sweep, a stamp of another kind is no stamp."""
    stamp = Stamp(owner.stack, owner.address, "attachment", name)
    return {STAMP: stamp.encode(), _ATTACHED_TO: to_json([owner.kind, owner.name])}


def remove_attachments(store: Store, stack: str, owner: Live, needed: Collection[str]) -> None:
    for bundle, attached_to in _attachments(store, stack):
        if attached_to == [owner.kind, owner.name] and bundle.name not in needed:
            with suppress(Conflict, Gone):
                store.delete(bundle)


def left_over(store: Store, stack: str) -> list[Live]:
    """Those whose object is gone or going. Only the holder of the stack's lock may ask."""
    found = ((bundle, store.get(*owner)) for bundle, owner in _attachments(store, stack))
    return [bundle for bundle, owner in found if owner is None or owner.deleting]


def _attachments(store: Store, stack: str) -> Iterator[tuple[Live, list[str]]]:
    for bundle in store.list(BUNDLE, stack):
        if _ATTACHED_TO in bundle.marks:
            yield bundle, json.loads(bundle.marks[_ATTACHED_TO])
