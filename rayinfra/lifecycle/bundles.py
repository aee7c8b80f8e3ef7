"""Which bundles are in use: jobs' code, waiting runs' templates, and services' attachments."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import cast

from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import BUNDLE, JOB, SCHEDULE, STAMP, USES, Live
from rayinfra.lifecycle.stamps import Stamp, to_json
from rayinfra.lifecycle.store import Launcher, Store
from rayinfra.lifecycle.waiting import Waiting

# Version 0.1 deletes a bundle that no job names. It leaves one whose stamp has another kind.
_PINNED = "pinned-bundle"
# The kind and the name of the object that it lasts as long as. No sweep takes such a bundle.
_ATTACHED_TO = "attached-to"


def pinned_marks(stack: str, name: str, uses: Collection[str] = ()) -> dict[str, str]:
    """For a bundle that is needed before any job names it."""
    stamp = Stamp(stack, BUNDLE, _PINNED, name)
    return {STAMP: stamp.encode(), **({USES: to_json(sorted(uses))} if uses else {})}


def is_pinned(bundle: Live) -> bool:
    return f'"kind":"{_PINNED}"' in bundle.marks.get(STAMP, "") and not bundle.unreadable


def is_swept(live: Live) -> bool:
    return live.stamp is not None or is_pinned(live)


def unused_bundles(store: Store, stack: str) -> list[Live]:
    bundles = list(filter(is_swept, store.list(BUNDLE, stack)))
    used = named_by_templates(store, bundles)
    jobs = store.list(JOB, stack) if bundles else ()
    used |= named_by_jobs(job for job in jobs if not job.deleting)
    return [bundle for bundle in bundles if bundle.name not in used]


def named_by_jobs(jobs: Iterable[Live]) -> set[str]:
    return {job.stamp.run.bundle for job in jobs if job.stamp and job.stamp.run}


def named_by_templates(store: Store, bundles: Sequence[Live]) -> set[str]:
    """The templates that may yet be started, and their code. `bundles` has to be read first."""
    if not any(map(is_pinned, bundles)):
        return set()
    # Schedules come first: they let go of a template only once the runs made from it are stored.
    used = {name for schedule in store.list(SCHEDULE) for name in _uses(schedule)}
    runs = map(Waiting.of, cast(Launcher, store).waiting())
    used.update(waiting.template for waiting in runs if waiting)
    return used | {name for bundle in bundles if bundle.name in used for name in _uses(bundle)}


def _uses(live: Live) -> list[str]:
    return list(json.loads(live.marks.get(USES, "[]")))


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
