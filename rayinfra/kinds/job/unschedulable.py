"""Which of a job's tasks no group can ever run.

Only the job's log tells of them. But Ray uses the same words for tasks that merely wait their turn
on a cluster that has no room to grow, so each request is held against the cluster's nodes.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from rayinfra.lifecycle.errors import ProviderError
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.lifecycle.store import Store

_COMPLAINT = "No available node types can fulfill "
_REQUEST = re.compile(r"\{'[^{}]{1,500}\}")
_NODES = "/api/v0/nodes?limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"
# Ray complains just before it asks for the workers that it may still have.
_LOOK_SECONDS = 3
_MOST_REQUESTS = 100


class Unschedulable:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By its text: each request that has not been judged, and when to look at it next.
        self._open: dict[str, tuple[Mapping[str, float], float]] = {}
        self._seen: set[str] = set()

    def read(self, line: str) -> None:
        for text in _REQUEST.findall(line.partition(_COMPLAINT)[2]):
            if text not in self._seen and len(self._seen) < _MOST_REQUESTS:
                self._seen.add(text)
                with suppress(ValueError, TypeError, OverflowError):
                    asked = {k: float(n) for k, n in json.loads(text.replace("'", '"')).items()}
                    self._open[text] = asked, self._store.now() + _LOOK_SECONDS

    def newly_certain(self, cluster: str) -> list[str]:
        """The requests that no node has, while none is on its way. Each is given once."""
        now, certain = self._store.now(), []
        due = {text: asked for text, (asked, at) in self._open.copy().items() if at <= now}
        sizes, complete = self._nodes(cluster) if due else ([], False)
        for text, asked in due.items():
            fits = any(all(size.get(name, 0) >= n for name, n in asked.items()) for size in sizes)
            if fits or complete:
                del self._open[text]
                certain += [] if fits else [text]
            else:
                self._open[text] = asked, now + _LOOK_SECONDS
        return certain

    def _nodes(self, name: str) -> tuple[list[Mapping[str, float]], bool]:
        """What each has in all, and whether they are all that the cluster has asked for."""
        with suppress(ProviderError, KeyError, TypeError):  # then Ray is asked again later
            if cluster := self._store.get(CLUSTER, name):
                nodes = self._store.ask_ray(cluster, _NODES)["data"]["result"]["result"]
                wanted = 1 + sum(group.size for group in cluster.cluster.shape.workers.values())
                return [node["resources_total"] for node in nodes], len(nodes) >= wanted
        return [], False
