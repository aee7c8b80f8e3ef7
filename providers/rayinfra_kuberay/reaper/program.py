"""The reaper's main program. Standard library of Python 3.9 only."""

from __future__ import annotations

import contextlib
import http.client
import os
import signal
import ssl
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from rayinfra import __version__
from rayinfra.provider import Journal, ProviderError, advance, format_time, sweep, tick_schedules
from rayinfra_kuberay.reaper.heartbeat import Heart
from rayinfra_kuberay.store.api import Api, Object, Response, exchange, raise_for
from rayinfra_kuberay.store.dashboard import ask_directly
from rayinfra_kuberay.store.watching_store import Watched, WatchingStore

# For the probes: one is made after the first sweep, and one is touched at every try.
STATE_FOLDER, READY_FILE, ALIVE_FILE = "/state", "ready", "alive"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_SWEEP_SECONDS = 3
# Changes come in bursts.
_GATHER_SECONDS = 0.2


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
        return exchange(self._connect(timeout), method, path, body, {**headers, **self._headers()})

    def stream(self, path: str, silence: float) -> Iterator[bytes]:
        with contextlib.closing(self._connect(silence)) as connection:
            connection.request("GET", path, None, self._headers())
            response = connection.getresponse()
            if response.status != 200:
                raise_for(Response(response.status, {}, response.read()), "GET", path)
            yield from response

    def _connect(self, timeout: float) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(
            self.host, self._port, timeout=timeout, context=self._tls
        )

    def _headers(self) -> dict[str, str]:
        token = (self._account / "token").read_text().strip()  # the kubelet rotates it
        return {"Authorization": f"Bearer {token}", "User-Agent": f"rayinfra-reaper/{__version__}"}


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
    store = WatchingStore(Api(request, request.host), namespace, request.stream)
    store.dashboards.detour = from_this_pod
    rounds = _Rounds(store)
    _log(f"rayinfra reaper {__version__} in namespace {namespace}")
    if "--once" in sys.argv:
        sys.exit(0 if rounds.run() else 1)
    state = Path(os.environ.get("RAYINFRA_STATE", STATE_FOLDER))
    (state / READY_FILE).unlink(missing_ok=True)  # the folder outlives a restart
    while True:
        # A restart cures a hang, but neither an outage nor a missing permission.
        (state / ALIVE_FILE).touch()
        store.changed.clear()
        worked = rounds.run()
        if worked:
            (state / READY_FILE).touch()
        time.sleep(_GATHER_SECONDS if worked else _SWEEP_SECONDS)
        store.changed.wait(rounds.until_sweep())


class _Rounds:
    """Waiting runs are started at each change. A sweep comes every few seconds."""

    def __init__(self, store: WatchingStore) -> None:
        self._store, self._heart = store, Heart(store)
        self._starts, self._sweeps = Journal(_log), Journal(_log)
        self._next_sweep = 0.0

    def until_sweep(self) -> float:
        return max(0, self._next_sweep - time.monotonic())

    def run(self) -> bool:
        store = self._store
        try:
            watched = Watched(store)
            ticked = tick_schedules(store, store.now(), watched.schedules())
            started = [*ticked, *advance(store, watched)]
            self._starts.add(started)
            if self.until_sweep():
                return True
            swept = sweep(store, store.now())
            self._sweeps.add(swept)
        except ProviderError as error:
            worked, trouble = False, f"cannot sweep: {error}"
            _log(trouble)
        else:
            worked, trouble = True, "; ".join(str(d) for d in (*started, *swept) if d.failed)
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        with contextlib.suppress(ProviderError):  # a heartbeat that stops says enough
            self._heart.beat(trouble, worked)
        return worked
