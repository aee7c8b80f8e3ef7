"""The requests that rayinfra and its reaper made, as the API server logged them."""

import json
from dataclasses import dataclass

from tests.sandbox.layout import Sandbox


@dataclass(frozen=True)
class Request:
    verb: str
    resource: str
    is_further_page: bool


class Audit:
    """Sees the requests from its creation on."""

    def __init__(self):
        self._log = Sandbox.current().audit_log
        self._earlier = set(self._files()) - {self._log}
        status = self._log.stat()
        self._inode, self._offset = status.st_ino, status.st_size

    def _files(self):
        """The server renames a full log, and starts another."""
        return sorted(self._log.parent.glob(f"{self._log.stem}*"))

    def requests(self):
        found = {}
        for path in self._files():
            if path in self._earlier:
                continue
            with path.open("rb") as file:
                file.seek(self._offset if path.stat().st_ino == self._inode else 0)
                for line in file:
                    whole = line.startswith(b'{"kind"') and line.endswith(b"\n")
                    if whole and b'"userAgent":"rayinfra' in line:
                        event = json.loads(line)
                        found[event["auditID"]] = _request(event)  # a watch is logged twice
        return list(found.values())


def _request(event):
    uri = event["requestURI"]
    resource = event.get("objectRef", {}).get("resource") or uri.partition("?")[0]
    return Request(event["verb"], resource, "continue=" in uri)
