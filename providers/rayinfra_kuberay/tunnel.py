"""Loopback ports that lead to a cluster's head, through the API server."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator, Mapping
from functools import partial

from kubernetes.stream import ws_client

from rayinfra.provider import Connection, Live, NoHead, forwarding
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
        forwarding(port, partial(_connect, client, head, dashboard_port(cluster.body))) as web,
        forwarding(0, partial(_connect, client, head, client_port)) as ray_client,
    ):
        yield Connection(
            cluster.name,
            f"ray://127.0.0.1:{ray_client}",
            f"http://127.0.0.1:{web}",
            store.dashboards.token(cluster),
        )


def ask_through_tunnel(
    client: Client, head: Object, port: int, method: str, path: str, headers: Mapping[str, str]
) -> Response:
    with forwarding(0, partial(_connect, client, head, port)) as local_port:
        return ask_directly("127.0.0.1", local_port, method, path, headers)


def _connect(client: Client, pod: Object, port: int) -> socket.socket:
    path = "/api/v1/namespaces/{namespace}/pods/{name}/portforward".format_map(pod["metadata"])
    try:
        remote: socket.socket = ws_client.portforward_call(
            client.configuration,
            "GET",
            client.server + path,
            query_params=[("ports", str(port))],
            headers={**client.credentials(), "sec-websocket-protocol": "v4.channel.k8s.io"},
        ).socket(port)
    except ws_client.ApiException as error:
        raise OSError(error.reason) from error
    return remote
