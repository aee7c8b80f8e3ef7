"""Reaching a service from this process: its cluster, its endpoint, and its replicas' logs."""

import queue
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlencode, urlsplit

from attrs import evolve

from rayinfra.kinds.service import health
from rayinfra.lifecycle.dashboard import dashboard_headers
from rayinfra.lifecycle.errors import PlanError, ProviderError
from rayinfra.lifecycle.live import CLUSTER, SERVICE, Live
from rayinfra.protocols import Backend, Connection
from rayinfra.service_protocols import RunsServices

_LINES, _SECONDS, _POLL_SECONDS = 1000, 30, 2


def find(backend: Backend, name: str) -> tuple[Live, Live]:
    """The service, and the cluster that has the traffic or else is the first to get it."""
    service = backend.get(SERVICE, name)
    status = service and service.service_status
    cluster_name = status and (status.active or status.pending)
    cluster = backend.get(CLUSTER, cluster_name) if cluster_name else None
    if service is None or cluster is None:
        raise PlanError(
            f"rayservice.{name} has no running cluster on {backend.target.description}. "
            "`rayinfra status` shows what runs, and `rayinfra apply` starts it."
        )
    return service, cluster


@contextmanager
def tunnel(backend: Backend, name: str, port: int) -> Iterator[Connection]:
    """To the dashboard, at `port` if that is given, and to the endpoint."""
    assert isinstance(backend, RunsServices)
    service, cluster = find(backend, name)
    with backend.tunnel(cluster, port) as connection, backend.serve_tunnel(service) as url:
        yield evolve(connection, url=url)


def log_lines(backend: Backend, name: str, follow: bool) -> Iterator[str]:
    """The end of what each replica has printed. To follow, until its cluster loses the traffic."""
    _, cluster = find(backend, name)
    with backend.tunnel(cluster) as connection:
        if follow:
            yield from _follow(backend, name, cluster, connection)
            return
        for source in _sources(backend, cluster):
            yield from _read(connection, "file", *source)


def _sources(backend: Backend, cluster: Live) -> Iterator[tuple[str, str, str]]:
    """A prefix, an actor and one of its two outputs."""
    for name, app in (backend.ask_ray(cluster, health.PATH) or {}).get("applications", {}).items():
        for each, deployment in app["deployments"].items():
            for replica in (*deployment.get("recent_dead_replicas", ()), *deployment["replicas"]):
                for suffix in ("out", "err") if replica.get("actor_id") else ():
                    yield f"[{name}/{each} {replica['replica_id']}]", replica["actor_id"], suffix


def _read(connection: Connection, how: str, prefix: str, actor: str, suffix: str) -> Iterator[str]:
    import http.client

    query = urlencode({"actor_id": actor, "suffix": suffix, "lines": _LINES})
    headers = dashboard_headers(connection.token)
    host, timeout = urlsplit(connection.dashboard_url).netloc, _SECONDS if how == "file" else None
    try:
        with closing(http.client.HTTPConnection(host, timeout=timeout)) as dashboard:
            dashboard.request("GET", f"/api/v0/logs/{how}?{query}", headers=headers)
            response = dashboard.getresponse()
            if response.status != 200:
                raise OSError(f"status {response.status}")
            for line in response:
                if not line.startswith((b":actor_name:", b":job_id:", b":task_")):  # Ray's markers
                    yield f"{prefix} {line.decode(errors='replace').rstrip()}"
    except (OSError, http.client.HTTPException) as error:
        yield f"{prefix} (its log cannot be read: {error})"


def _follow(backend: Backend, name: str, cluster: Live, connection: Connection) -> Iterator[str]:
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    followed: set[tuple[str, str, str]] = set()

    def pump(*source: str) -> None:
        for line in _read(connection, "stream", *source):
            lines.put(line)

    while find(backend, name)[1].uid == cluster.uid:
        with suppress(ProviderError):
            for source in set(_sources(backend, cluster)) - followed:
                followed.add(source)
                threading.Thread(target=pump, args=source, daemon=True).start()
        with suppress(queue.Empty):
            for _ in range(_LINES):
                yield lines.get(timeout=_POLL_SECONDS)
