"""The reaper's two Roles that name Secrets: clusters' tokens, and the templates that it starts.

The second exists only while a template does. Version 0.1 does not know it, so does not prune it.
"""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterable

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    JOB,
    SIZE,
    TEMPLATE_PREFIX,
    Body,
    Conflict,
    Gone,
    Live,
    Templates,
    retry_conflicts,
)
from rayinfra_kuberay.permissions import Permission, granted_by, require
from rayinfra_kuberay.rbac import RBAC, START_RULES, STARTS, role, rule
from rayinfra_kuberay.reaper import manifests
from rayinfra_kuberay.store.bundle_parts import part_names
from rayinfra_kuberay.store.dashboard import token_secret
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import STACK_LABEL, dig

# By template, the Secrets that are granted for it.
_GRANTS = "rayinfra.io/grants"
_GRANTED_AT = "rayinfra.io/granted-at"
# A token is granted before its cluster is created, so a young grant may have no cluster yet.
_GRANT_GRACE_SECONDS = 3600


def authorize_starts(store: KubernetesStore) -> None:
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


def restore_starts(store: KubernetesStore) -> None:
    """Templates outlive an uninstall."""
    if _templates(store):
        grant_starts(store)


def grant_starts(store: KubernetesStore) -> None:
    """Let it create jobs and clusters, and read what the stored templates need and nothing else."""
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


class Tokens:
    """Grants the tokens of the clusters that it has to ask."""

    def __init__(self, store: KubernetesStore) -> None:
        self._store, self._api = store, store.api
        self._granting = threading.Lock()
        self._granted: set[str] = set()

    def restore(self) -> None:
        """Clusters and jobs outlive the Role, and their rules have to be kept."""
        stamped, _ = self._api.list(self._store.resource(JOB).path, labelSelector=STACK_LABEL)
        timed = {
            job.job.cluster
            for job in (self._store.live(JOB, body) for body in stamped)
            if job.stamp and job.stamp.timeout and not job.job.state.finished
        }
        clusters = self._store.list(CLUSTER)
        self.grant(_tokens(c for c in clusters if c.name in timed or (c.stamp and c.stamp.expires)))

    def admit(self, name: str, body: Body) -> None:
        source = token_secret(name, body["spec"])
        with self._granting:
            if source and source[0] not in self._granted:
                self.grant({source[0]})

    def grant(self, wanted: set[str]) -> None:
        empty = manifests.tokens_role()
        path = manifests.path(empty, self._store.namespace)

        def attempt() -> None:
            live = self._api.find(path)
            granted = json.loads(dig(live, "metadata", "annotations", _GRANTED_AT) or "{}")
            now = self._api.now()
            renewed = {name for name, at in granted.items() if now - at < _GRANT_GRACE_SECONDS / 2}
            named = {n for r in dig(live, "rules") or () for n in r.get("resourceNames") or ()}
            if live and wanted <= renewed & named:
                return
            granted.update(dict.fromkeys(wanted, now))
            old = {name for name, at in granted.items() if now - at > _GRANT_GRACE_SECONDS}
            if old:
                used = _tokens(self._store.list(CLUSTER))
                granted = {name: at for name, at in granted.items() if name not in old - used}
            reads = {**rule("", "secrets", "get"), "resourceNames": sorted(granted)}
            rules = [reads] if granted else []  # a rule with no names would grant every Secret
            annotations = {_GRANTED_AT: json.dumps(granted)}
            metadata = {**(live or empty)["metadata"], "annotations": annotations}
            self._api.save(path, {**empty, "metadata": metadata, "rules": rules}, live)

        retry_conflicts(attempt)
        self._granted |= wanted


def _tokens(clusters: Iterable[Live]) -> set[str]:
    return {source[0] for c in clusters if (source := token_secret(c.name, c.body["spec"]))}
