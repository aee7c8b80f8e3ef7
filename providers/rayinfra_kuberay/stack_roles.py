"""The Roles that one stack needs: those of every stack, and rules for its manifests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from rayinfra.provider import SCHEDULE, SECRET_KIND
from rayinfra_kuberay.rbac import APPLY_ROLE, PLAN_ROLE, role, rule, user_roles
from rayinfra_kuberay.store.api import Object, plural_of

# Roles are printed with no server to ask, so these are the common ones.
_WITHOUT_NAMESPACE = {
    *("Namespace", "Node", "PersistentVolume", "StorageClass", "PriorityClass", "RuntimeClass"),
    *("CustomResourceDefinition", "IngressClass", "GatewayClass", "ResourceFlavor"),
    *("WorkloadPriorityClass", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
}
_EVERYWHERE = "*"


def stack_roles(namespace: str | None, objects: Mapping[str, Collection[str]]) -> list[Object]:
    """`objects` has the names of what the stack writes, by kind."""
    rules: dict[tuple[str, str], list[Object]] = defaultdict(list)
    for each in user_roles():
        rules[namespace or "", each["metadata"]["name"]] += each["rules"]
    for kind, names in sorted(objects.items()):
        typed, _, elsewhere = kind.partition("@")
        if "/" not in typed or typed == SCHEDULE:
            continue
        name = typed.rpartition("/")[2]
        everywhere = name in _WITHOUT_NAMESPACE or name.startswith("Cluster")
        for holder, needed in _rules(typed, names):
            held = rules[_EVERYWHERE if everywhere else elsewhere or namespace or "", holder]
            held += [needed] * (needed not in held)
    return [_placed(role(name, held), place) for (place, name), held in rules.items()]


def _rules(kind: str, names: Collection[str]) -> Iterator[tuple[str, Object]]:
    version, _, name = kind.rpartition("/")
    group, plural = version.rpartition("/")[0], plural_of(name)
    if kind == SECRET_KIND:
        own = {"resourceNames": sorted(names)}
        yield PLAN_ROLE, {**rule(group, plural, "get"), **own}
        yield APPLY_ROLE, {**rule(group, plural, "get update patch delete"), **own}
        yield APPLY_ROLE, rule(group, plural, "create")
    else:
        yield PLAN_ROLE, rule(group, plural, "list")
        yield APPLY_ROLE, rule(group, plural, "get list create update patch delete")


def _placed(body: Object, place: str) -> Object:
    if place == _EVERYWHERE:
        return {**body, "kind": "ClusterRole"}
    return {**body, "metadata": {**body["metadata"], **({"namespace": place} if place else {})}}
