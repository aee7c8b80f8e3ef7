"""A RayService's rollout: why it does not get on, and giving it up."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping

from rayinfra.provider import (
    ROLLOUT,
    SERVICE,
    Body,
    Gone,
    Live,
    Obstacle,
    parse_time,
    retry_conflicts,
    without_shortened_input,
)
from rayinfra_kuberay.rendering.merging import merged
from rayinfra_kuberay.rendering.services import NO_NEW_CLUSTER
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import INCREMENTAL

REFUSED_CONFIG = "FailedToUpdateServeApplications"
_NOTHING_PENDING = {"pendingServiceStatus": None}
Update = Callable[[Live, Body, Mapping[str, str]], Live]


def abandon(
    store: KubernetesStore, update: Update, service: Live, body: Body, marks: Mapping[str, str]
) -> Live:
    """The operator holds the spec against the pending cluster, and would start a third.

    So it is kept from starting any until the pending one is out of its status.
    """
    new_release = service.body["spec"]["rayClusterConfig"] != body["spec"]["rayClusterConfig"]
    strategy = body["spec"]["upgradeStrategy"]["type"]
    if strategy == INCREMENTAL or not new_release:  # that one goes back by itself
        return update(service, body, marks)
    held = {**body, "spec": _with_strategy(body["spec"], NO_NEW_CLUSTER)}
    generation = update(service, held, marks).generation

    def release() -> Live:
        live = store.get(SERVICE, service.name)
        if live is None or live.generation != generation:
            raise Gone(f"service {service.name} was changed while it was put back. Plan again.")
        patch = {"metadata": {"resourceVersion": live.version}, "status": _NOTHING_PENDING}
        path = f"{store.path(SERVICE, live.name)}/status"
        live = store.live(SERVICE, store.api.call("PATCH", path, patch))
        return update(live, {**live.body, "spec": _with_strategy(live.body["spec"], strategy)}, {})

    return retry_conflicts(release)


def _with_strategy(spec: Body, strategy: str) -> Object:
    return merged(spec, {"upgradeStrategy": {"type": strategy}})


def refusals(service: Live, warnings: list[Object]) -> list[Obstacle]:
    """The operator tells only in an event that Serve has refused this rollout's config."""
    since = json.loads(service.marks.get(ROLLOUT, "{}")).get("since") or float("inf")
    causes = [
        without_shortened_input(event["message"].partition("err: ")[2])
        for event in warnings
        if event["reason"] == REFUSED_CONFIG
        and " 400 " in event.get("message", "")
        and parse_time(event["metadata"]["creationTimestamp"]) >= since - 1
    ]
    return [Obstacle(f"Serve refuses its config: {cause}", fatal=True) for cause in causes]
