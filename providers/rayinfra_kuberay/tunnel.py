"""Loopback ports that lead to a cluster's head, through the API server."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from kubernetes.stream import ws_client

from rayinfra.provider import Connection, Live, NoHead, ProviderError
from rayinfra_kuberay.client import Client
from rayinfra_kuberay.store.api import Object, Response
from rayinfra_kuberay.store.dashboard import ask_directly
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dashboard_port, dig

_CLIENT_PORT = "10001"


@contextlib.contextmanager
def tunnel(
    client: Client, store: KubernetesStore, cluster: Live, port: int
) -> Iterator[Connection]:
    head = store.dashboards.running_head(cluster)
    if head is None:
        raise NoHead(f"cluster {cluster.name} has no running head. See `rayinfra status`.")
    params = dig(cluster.body, "spec", "headGroupSpec", "rayStartParams") or {}
    client_port = int(params.get("ray-client-server-port", _CLIENT_PORT))
    with (
        contextlib.closing(
            _Forwarder(client, head, dashboard_port(cluster.body), port)
        ) as dashboard,
        contextlib.closing(_Forwarder(client, head, client_port, 0)) as ray_client,
    ):
        yield Connection(
            cluster.name,
            f"ray://127.0.0.1:{ray_client.port}",
            f"http://127.0.0.1:{dashboard.port}",
            store.dashboards.token(cluster),
        )


def ask_through_tunnel(
    client: Client, head: Object, port: int, method: str, path: str, headers: Mapping[str, str]
) -> Response:
    with contextlib.closing(_Forwarder(client, head, port, 0)) as forwarder:
        return ask_directly("127.0.0.1", forwarder.port, method, path, headers)


class _Forwarder:
    def __init__(self, client: Client, pod: Object, remote_port: int, local_port: int) -> None:
        self._client, self._remote_port = client, remote_port
        self._path = "/api/v1/namespaces/{namespace}/pods/{name}/portforward".format_map(
            pod["metadata"]
        )
        self._open: set[Any] = set()
        try:
            self._listener = socket.create_server(("127.0.0.1", local_port))
        except OSError as error:
            raise ProviderError(
                f"cannot listen on port {local_port}: {error.strerror}. Choose another --port."
            ) from None
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                local, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(local,), daemon=True).start()

    def _serve(self, local: socket.socket) -> None:
        with local, contextlib.suppress(ws_client.ApiException):
            remote = ws_client.portforward_call(
                self._client.configuration,
                "GET",
                self._client.server + self._path,
                query_params=[("ports", str(self._remote_port))],
                headers={
                    **self._client.credentials(),
                    "sec-websocket-protocol": "v4.channel.k8s.io",
                },
            ).socket(self._remote_port)
            self._open.add(local)
            back = threading.Thread(target=_pump, args=(remote, local), daemon=True)
            back.start()
            _pump(local, remote)
            back.join()
            remote.close()
            self._open.discard(local)

    def close(self) -> None:
        for connection in (self._listener, *self._open):
            _shut(connection)
        self._listener.close()


def _pump(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    _shut(source)
    _shut(target)


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
