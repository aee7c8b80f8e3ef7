"""Loopback ports that lead to a cluster's head, through the API server."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator, Mapping
from functools import partial

from rayinfra.provider import CLUSTER, SERVICE, Connection, Live, NoHead, forwarding
from rayinfra_kuberay.client import Client
from rayinfra_kuberay.store.api import Object, Response
from rayinfra_kuberay.store.dashboard import ask_directly
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dashboard_port, dig, serve_port

_CLIENT_PORT = "10001"


@contextlib.contextmanager
def tunnel(
    client: Client, store: KubernetesStore, cluster: Live, port: int
) -> Iterator[Connection]:
    client.require_websockets()
    head = store.dashboards.running_head(cluster)
    if head is None:
        raise NoHead(f"cluster {cluster.name} has no running head. See `rayinfra status`.")
    params = dig(cluster.body, "spec", "headGroupSpec", "rayStartParams") or {}
    client_port = int(params.get("ray-client-server-port", _CLIENT_PORT))
    with (
        forwarding(port, partial(_connect, client, head, dashboard_port(cluster.body))) as web,
        forwarding(0, partial(_connect, client, head, client_port)) as ray_client,
    ):
        yield Connection(
            cluster.name,
            f"ray://127.0.0.1:{ray_client}",
            f"http://127.0.0.1:{web}",
            store.dashboards.token(cluster),
        )


@contextlib.contextmanager
def serve_tunnel(client: Client, store: KubernetesStore, name: str) -> Iterator[str]:
    """Each connection goes to the head that has the traffic then, so it outlasts a rollout."""

    def connect() -> socket.socket:
        service = store.get(SERVICE, name)
        active = service and service.service.active
        cluster = store.get(CLUSTER, active) if active else None
        head = store.dashboards.running_head(cluster) if cluster else None
        if cluster is None or head is None:
            raise OSError(f"service {name} has no running head")
        return _connect(client, head, serve_port(cluster.body["spec"]))

    client.require_websockets()
    with forwarding(0, connect) as port:
        yield f"http://127.0.0.1:{port}"


def ask_through_tunnel(
    client: Client, head: Object, port: int, method: str, path: str, headers: Mapping[str, str]
) -> Response:
    client.require_websockets()
    with forwarding(0, partial(_connect, client, head, port)) as local_port:
        return ask_directly("127.0.0.1", local_port, method, path, headers)


def _connect(client: Client, pod: Object, port: int) -> socket.socket:
    from kubernetes.stream.ws_client import PortForward

    class Forward(PortForward):  # type: ignore[misc]
        def _proxy(self) -> None:
            """At a hang-up, the library's thread prints a traceback, and closes nothing."""
            with contextlib.suppress(OSError):
                super()._proxy()
            self.local_ports[port].python.close()

    path = "/api/v1/namespaces/{namespace}/pods/{name}/portforward".format_map(pod["metadata"])
    websocket = client.websocket(f"{path}?ports={port}", "v4.channel.k8s.io")
    remote: socket.socket = Forward(websocket, [port]).socket(port)
    return remote
