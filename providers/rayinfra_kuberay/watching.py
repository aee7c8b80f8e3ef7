"""Following a list of objects with one watch."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Sequence

from rayinfra.provider import ProviderError, Unreachable
from rayinfra_kuberay.client import Client
from rayinfra_kuberay.store.api import Api, Expired, Object, Unavailable, slim, watch_path

OnChange = Callable[[Sequence[Object], Sequence[Object]], None]
Key = Callable[[Object], str | None]

_WATCH_SECONDS = 240
_OUTAGE_SECONDS = 300


def follow(
    client: Client, api: Api, path: str, on_change: OnChange, stop: threading.Event, **query: str
) -> None:
    """Call `on_change(changed, deleted)`, first with all that exist, until `stop` is set."""
    known: dict[str, Object] = {}
    version, failing_since = "", None
    while not stop.is_set():
        try:
            if not version:
                items, version = api.list(path, **query)
                listed = {item["metadata"]["uid"]: item for item in items}
                on_change(items, [item for uid, item in known.items() if uid not in listed])
                known = listed
            url = watch_path(path, version, _WATCH_SECONDS, query)
            for line in client.stream(url, stop, _WATCH_SECONDS + 15):
                version = _deliver(json.loads(line), known, on_change)
                failing_since = None
            failing_since = None
            stop.wait(0.1)
        except Expired:
            version = ""
            stop.wait(0.1)
        except (OSError, ValueError, ProviderError) as error:
            # A restarting server also answers 403 and 404 for a moment, so all are tried again.
            failing_since = failing_since or time.monotonic()
            outage = isinstance(error, OSError | Unreachable)
            if time.monotonic() - failing_since > (_OUTAGE_SECONDS if outage else 10):
                if isinstance(error, ProviderError):
                    raise
                raise Unreachable(f"lost the watch on {api.server}: {error}.") from error
            # A new list would only add to the load of a server that is struggling.
            version = version if isinstance(error, OSError | Unavailable) else ""
            stop.wait(0.5 + (error.retry_after if isinstance(error, Unavailable) else 0))


def _deliver(event: Object, known: dict[str, Object], on_change: OnChange) -> str:
    item = event["object"]
    if event["type"] == "ERROR":
        raise (Expired if item.get("code") == 410 else Unreachable)(item.get("message"))
    if event["type"] == "DELETED":
        known.pop(item["metadata"]["uid"], None)
        on_change([], [slim(item)])
    elif event["type"] != "BOOKMARK":
        known[item["metadata"]["uid"]] = slim(item)
        on_change([item], [])
    return str(item["metadata"]["resourceVersion"])


class Mirror:
    """A copy of a list, grouped by `key`. Its watch starts at the first look."""

    def __init__(self, follow: Callable[[OnChange], None], key: Key) -> None:
        self._key = key
        self._groups: dict[str, dict[str, Object]] = {}
        self._lock = threading.Lock()
        self.error = ""

        def run() -> None:
            try:
                follow(self._update)
            except ProviderError as error:
                self.error = str(error)

        self._thread = threading.Thread(target=run, daemon=True)

    def _update(self, changed: Sequence[Object], deleted: Sequence[Object]) -> None:
        with self._lock:
            for item in deleted:
                self._groups.get(self._key(item) or "", {}).pop(item["metadata"]["uid"], None)
            for item in changed:
                if key := self._key(item):
                    self._groups.setdefault(key, {})[item["metadata"]["uid"]] = item

    def get(self, key: str) -> list[Object]:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
            return list(self._groups.get(key, {}).values())
