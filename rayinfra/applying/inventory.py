"""What a stack keeps besides its resources: the kinds that it uses, and its jobs' code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from rayinfra.applying import waits
from rayinfra.applying.session import Session
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import BUNDLE, JOB, RECORD, SIZE, STAMP, USED_AT, Live
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.lifecycle.sweep import bundles_in_use
from rayinfra.planning.snapshot import inventory_kinds, inventory_marks, inventory_name
from rayinfra.resources.code import Code


def bundle_marks(stack: str, name: str) -> dict[str, str]:
    return {STAMP: Stamp(stack, BUNDLE, BUNDLE, name).encode()}


def note_kind(session: Session, kind: str) -> None:
    """Called before a manifest is written, so that a later plan is sure to look for it."""
    _edit_kinds(session, lambda kinds: kinds | {kind})


def _edit_kinds(session: Session, edit: Callable[[set[str]], set[str]]) -> None:
    backend, name = session.backend, inventory_name(session.stack)

    def attempt() -> None:
        inventory = backend.get(RECORD, name)
        before = inventory_kinds(inventory)
        after = edit(before)
        if after == before:
            return
        if inventory is None:
            backend.create_record(RECORD, name, inventory_marks(session.stack, after))
        elif after:
            backend.annotate(inventory, inventory_marks(session.stack, after))
        else:
            with contextlib.suppress(Gone):
                backend.delete(inventory)

    retry_conflicts(attempt)


def store_code(session: Session, address: str, name: str, code: Code) -> int:
    """See that the bundle exists, and mark it as used, against a sweep. Returns its size."""
    backend = session.backend

    def attempt() -> Live:
        used = {USED_AT: str(backend.now())}
        bundle = backend.get(BUNDLE, name)
        if bundle and bundle.deleting:
            waits.until_gone(session, address, bundle)
            bundle = None
        try:
            if bundle and SIZE in bundle.marks:
                return backend.annotate(bundle, used)
            data = session.zips.get(name) or code.zip()
            bundle = backend.create_bundle(
                name, {**bundle_marks(session.stack, name), **used}, data
            )
            # The size is written last, so it also says that the bundle is whole.
            return backend.annotate(bundle, {SIZE: str(len(data))})
        except Gone as error:
            raise Conflict(str(error)) from error

    with session.holds.turn(name):
        return int(retry_conflicts(attempt).marks[SIZE])


def unused_bundles(session: Session) -> list[Live]:
    bundles = [b for b in session.backend.list(BUNDLE, session.stack) if b.stamp]
    jobs = session.backend.list(JOB, session.stack) if bundles else ()
    used = bundles_in_use([job for job in jobs if not job.deleting])
    return [bundle for bundle in bundles if bundle.name not in used]


def tidy(session: Session, kinds_too: bool) -> None:
    """Remove code that no job uses, and forget the kinds that have no object left."""
    backend = session.backend

    def in_use(kind: str) -> bool:
        try:
            stamps = (live.stamp for live in backend.list(kind, session.stack))
            return any(stamp and stamp.home == backend.target.home for stamp in stamps)
        except Gone:
            return False

    if kinds_too or unused_bundles(session):
        with session.writing():
            for bundle in unused_bundles(session):
                with contextlib.suppress(Conflict, Gone):
                    backend.delete(bundle)
            if kinds_too:
                _edit_kinds(session, lambda kinds: set(filter(in_use, kinds)))
