"""The least that planning, applying and the reaper need in a namespace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from rayinfra.provider import SCHEDULE, SECRET_KIND
from rayinfra_kuberay.store.api import Object, plural_of

RBAC = "rbac.authorization.k8s.io"
PLAN_ROLE, APPLY_ROLE = "rayinfra-plan", "rayinfra-apply"
# Roles are printed with no server to ask, so these are the common ones.
_WITHOUT_NAMESPACE = {
    *("Namespace", "Node", "PersistentVolume", "StorageClass", "PriorityClass", "RuntimeClass"),
    *("CustomResourceDefinition", "IngressClass", "GatewayClass", "ResourceFlavor"),
    *("WorkloadPriorityClass", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
}
_EVERYWHERE = "*"


def rule(group: str, resources: str, verbs: str) -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def role(name: str, rules: list[Object]) -> Object:
    return {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules}


REAPER_RULES = [
    rule("ray.io", "rayclusters rayjobs", "get list watch patch delete"),
    # Run records, and the index of each code bundle, whose Secrets go with it.
    rule("", "configmaps", "get list create patch delete"),
    rule("", "pods", "list"),
    rule("", "pods/log", "get"),
    # `create` is the POST that stops a job in Ray.
    rule("", "services/proxy", "get create"),
    # It reads why a job did not start, and announces deletions.
    rule("", "events", "list create"),
    # A submitter that would hand over a job after its deadline.
    rule("batch", "jobs", "get delete"),
]
# Its second Role, which is bound only where jobs have been handed over.
STARTS = "rayinfra-reaper-starts"
START_RULES = [
    rule("ray.io", "rayclusters rayjobs", "create"),
    rule("", "configmaps", "watch"),
]
_REAPER_PARTS = (
    ("", "serviceaccounts", "rayinfra-reaper"),
    ("apps", "deployments", "rayinfra-reaper"),
    (RBAC, "roles rolebindings", f"rayinfra-reaper rayinfra-reaper-tokens {STARTS}"),
)


def _on_reaper_parts(verbs: str) -> list[Object]:
    return [
        {**rule(group, resources, verbs), "resourceNames": names.split()}
        for group, resources, names in _REAPER_PARTS
    ]


_LIMITS = rule("", "resourcequotas limitranges", "list")
_PLAN_RULES = [
    rule("ray.io", "rayclusters rayjobs rayservices", "get list"),
    rule("", "configmaps", "list"),
    # For `status`, to say why something does not start.
    rule("", "pods events", "list"),
    _LIMITS,
    *_on_reaper_parts("get"),
]
# It holds all of REAPER_RULES and START_RULES, because Kubernetes lets nobody grant what they lack.
_APPLY_RULES = [
    rule("ray.io", "rayclusters rayjobs rayservices", "get list watch create update patch delete"),
    # To give up a failed rollout without starting a third cluster.
    rule("ray.io", "rayservices/status", "get patch"),
    rule("", "configmaps", "get list watch create update patch delete"),
    rule("", "secrets", "get create delete"),
    rule("", "pods", "list watch"),
    rule("", "pods/log", "get"),
    rule("", "pods/portforward services/proxy", "get create"),
    rule("", "events", "list watch create"),
    rule("batch", "jobs", "get delete"),
    rule("", "serviceaccounts", "create"),
    rule("apps", "deployments", "create"),
    rule(RBAC, "roles rolebindings", "create"),
    _LIMITS,
    *_on_reaper_parts("get update delete"),
]


def stack_roles(namespace: str | None, objects: Mapping[str, Collection[str]]) -> list[Object]:
    """Those of every stack, with rules for `objects`: the names of what it writes, by kind."""
    rules: dict[tuple[str, str], list[Object]] = defaultdict(list)
    rules[namespace or "", PLAN_ROLE] += _PLAN_RULES
    rules[namespace or "", APPLY_ROLE] += _APPLY_RULES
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
