"""Asking Ray, through the API server's proxy if that can reach it."""

from __future__ import annotations

import base64
import http.client
import json
from collections.abc import Callable, Mapping
from typing import Any

from rayinfra.provider import Live, NoHead, Unanswered, dashboard_headers, parse_time
from rayinfra_kuberay.store.api import Api, Object, Response, exchange, raise_for, status_of
from rayinfra_kuberay.store.objects import (
    AUTH_TOKEN,
    CLUSTER_LABEL,
    conditions,
    container_status,
    container_with,
    dashboard_port,
    dig,
    head_env,
    head_service,
)

_TIMEOUT = 10
_HEAD_START_SECONDS = 60
_LONGEST_SECRET_NAME = 50


def token_secret(name: str, spec: Mapping[str, Any]) -> tuple[str, str] | None:
    """The Secret and key that hold a cluster's token; None if no Secret does."""
    by_hand = head_env(spec, AUTH_TOKEN)
    if by_hand:
        reference = dig(by_hand, "valueFrom", "secretKeyRef")
        return (reference["name"], reference["key"]) if reference else None
    options = spec.get("authOptions") or {}
    if options.get("mode") != "token" or options.get("enableK8sTokenAuth"):
        return None
    # The operator shortens long names from the front, and then mends the first character.
    short = name[-_LONGEST_SECRET_NAME:]
    default = short if short[0].isalpha() else f"r{short[1:]}"
    return options.get("secretName") or default, "auth_token"


def ask_directly(
    host: str, port: int, method: str, path: str, headers: Mapping[str, str]
) -> Response:
    connection = http.client.HTTPConnection(host, port, timeout=_TIMEOUT)
    return exchange(connection, method, path, None, headers)


class Dashboards:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._core = api, f"/api/v1/namespaces/{namespace}"
        # For networks in which the API server cannot reach pods: (head pod, port, method, path,
        # headers). Once it has worked where the proxy did not, it is tried first.
        self.detour: Callable[[Object, int, str, str, Mapping[str, str]], Response] | None = None
        self._prefers_detour = False

    def token(self, cluster: Live) -> str | None:
        spec = cluster.body["spec"]
        source = token_secret(cluster.name, spec)
        if source is None:
            by_hand = head_env(spec, AUTH_TOKEN)
            return by_hand.get("value") if by_hand else None
        encoded = dig(self._api.find(f"{self._core}/secrets/{source[0]}"), "data", source[1])
        if not encoded:
            raise Unanswered(f"its token is not in the Secret {source[0]}")
        return base64.b64decode(encoded).decode().strip()

    def running_head(self, cluster: Live) -> Object | None:
        """The head's pod, if Ray's container is running in it."""
        selector = f"{CLUSTER_LABEL}={cluster.name},ray.io/node-type=head"
        pods, _ = self._api.list(f"{self._core}/pods", labelSelector=selector)
        return next((pod for pod in pods if dig(_ray_status(pod), "state", "running")), None)

    def ask(self, cluster: Live, path: str, method: str) -> Any:
        data = self.read(cluster, path, method)
        try:
            return None if data is None else json.loads(data)
        except ValueError:
            raise Unanswered("its answer is not JSON") from None

    def read(self, cluster: Live, path: str, method: str = "GET") -> bytes | None:
        if dig(conditions(cluster.body), "HeadPodReady", "status") != "True":
            self._require_head(cluster)
        try:
            return self._ask(cluster, path, method)
        except Unanswered:
            self._require_head(cluster, refused=True)
            raise

    def _require_head(self, cluster: Live, refused: bool = False) -> None:
        status = _ray_status(self.running_head(cluster) or {})
        if not status:
            raise NoHead(f"cluster {cluster.name} has no running head")
        age = self._api.now() - parse_time(status["state"]["running"]["startedAt"])
        new = not (status.get("ready") or cluster.cluster.provisioned)
        if refused and new and age < _HEAD_START_SECONDS:
            raise NoHead(f"the head of cluster {cluster.name} is still starting")

    def _ask(self, cluster: Live, path: str, method: str) -> bytes | None:
        # The API server strips Authorization, so Ray takes the token from this header.
        headers = dashboard_headers(self.token(cluster), "X-Ray-Authorization")
        routes = [self._by_proxy, self._by_detour] if self.detour else [self._by_proxy]
        failures = []
        for route in reversed(routes) if self._prefers_detour else routes:
            try:
                response = route(cluster, method, path, headers)
            except OSError as error:
                failures.append(str(error))
            else:
                self._prefers_detour = route == self._by_detour
                return _ray_answer(response)
        raise Unanswered(failures[0])

    def _by_proxy(
        self, cluster: Live, method: str, path: str, headers: Mapping[str, str]
    ) -> Response:
        named = "dashboard" in (dig(cluster.body, "status", "endpoints") or ("dashboard",))
        port = "dashboard" if named else dashboard_port(cluster.body)
        proxy = f"{self._core}/services/{head_service(cluster.body)}:{port}/proxy"
        # To the API server, its client gives its own name.
        headers = {name: value for name, value in headers.items() if name != "User-Agent"}
        response = self._api.send_once(method, proxy + path, None, headers, _TIMEOUT)
        from_kubernetes = status_of(response)
        if from_kubernetes and response.status in (401, 403):
            raise_for(response, method, proxy)
        if from_kubernetes or response.status in (502, 503, 504):
            raise OSError(from_kubernetes.get("message", f"status {response.status}"))
        return response

    def _by_detour(
        self, cluster: Live, method: str, path: str, headers: Mapping[str, str]
    ) -> Response:
        head = self.running_head(cluster)
        if head is None or self.detour is None:
            raise OSError("its head is not running")
        return self.detour(head, dashboard_port(cluster.body), method, path, headers)


def _ray_status(pod: Object) -> Object:
    return container_status(pod, container_with(pod, "RAY_PORT"))


def _ray_answer(response: Response) -> bytes | None:
    if response.status == 404:
        return None
    if response.status in (401, 403):
        raise Unanswered("Ray does not accept the cluster's token")
    if response.status != 200:
        raise Unanswered(f"status {response.status}")
    return response.data
