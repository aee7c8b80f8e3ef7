"""Labels on the pods of a Ray object. KubeRay copies an object's own only to its children."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from rayinfra.provider import Body
from rayinfra_kuberay.rendering.clusters import groups_of
from rayinfra_kuberay.store.objects import cluster_in, dig


def label_pods(body: Body, labels: Mapping[str, str]) -> Body:
    """A pod template's own label wins."""
    if not labels or not body["apiVersion"].startswith("ray.io/") or not body.get("spec"):
        return body
    body = copy.deepcopy(dict(body))
    spec = body["spec"]
    templates = [dig(group, "template") for group in groups_of(cluster_in(spec))]
    for template in filter(None, [*templates, spec.get("submitterPodTemplate")]):
        metadata = template.get("metadata") or {}
        template["metadata"] = {**metadata, "labels": {**labels, **(metadata.get("labels") or {})}}
    return body
