"""A stack's labels, on all that it owns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from rayinfra.protocols import Dialect, Rendered
from rayinfra.resources import checks
from rayinfra.resources.base import Resource
from rayinfra.resources.contents import Contents


def checked(labels: Any) -> Mapping[str, str]:
    found: Mapping[str, str] = checks.label_map(labels)
    for key in found:
        if key.partition("/")[0].endswith("kueue.x-k8s.io"):
            raise ValueError(
                f"{key} is Kueue's, and would queue all that the stack owns. Put it in the labels "
                "of each job or cluster that is to be queued."
            )
    return found


def labelled(resource: Resource, held: Contents, labels: Mapping[str, str]) -> Resource:
    """Its own label wins, also one in a manifest's body."""
    if not labels or not held.stamped or held.shared:
        return resource
    inherited = dict(labels)
    for manifest in held.manifests:
        in_body = manifest.body["metadata"].get("labels") or {}
        inherited.update((key, in_body[key]) for key in labels if key in in_body)
    return evolve(resource, labels={**inherited, **resource.labels})


def with_pod_labels(dialect: Dialect, rendered: Rendered, labels: Mapping[str, str]) -> Rendered:
    """For an object that is about to be made. Its stamp lacks them, so no plan compares them."""
    label_pods = getattr(dialect, "label_pods", None)
    if not labels or label_pods is None:
        return rendered
    return evolve(rendered, body=label_pods(rendered.body, labels))
