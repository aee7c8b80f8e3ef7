"""What a stack keeps besides its resources: the kinds that it uses, and its jobs' code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

from rayinfra.applying.step import Step
from rayinfra.lifecycle import attachments
from rayinfra.lifecycle.bundles import is_pinned, unused_bundles
from rayinfra.lifecycle.errors import Conflict, Forbidden, Gone
from rayinfra.lifecycle.live import BUNDLE, RECORD, SIZE, USED_AT, Live
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning.snapshot import (
    bundle_marks,
    inventory_kinds,
    inventory_marks,
    inventory_name,
)
from rayinfra.protocols import Delegating


def note_kind(step: Step, kind: str) -> None:
    """Called before an object is written, so that a later plan is sure to look for it."""
    _edit_kinds(step, lambda kinds: kinds | {kind})


def _edit_kinds(step: Step, edit: Callable[[set[str]], set[str]]) -> None:
    backend, name = step.backend, inventory_name(step.stack)

    def attempt() -> None:
        inventory = backend.get(RECORD, name)
        before = inventory_kinds(inventory)
        after = edit(before)
        if after == before:
            return
        if inventory is None:
            backend.create_record(RECORD, name, inventory_marks(step.stack, after))
        elif after:
            backend.annotate(inventory, inventory_marks(step.stack, after))
        else:
            with contextlib.suppress(Gone):
                backend.delete(inventory)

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
        try:
            if bundle and SIZE in bundle.marks:
                return backend.annotate(bundle, used)
            data = zipped()
            bundle = backend.create_bundle(name, {**bundle_marks(step.stack, name), **used}, data)
            # The size is written last, so it also says that the bundle is whole.
            return backend.annotate(bundle, {SIZE: str(len(data))})
        except Gone as error:
            raise Conflict(str(error)) from error

    with step.holds.turn(name):
        return int(retry_conflicts(attempt).marks[SIZE])


def tidy(step: Step, kinds_too: bool) -> None:
    """Remove code that no job uses, and forget the kinds that have no object left."""
    backend = step.backend

    def in_use(kind: str) -> bool:
        try:
            stamps = (live.stamp for live in backend.list(kind, step.stack))
            return any(s and (s.kind, s.home) == (kind, backend.target.home) for s in stamps)
        except Gone:
            return False

    if kinds_too or unused_bundles(backend, step.stack):
        with step.writing():
            left = attachments.left_over(backend, step.stack) if kinds_too else []
            unused = unused_bundles(backend, step.stack)
            for bundle in (*unused, *left):
                with contextlib.suppress(Conflict, Gone):
                    backend.delete(bundle)
            if any(map(is_pinned, unused)) and isinstance(backend, Delegating):
                with contextlib.suppress(Forbidden):  # the next hand-over prunes the grants too
                    backend.grant_templates()
            if kinds_too:
                _edit_kinds(step, lambda kinds: set(filter(in_use, kinds)))
