"""Requests to a cluster's dashboard. They never go through a proxy."""

from __future__ import annotations

import json
from typing import Any

from attrs import field, frozen

from rayinfra.provider import Gone, NoHead, Unanswered, dashboard_headers, without_shortened_input
from rayinfra_local.database import Database, Row
from rayinfra_local.statuses import ClusterState, Node


class Rejected(Unanswered):
    """Ray finds the request invalid, so repeating it is of no use."""


@frozen
class Dashboard:
    head: Node
    token: str | None = field(repr=False)

    @classmethod
    def of(cls, database: Database, cluster: Row | None) -> Dashboard:
        head = ClusterState.of(cluster).head if cluster else None
        if cluster is None or head is None:
            raise NoHead("the cluster has no running head")
        try:
            token = database.private(cluster.uid)["token"]
        except Gone as error:
            raise NoHead(f"cluster {cluster.name} no longer exists") from error
        return cls(head, token if cluster.body["auth"] == "token" else None)

    @property
    def url(self) -> str:
        return f"http://{self.head.dashboard}"

    def ask(self, path: str, method: str = "GET", body: Any = None, timeout: float = 10) -> Any:
        """The JSON answer; None for a 404. `body` is bytes, or else data to send as JSON."""
        import http.client

        headers = dashboard_headers(self.token)
        if body is not None and not isinstance(body, bytes):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        connection = http.client.HTTPConnection(self.head.dashboard, timeout=timeout)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            status, text = response.status, response.read().decode(errors="replace")
            if status == 200:
                return json.loads(text or "{}")
        except (OSError, ValueError, http.client.HTTPException) as error:
            if not self.head.alive:
                raise NoHead("the cluster's head has ended") from error
            raise Unanswered(str(error) or type(error).__name__) from error
        finally:
            connection.close()
        if status == 404:
            return None
        text = without_shortened_input(text).strip()
        # Of a traceback, only the last line tells the cause.
        cause = (text.rpartition("\n")[2] if "Traceback" in text else text)[:500]
        raise Rejected(cause) if status == 400 else Unanswered(f"HTTP {status}: {cause}")
