"""The reaper's main program. Standard library of Python 3.9 only."""

from __future__ import annotations

import contextlib
import http.client
import os
import signal
import ssl
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from rayinfra import __version__
from rayinfra.provider import Journal, ProviderError, advance, format_time, sweep
from rayinfra_kuberay.reaper.heartbeat import Heart
from rayinfra_kuberay.store.api import Api, Object, Response, exchange
from rayinfra_kuberay.store.dashboard import ask_directly
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore

# For the probes: one is made after the first sweep, and one is touched at every try.
STATE_FOLDER, READY_FILE, ALIVE_FILE = "/state", "ready", "alive"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_PAUSE_SECONDS = 3


class InCluster:
    """The `request` callable, for the pod's own service account."""

    def __init__(self, account: Path) -> None:
        self.host = os.environ["KUBERNETES_SERVICE_HOST"]
        self._port = int(os.environ["KUBERNETES_SERVICE_PORT"])
        self._account = account
        self._tls = ssl.create_default_context(cafile=str(account / "ca.crt"))
        # Many clusters' authorities lack extensions that Python 3.13 began to insist on.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def __call__(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        token = (self._account / "token").read_text().strip()  # the kubelet rotates it
        own = {"Authorization": f"Bearer {token}", "User-Agent": f"rayinfra-reaper/{__version__}"}
        connection = http.client.HTTPSConnection(
            self.host, self._port, timeout=timeout, context=self._tls
        )
        return exchange(connection, method, path, body, {**headers, **own})


def from_this_pod(
    head: Object, port: int, method: str, path: str, headers: Mapping[str, str]
) -> Response:
    return ask_directly(head["status"]["podIP"], port, method, path, headers)


def _log(message: object) -> None:
    print(format_time(time.time()), ascii(str(message))[1:-1], flush=True)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    account = Path(os.environ.get("RAYINFRA_SERVICE_ACCOUNT", _ACCOUNT))
    request = InCluster(account)
    namespace = (account / "namespace").read_text().strip()
    store = KubernetesStore(Api(request, request.host), namespace)
    store.dashboards.detour = from_this_pod
    journal, heart = Journal(_log), Heart(store)
    _log(f"rayinfra reaper {__version__} in namespace {namespace}")
    if "--once" in sys.argv:
        sys.exit(0 if _sweep(store, journal, heart) else 1)
    state = Path(os.environ.get("RAYINFRA_STATE", STATE_FOLDER))
    (state / READY_FILE).unlink(missing_ok=True)  # the folder outlives a restart
    while True:
        # A restart cures a hang, but neither an outage nor a missing permission.
        (state / ALIVE_FILE).touch()
        if _sweep(store, journal, heart):
            (state / READY_FILE).touch()
        time.sleep(_PAUSE_SECONDS)


def _sweep(store: KubernetesStore, journal: Journal, heart: Heart) -> bool:
    try:
        decisions = [*advance(store), *sweep(store, store.now())]
    except ProviderError as error:
        swept, trouble = False, f"cannot sweep: {error}"
        _log(trouble)
    else:
        journal.add(decisions)
        swept, trouble = True, "; ".join(str(each) for each in decisions if each.failed)
    with contextlib.suppress(ProviderError):  # a heartbeat that stops says enough
        heart.beat(trouble, swept)
    return swept
