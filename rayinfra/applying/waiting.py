"""Waiting for objects, with one watch per kind however many are waited for."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence

from rayinfra.applying.results import Detached
from rayinfra.lifecycle.live import WORKLOADS, Live
from rayinfra.lifecycle.store import refreshed
from rayinfra.protocols import Backend

_TICK_SECONDS = 0.5
# How long a watch may stay silent about an object before that is read directly.
_UNSEEN_SECONDS = 5


class Tracker:
    def __init__(self, backend: Backend, interrupted: threading.Event) -> None:
        self._backend, self._interrupted = backend, interrupted
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._latest: dict[str, Live] = {}
        self._added: dict[str, Live] = {}
        self._gone: set[str] = set()
        self._uids: dict[tuple[str, str], str] = {}
        # By kind: when its first list arrived (None until then), and why its watch ended.
        self._listed_at: dict[str, float | None] = {}
        self._errors: dict[str, Exception] = {}

    def follow(self, live: Live) -> Iterator[Live]:
        """The object's state, at each change and at least twice a second, until it is gone."""
        watched = live.kind in WORKLOADS
        if watched:
            self._start(live.kind)
        read_at = time.monotonic()
        while True:
            yield live
            with self._changed:
                self._changed.wait_for(lambda: self._has_news(live), _TICK_SECONDS)  # noqa: B023
                seen, gone = self._latest.get(live.uid), live.uid in self._gone
                listed_at = self._listed_at.get(live.kind) or 0
            if self._interrupted.is_set():
                raise Detached
            if live.kind in self._errors:
                raise self._errors[live.kind]
            if seen and seen.generation >= live.generation:
                live = seen
            if gone:
                yield live
                return
            overdue = listed_at > read_at or time.monotonic() - read_at > _UNSEEN_SECONDS
            if not watched or (seen is None and overdue):
                read_at, current = time.monotonic(), refreshed(self._backend, live)
                if current is None:
                    return
                live = current

    def add(self, live: Live) -> None:
        """An object that was just created, of which the watch may not have heard."""
        with self._changed:
            self._added[live.uid] = live

    def seen(self, kind: str) -> list[Live]:
        """All of a kind. It may lag behind others' writes, so it is only for choosing."""
        self._start(kind)
        while not (self._listed_at[kind] or kind in self._errors):
            self.pause(0.02)
        if kind in self._errors:
            raise self._errors[kind]
        with self._changed:
            known = {**self._added, **self._latest}.values()
            return [live for live in known if live.kind == kind and live.uid not in self._gone]

    def lacks(self, kind: str, name: str) -> bool:
        """Whether the watch knows of no such object. It may lag behind a creation."""
        self._start(kind)
        with self._changed:
            uid = self._uids.get((kind, name))
            return bool(self._listed_at[kind]) and (uid is None or uid in self._gone)

    def pause(self, seconds: float = _TICK_SECONDS) -> None:
        if self._interrupted.wait(seconds):
            raise Detached

    def close(self) -> None:
        self._stop.set()

    def _has_news(self, live: Live) -> bool:
        seen = self._latest.get(live.uid)
        newer = seen is not None and seen is not live and seen.generation >= live.generation
        return newer or live.uid in self._gone

    def _start(self, kind: str) -> None:
        with self._changed:
            if kind not in self._listed_at:
                self._listed_at[kind] = None
                threading.Thread(target=self._watch, args=(kind,), daemon=True).start()

    def _watch(self, kind: str) -> None:
        def on_change(changed: Sequence[Live], deleted: Sequence[Live]) -> None:
            with self._changed:
                self._latest.update((live.uid, live) for live in (*changed, *deleted))
                self._uids.update(((kind, live.name), live.uid) for live in changed)
                self._gone.update(live.uid for live in deleted)
                self._listed_at[kind] = self._listed_at[kind] or time.monotonic()
                self._changed.notify_all()

        try:
            self._backend.watch(kind, on_change, self._stop)
        except Exception as error:  # raised in each step that waits
            self._errors[kind] = error
