"""The objects that an object names."""

from __future__ import annotations

from collections.abc import Iterator

from rayinfra_kuberay.importing.placeholders import texts
from rayinfra_kuberay.store.api import Object

# By the end of the path that leads to the name.
_KINDS = {
    "claimName": "PersistentVolumeClaim",
    "configMap.name": "ConfigMap",
    "configMapKeyRef.name": "ConfigMap",
    "configMapRef.name": "ConfigMap",
    "imagePullSecrets.name": "Secret",
    "labels.kai.scheduler/queue": "Queue",
    "labels.kueue.x-k8s.io/priority-class": "WorkloadPriorityClass",
    "labels.kueue.x-k8s.io/queue-name": "LocalQueue",
    "labels.volcano.sh/queue-name": "Queue",
    "priorityClassName": "PriorityClass",
    "resourceClaimName": "ResourceClaim",
    "resourceClaimTemplateName": "ResourceClaimTemplate",
    "runtimeClassName": "RuntimeClass",
    "secret.name": "Secret",
    "secretKeyRef.name": "Secret",
    "secretName": "Secret",
    "secretRef.name": "Secret",
    "serviceAccount": "ServiceAccount",
    "serviceAccountName": "ServiceAccount",
}
# These depend on nothing, so there can be no cycle.
NAMED_KINDS = frozenset(_KINDS.values())


def references(body: Object) -> Iterator[tuple[str, str]]:
    """Kinds and names."""
    if body["kind"] in NAMED_KINDS:
        return
    for path, name in texts(body):
        keys = [key for key in path if isinstance(key, str)]
        if kind := _KINDS.get(".".join(keys[-2:])) or _KINDS.get(keys[-1]):
            yield kind, name
