"""What live objects refer to, and which of them hold data. Pure."""

from rayinfra.lifecycle.live import Live
from rayinfra.planning.changes import Action
from rayinfra.planning.context import Context
from rayinfra.protocols import Dialect, references_of
from rayinfra.resources.manifests import CLAIM
from rayinfra.resources.references import NAMED_KINDS, Reference, address_of_reference

_NAMESPACE = "Namespace"
_HOLD_DATA = (CLAIM, "PersistentVolume", _NAMESPACE, "VolumeSnapshot", "CustomResourceDefinition")


def holds_data(live: Live) -> bool:
    unbound = (live.body.get("status") or {}).get("phase") == "Pending"
    kind = live.body.get("kind")
    return kind in _HOLD_DATA and not (kind == CLAIM and unbound)


def reference_to(live: Live, home: str) -> Reference | None:
    """How a pod in the stack's namespace would refer to it, if it can."""
    kind = live.body.get("kind")
    if kind not in (*NAMED_KINDS, _NAMESPACE):
        return None
    elsewhere = home and live.body["metadata"].get("namespace") not in (None, home)
    return None if elsewhere or (kind == _NAMESPACE and live.name != home) else (kind, live.name)


def refers_to(dialect: Dialect, workload: Live, reference: Reference) -> bool:
    return reference[0] == _NAMESPACE or reference in references_of(dialect, workload.body)


def replaced_volume(context: Context, *workloads: Live | None) -> str | None:
    """The address of a claim that these mount and this plan replaces. No pod outlasts that."""
    if not any(address.startswith(CLAIM.lower()) for address in context.graph.referable):
        return None
    for workload in filter(None, workloads):
        for reference in references_of(context.dialect, workload.body):
            change = context.planned.get(address_of_reference(reference))
            if change and reference[0] == CLAIM and change.action is Action.REPLACE:
                return change.address
    return None
