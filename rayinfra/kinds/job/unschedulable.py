"""Which of a job's tasks and placement groups its cluster has no place for.

Only the job's log tells of them. But Ray uses the same words for tasks that merely wait their turn
on a cluster that has no room to grow, so each task's request is held against the cluster's nodes.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from rayinfra.lifecycle.errors import ProviderError
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.protocols import Backend, demand_of

_OF_TASKS = "No available node types can fulfill resource request"
_OF_A_PLACEMENT_GROUP = "No available node types can fulfill placement group"
_REQUEST = re.compile(r"(\{'[^{}]{1,500}\})(\*\d+)?")
_NODES = "/api/v0/nodes?limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"
# Ray complains just before it asks for the workers that it may still have.
_FIRST_PAUSE, _LONGEST_PAUSE = 3, 300
_MOST_COMPLAINTS = 100


class _Request(NamedTuple):
    amounts: Mapping[str, float]
    look_at: float
    pause: float = _FIRST_PAUSE


class Unschedulable:
    """One thread gives it the log, and another asks it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._seen: set[str] = set()
        # By their text, those that have yet to be judged.
        self._open: dict[str, _Request] = {}

    def read(self, line: str) -> list[str]:
        """What can be said at once."""
        for text, _ in _REQUEST.findall(line.partition(_OF_TASKS)[2]):
            with suppress(ValueError, TypeError, OverflowError):
                amounts = {k: float(n) for k, n in json.loads(text.replace("'", '"')).items()}
                if self._is_new(text):
                    self._open[text] = _Request(amounts, self._backend.now() + _FIRST_PAUSE)
        bundles = _REQUEST.findall(line.partition(_OF_A_PLACEMENT_GROUP)[2])
        said = (
            f"its cluster has no room for a placement group of {', '.join(map(''.join, bundles))}"
        )
        return [said] if bundles and self._is_new(said) else []

    def judge(self, cluster: str) -> list[str]:
        """Of each request that no node has, while none is on its way; once."""
        now, said = self._backend.now(), []
        due = {text: each for text, each in self._open.copy().items() if each.look_at <= now}
        sizes, complete = self._nodes(cluster) if due else ([], False)
        for text, (amounts, _, pause) in due.items():
            del self._open[text]
            if any(all(size.get(k, 0) >= n for k, n in amounts.items()) for size in sizes):
                continue
            if complete:
                said.append(f"its tasks ask for resources that no group has {text}")
            else:
                pause = min(2 * pause, _LONGEST_PAUSE)
                self._open[text] = _Request(amounts, self._backend.now() + pause, pause)
        return said

    def _is_new(self, complaint: str) -> bool:
        is_new = complaint not in self._seen and len(self._seen) < _MOST_COMPLAINTS
        if is_new:
            self._seen.add(complaint)
        return is_new

    def _nodes(self, name: str) -> tuple[list[Mapping[str, float]], bool]:
        """What each has in all, and whether they are all that the cluster has asked for."""
        backend = self._backend
        with suppress(ProviderError, KeyError, TypeError):  # then Ray is asked again later
            if cluster := backend.get(CLUSTER, name):
                nodes = backend.ask_ray(cluster, _NODES)["data"]["result"]["result"]
                wanted = sum(pods.count for pods in demand_of(backend.dialect, cluster).pods)
                return [node["resources_total"] for node in nodes], len(nodes) >= wanted
        return [], False
