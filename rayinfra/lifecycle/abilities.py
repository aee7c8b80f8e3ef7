"""Methods that a store may have beyond its protocol, and what stands in where it lacks them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from rayinfra.lifecycle.live import CLUSTER, JOB, Live
from rayinfra.lifecycle.store import Store, retry_conflicts


def jobs_on(store: Store, clusters: Sequence[Live]) -> Sequence[Live]:
    """The jobs on these clusters as of now, whoever owns them. It may give others too, and of the
    finished ones that rayinfra did not make, only the last."""
    if not clusters:
        return ()
    own = getattr(store, "jobs_on", None)
    return own(clusters) if own else store.list(JOB)


def causes(store: Store, live: Live) -> Sequence[str]:
    """Why a cluster or a job is, or was, not getting on: in one look, which writes nothing."""
    own = getattr(store, "causes", None)
    return own(live) if own else ()


def troubles(store: Store) -> Sequence[str]:
    """What is wrong with the target as a whole, in sentences."""
    own = getattr(store, "troubles", None)
    return own() if own else ()


def revive(store: Store) -> None:
    """Start again whatever runs the target, if that has died."""
    if own := getattr(store, "revive", None):
        own()


def awake(store: Store, cluster: Live) -> Live:
    """The cluster, which is starting if it was `asleep`. A store that reports that has `wake`."""
    own = getattr(store, "wake", None)

    def attempt() -> Live:
        current = store.get(CLUSTER, cluster.name)
        if own and current and current.cluster.asleep:
            return cast(Live, own(current))
        return current or cluster

    return retry_conflicts(attempt) if cluster.cluster.asleep else cluster
