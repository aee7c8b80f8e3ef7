"""Granting the reaper, by name, the tokens of the clusters that it has to ask."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable

from rayinfra.provider import CLUSTER, JOB, Body, Live, retry_conflicts
from rayinfra_kuberay.rbac import rule
from rayinfra_kuberay.reaper import manifests
from rayinfra_kuberay.store.dashboard import token_secret
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import STACK_LABEL, dig

_GRANTED_AT = "rayinfra.io/granted-at"
# A token is granted before its cluster is created, so a young grant may have no cluster yet.
_GRANT_GRACE_SECONDS = 3600


class Tokens:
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
        self.grant(
            _secrets(c for c in clusters if c.name in timed or (c.stamp and c.stamp.expires))
        )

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
                used = _secrets(self._store.list(CLUSTER))
                granted = {name: at for name, at in granted.items() if name not in old - used}
            # A rule with no names would grant every Secret.
            rules = [{**rule("", "secrets", "get"), "resourceNames": sorted(granted)}] * bool(
                granted
            )
            annotations = {_GRANTED_AT: json.dumps(granted)}
            metadata = {**(live or empty)["metadata"], "annotations": annotations}
            self._api.save(path, {**empty, "metadata": metadata, "rules": rules}, live)

        retry_conflicts(attempt)
        self._granted |= wanted


def _secrets(clusters: Iterable[Live]) -> set[str]:
    return {source[0] for c in clusters if (source := token_secret(c.name, c.body["spec"]))}
