"""The objects that a pod, or whatever holds one, refers to by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra.resources.manifests import CLAIM

# By the end of the path that leads to the name.
_KINDS = {
    "claimName": CLAIM,
    "configMap.name": "ConfigMap",
    "configMapKeyRef.name": "ConfigMap",
    "configMapRef.name": "ConfigMap",
    "image_pull_secrets": "Secret",
    "imagePullSecrets.name": "Secret",
    "labels.kai.scheduler/queue": "Queue",
    "labels.kueue.x-k8s.io/priority-class": "WorkloadPriorityClass",
    "labels.kueue.x-k8s.io/queue-name": "LocalQueue",
    "labels.volcano.sh/queue-name": "Queue",
    "nodePublishSecretRef.name": "Secret",
    "priorityClassName": "PriorityClass",
    "resourceClaimName": "ResourceClaim",
    "resourceClaimTemplateName": "ResourceClaimTemplate",
    "runtimeClassName": "RuntimeClass",
    "secret.name": "Secret",
    "secretKeyRef.name": "Secret",
    "secretName": "Secret",
    "secretRef.name": "Secret",
    "service_account": "ServiceAccount",
    "serviceAccount": "ServiceAccount",
    "serviceAccountName": "ServiceAccount",
    "volumeAttributes.secretProviderClass": "SecretProviderClass",
}
NAMED_KINDS = frozenset(_KINDS.values())
# What an object cannot be made, or bound, without.
_FOUNDATIONS = {
    "metadata.namespace": "Namespace",
    "spec.storageClassName": "StorageClass",
    "spec.volumeName": "PersistentVolume",
}
_UNREAD = ("data", "stringData", "binaryData", "annotations", "status")
Reference = tuple[str, str]


def references(tree: Any) -> Iterator[Reference]:
    """Kinds and names, from a Kubernetes object or from a declaration's arguments."""
    return _find(tree, _KINDS, "", "")


def foundations(tree: Any) -> Iterator[Reference]:
    return _find(tree, _FOUNDATIONS, "", "")


def address_of_reference(reference: Reference) -> str:
    return f"{reference[0].lower()}.{reference[1]}"


def _find(tree: Any, kinds: Mapping[str, str], parent: str, key: str) -> Iterator[Reference]:
    if isinstance(tree, str):
        if kind := kinds.get(f"{parent}.{key}") or kinds.get(key):
            yield kind, tree
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from _find(item, kinds, parent, key)
    elif isinstance(tree, Mapping):
        for name, item in tree.items():
            if name not in _UNREAD:
                yield from _find(item, kinds, key, name)
