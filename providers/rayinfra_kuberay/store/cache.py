"""A list that is read once, and then kept up from its changes."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar
from urllib.parse import urlencode

from rayinfra.provider import Forbidden, ProviderError
from rayinfra_kuberay.store.api import (
    METADATA_ONLY,
    Api,
    Expired,
    Object,
    raise_for,
    slim,
    watch_path,
)

T = TypeVar("T")
# The lines of a response, as they arrive: (path, the longest silence).
Stream = Callable[[str, float], Iterable[bytes]]

# Only one page is ever held whole.
_PAGE_SIZE = "100"
# Reading so few again is quicker than asking for their changes.
_FEW = 50
_WATCH_SECONDS, _REPLAY_SECONDS, _LATE_SECONDS = 60, 1, 5
_FORBIDDEN_SECONDS = 10


class Cache(Generic[T]):
    """`keep` gives what to hold of each object."""

    def __init__(self, api: Api, path: str, keep: Callable[[Object], T], **query: str) -> None:
        self._api, self._path, self._keep, self._query = api, path, keep, query
        self._items: dict[str, T] = {}
        self._version = 0
        self._changing, self._listing = threading.Lock(), threading.Lock()
        self._listed_at = float("-inf")
        self._followed = False

    def recent(self) -> list[T]:
        """What a watch has seen so far: enough to say when to look. Without one, it polls."""
        if not (self._followed and self._version):
            self._list(0 if self._followed else time.monotonic())
        return self._values()

    def current(self) -> list[T]:
        """With every change from before this call."""
        asked_at = time.monotonic()
        if len(self._items) <= _FEW or not self._catch_up():
            self._list(asked_at)
        return self._values()

    def follow(self, stream: Stream, on_change: Callable[[T], None], stop: threading.Event) -> None:
        self._followed = True
        threading.Thread(target=self._follow, args=(stream, on_change, stop), daemon=True).start()

    def _values(self) -> list[T]:
        with self._changing:
            return list(self._items.values())

    def _list(self, asked_at: float) -> None:
        with self._listing:
            if self._listed_at >= asked_at:
                return  # another thread has read it since
            began, items = time.monotonic(), {}
            for page in self._api.pages(self._path, limit=_PAGE_SIZE, **self._query):
                for item in page["items"] or ():
                    items[item["metadata"]["uid"]] = self._keep(slim(item))
            version = int(page["metadata"]["resourceVersion"])
            with self._changing:
                if version >= self._version:
                    self._items, self._version = items, version
            self._listed_at = began

    def _catch_up(self) -> bool:
        """Replay the changes. A watch has no gaps, but does not say whether it is behind: that
        shows in its version, or else in the number of objects that the server has now."""
        probe = f"{self._path}?{urlencode({'limit': 1, **self._query})}"
        page = self._api.call("GET", probe, accept=METADATA_ONLY)
        version, more = int(page["metadata"]["resourceVersion"]), page["metadata"]
        if self._version < version:
            path = watch_path(self._path, self._version, _REPLAY_SECONDS, self._query)
            try:
                response = self._api.send_once("GET", path, timeout=_LATE_SECONDS)
                raise_for(response, "GET", path)
                for line in response.data.splitlines():
                    self._apply(line)
            except (OSError, ValueError, ProviderError):
                return False
        count = len(page["items"] or ()) + more.get("remainingItemCount", 0)
        return self._version >= version or count == len(self._items)

    def _apply(self, line: bytes) -> T | None:
        event = json.loads(line)
        item = event["object"]
        if event["type"] == "ERROR":
            raise (Expired if item.get("code") == 410 else ProviderError)(item.get("message"))
        version = int(item["metadata"]["resourceVersion"])
        kept = None if event["type"] == "BOOKMARK" else self._keep(slim(item))
        with self._changing:
            if version > self._version:
                self._version = version
                if event["type"] == "DELETED":
                    self._items.pop(item["metadata"]["uid"], None)
                elif kept is not None:
                    self._items[item["metadata"]["uid"]] = kept
        return kept

    def _follow(
        self, stream: Stream, on_change: Callable[[T], None], stop: threading.Event
    ) -> None:
        failures, expired = 0, False
        while not stop.is_set():
            pause = 0.1
            try:
                if expired or not self._version:
                    self._list(time.monotonic() if expired else 0)
                expired = False
                path = watch_path(self._path, self._version, _WATCH_SECONDS, self._query)
                for line in stream(path, _WATCH_SECONDS + _LATE_SECONDS):
                    kept = self._apply(line)
                    failures, self._followed = 0, True
                    if kept is not None:
                        on_change(kept)
                failures, self._followed = 0, True
            except Expired:
                expired = True
            except Forbidden:
                self._followed, pause = False, _FORBIDDEN_SECONDS
            except Exception:  # whatever it is, readers meet it too once they poll
                failures, pause = failures + 1, 2
                self._followed = self._followed and failures < 5
            stop.wait(pause)
