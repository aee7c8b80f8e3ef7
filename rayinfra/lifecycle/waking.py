"""Resuming a cluster that its platform has suspended for being idle."""

from __future__ import annotations

from typing import Protocol, cast

from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.lifecycle.store import Store, retry_conflicts


class Waker(Store, Protocol):
    """Any store that reports a cluster as `asleep`."""

    def wake(self, cluster: Live) -> Live: ...


def awake(store: Store, cluster: Live) -> Live:
    """The cluster, which is then starting if it was asleep."""

    def attempt() -> Live:
        current = store.get(CLUSTER, cluster.name) or cluster
        asleep = current is not cluster and current.cluster.asleep
        return cast(Waker, store).wake(current) if asleep else current

    return retry_conflicts(attempt) if cluster.cluster.asleep else cluster
