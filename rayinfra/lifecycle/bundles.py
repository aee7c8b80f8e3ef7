"""Which bundles are in use: the code of jobs, and the templates and code of waiting runs."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from typing import cast

from rayinfra.lifecycle.live import BUNDLE, JOB, SCHEDULE, STAMP, USES, Live
from rayinfra.lifecycle.stamps import Stamp, to_json
from rayinfra.lifecycle.store import Launcher, Store
from rayinfra.lifecycle.waiting import Waiting

# Version 0.1 deletes a bundle that no job names. It leaves one whose stamp has another kind.
_PINNED = "pinned-bundle"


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
