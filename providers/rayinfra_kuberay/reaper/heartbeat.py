"""The ConfigMap in which the reaper says how it is doing. Standard library of Python 3.9 only."""

from __future__ import annotations

import contextlib
import json
from dataclasses import asdict, dataclass

from rayinfra.provider import Gone
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dig

HEARTBEAT = "rayinfra-reaper-heartbeat"
HEARTBEAT_FORMAT = 1
_ANNOTATION = "rayinfra.io/heartbeat"
_BEAT_SECONDS = 15
_TROUBLE_CHARACTERS = 500


@dataclass(frozen=True)
class Heartbeat:
    # When it last went through all objects.
    swept_at: float | None = None
    # What has failed in or since that sweep.
    trouble: str = ""

    @classmethod
    def of(cls, config_map: Object | None) -> Heartbeat:
        """Later formats only add keys, since older versions go on sharing the reaper."""
        try:
            data = json.loads(dig(config_map, "metadata", "annotations", _ANNOTATION))
            return cls(data["swept_at"] and float(data["swept_at"]), str(data["trouble"]))
        except (ValueError, TypeError, KeyError):
            return cls()

    def patch(self) -> Object:
        text = json.dumps({"format": HEARTBEAT_FORMAT, **asdict(self)})
        return {"metadata": {"annotations": {_ANNOTATION: text}}}


class Heart:
    """It only patches the ConfigMap, so it cannot bring that back after an uninstall."""

    def __init__(self, store: KubernetesStore) -> None:
        self._store, self._path = store, f"{store.core}/configmaps/{HEARTBEAT}"
        self._written_at = 0.0

    def beat(self, trouble: str, swept: bool) -> None:
        api, now = self._store.api, self._store.now()
        if 0 <= now - self._written_at < _BEAT_SECONDS:
            return
        swept_at = now if swept else Heartbeat.of(api.find(self._path)).swept_at
        with contextlib.suppress(Gone):
            api.call(
                "PATCH", self._path, Heartbeat(swept_at, trouble[:_TROUBLE_CHARACTERS]).patch()
            )
        self._written_at = now
