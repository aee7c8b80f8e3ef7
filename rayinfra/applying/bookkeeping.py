"""What a stack keeps besides its resources: the kinds that it uses, and its jobs' code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

from rayinfra.applying import secret_names
from rayinfra.applying.step import Step
from rayinfra.lifecycle.bundles import is_pinned, left_over, unused_bundles
from rayinfra.lifecycle.errors import Conflict, Forbidden, Gone
from rayinfra.lifecycle.live import BUNDLE, RECORD, SIZE, USED_AT, Live
from rayinfra.lifecycle.store import delete_if_there, gone_is_conflict, put_record, retry_conflicts
from rayinfra.planning.snapshot import (
    bundle_marks,
    inventory_kinds,
    inventory_marks,
    inventory_name,
)
from rayinfra.protocols import Delegating


def note_kind(step: Step, kind: str, name: str = "") -> None:
    """Called before an object is written, so that a later plan is sure to look for it."""
    _edit_kinds(
        step,
        lambda kinds: kinds | {kind},
        lambda each, names: names | {name} if each == kind else names,
    )


def _edit_kinds(
    step: Step,
    edit: Callable[[set[str]], set[str]],
    edit_secrets: Callable[[str, set[str]], set[str]],
) -> None:
    backend, name = step.backend, inventory_name(step.stack)

    def attempt() -> None:
        inventory = backend.get(RECORD, name)
        before = inventory_kinds(inventory)
        after = edit(before)
        names = {}
        for kind in (kind for kind in after if secret_names.is_read_by_name(backend, kind)):
            written = secret_names.written(backend, step.stack, kind, inventory)
            if (edited := edit_secrets(kind, written or set())) or written is not None:
                names[kind] = edited
        if after == before and names == secret_names.stored(inventory):
            return
        marks = inventory_marks(step.stack, after)
        if names or secret_names.stored(inventory):
            marks |= secret_names.marks(names)
        if inventory and not after:
            delete_if_there(backend, inventory)
        else:
            put_record(backend, RECORD, name, inventory, marks)

    retry_conflicts(attempt)


def store_code(
    step: Step, name: str, zipped: Callable[[], bytes], marks: Mapping[str, str] | None = None
) -> int:
    """See that the bundle exists, and mark it as used, against a sweep. Returns its size."""
    backend = step.backend

    def attempt() -> Live:
        used = {USED_AT: str(backend.now()), **(marks or {})}
        bundle = backend.get(BUNDLE, name)
        if bundle and bundle.deleting:
            step.until_gone(bundle)
            bundle = None
        with gone_is_conflict():
            if bundle and SIZE in bundle.marks:
                return backend.annotate(bundle, used)
            data = zipped()
            bundle = backend.create_bundle(name, {**bundle_marks(step.stack, name), **used}, data)
            # The size is written last, so it also says that the bundle is whole.
            return backend.annotate(bundle, {SIZE: str(len(data))})

    with step.holds.turn(name):
        return int(retry_conflicts(attempt).marks[SIZE])


def tidy(step: Step, kinds_too: bool) -> None:
    """Remove code that no job uses, and forget the kinds that have no object left."""
    backend = step.backend

    def is_own(live: Live) -> bool:
        own = (step.stack, live.kind, backend.target.home)
        return bool(live.stamp and (live.stamp.stack, live.stamp.kind, live.stamp.home) == own)

    def still_own(kind: str, names: set[str]) -> set[str]:
        found, forbidden = secret_names.read(backend, kind, names)
        return forbidden | {name for name in found if is_own(found[name])}

    def in_use(kind: str) -> bool:
        if secret_names.is_read_by_name(backend, kind):
            inventory = backend.get(RECORD, inventory_name(step.stack))
            written = secret_names.written(backend, step.stack, kind, inventory)
            return written is None or bool(still_own(kind, written))
        try:
            return any(map(is_own, backend.list(kind, step.stack)))
        except Gone:
            return False

    if kinds_too or unused_bundles(backend, step.stack):
        with step.writing():
            left = left_over(backend, step.stack) if kinds_too else []
            unused = unused_bundles(backend, step.stack)
            for bundle in (*unused, *left):
                with contextlib.suppress(Conflict, Gone):
                    backend.delete(bundle)
            if any(map(is_pinned, unused)) and isinstance(backend, Delegating):
                with contextlib.suppress(Forbidden):  # the next hand-over prunes the grants too
                    backend.grant_templates()
            if kinds_too:
                _edit_kinds(step, lambda kinds: set(filter(in_use, kinds)), still_own)
