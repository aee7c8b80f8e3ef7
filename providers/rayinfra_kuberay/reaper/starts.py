"""The reaper's second Role: to create jobs and clusters, and to read their templates by name.

It exists only while a template does. Version 0.1 does not know it, and so does not prune it.
"""

from __future__ import annotations

import contextlib
import json

from rayinfra.provider import (
    BUNDLE,
    SIZE,
    TEMPLATE_PREFIX,
    Conflict,
    Gone,
    Live,
    Templates,
    retry_conflicts,
)
from rayinfra_kuberay.permissions import Permission, granted_by, require
from rayinfra_kuberay.rbac import RBAC, START_RULES, STARTS, role, rule
from rayinfra_kuberay.reaper import manifests
from rayinfra_kuberay.reaper.tokens import Tokens
from rayinfra_kuberay.store.bundle_parts import part_names
from rayinfra_kuberay.store.dashboard import token_secret
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dig

# By template, the Secrets that are granted for it.
_GRANTS = "rayinfra.io/grants"


def authorize(store: KubernetesStore) -> None:
    rules = [*START_RULES, rule("", "secrets", "get create")]
    rules.append(rule(RBAC, "roles rolebindings", "create"))
    permissions = granted_by(rules, store.namespace) + [
        Permission(verb, RBAC, resource, store.namespace, STARTS)
        for resource in ("roles", "rolebindings")
        for verb in ("get", "update")
    ]
    require(store.api, permissions, "handing jobs over to the reaper")


def _templates(store: KubernetesStore) -> list[Live]:
    whole = (bundle for bundle in store.list(BUNDLE) if SIZE in bundle.marks)
    return [bundle for bundle in whole if bundle.name.startswith(TEMPLATE_PREFIX)]


def restore(store: KubernetesStore) -> None:
    """Templates outlive an uninstall."""
    if _templates(store):
        grant(store)


def grant(store: KubernetesStore) -> None:
    """Have the Role name what the stored templates need, and nothing else."""
    api, binding = store.api, manifests.binding(STARTS, store.namespace)
    path = manifests.path(role(STARTS, []), store.namespace)

    def attempt() -> bool:
        # In this order, because a template is stored before it is granted.
        live, templates = api.find(path), _templates(store)
        known = json.loads(dig(live, "metadata", "annotations", _GRANTS) or "{}")
        grants = {each.name: known.get(each.name) or _secrets(store, each) for each in templates}
        names = sorted({name for granted in grants.values() for name in granted})
        # A cluster that the reaper made outlives its template, and has to be asked if it is idle.
        tokens = {name for bundle in known for name in known[bundle] if not name.startswith(bundle)}
        if orphaned := tokens.difference(names):
            Tokens(store).grant(orphaned)
        body = role(STARTS, [*START_RULES, {**rule("", "secrets", "get"), "resourceNames": names}])
        body["metadata"]["annotations"] = {_GRANTS: json.dumps(grants)}
        if names and (known, dig(live, "rules")) != (grants, body["rules"]):
            api.save(path, body, live)
        elif live and not names:  # a rule with none would grant every Secret
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
            api.remove(path, {"preconditions": version})
        return bool(names)

    bound = manifests.path(binding, store.namespace)
    if retry_conflicts(attempt) and api.find(bound) is None:
        with contextlib.suppress(Conflict):
            api.save(bound, binding, None)


def _secrets(store: KubernetesStore, bundle: Live) -> list[str]:
    """Its own parts, and the tokens of the shared clusters that may be made from it."""
    try:
        pools = Templates.load(store, bundle.name).pools.values()
    except Gone:
        return []
    slots = [slot for pool in pools for slot in pool.slots]
    tokens = (token_secret(slot["name"], slot["template"]["spec"]) for slot in slots)
    return [*part_names(bundle.name, int(bundle.marks[SIZE])), *(t[0] for t in tokens if t)]
