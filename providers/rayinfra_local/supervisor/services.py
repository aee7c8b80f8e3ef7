"""Keeps a cluster for each service, sends it Serve's config, and moves the traffic to a new one."""

from __future__ import annotations

import copy
import json
import logging
import math
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

from attrs import asdict

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    CODE_URI,
    IN_PLACE,
    SERVICE,
    Body,
    NoHead,
    ProviderError,
    Unanswered,
    digest,
)
from rayinfra_local import services, specs
from rayinfra_local.dashboard import Dashboard, Rejected
from rayinfra_local.database import Database, Row
from rayinfra_local.services import ServiceState
from rayinfra_local.start_options import LOOPBACK
from rayinfra_local.statuses import delete_cluster, insert_cluster
from rayinfra_local.supervisor.endpoint import Endpoint, free_port

_PATH = "/api/serve/applications/"
_BUSY_SECONDS, _STEADY_SECONDS = 1, 2
_START_SECONDS = 120
# How long a cluster that has lost the traffic stays, if its connections do. KubeRay's is as long.
_DRAIN_SECONDS = 60

log = logging.getLogger("rayinfra.supervisor")


class Services:
    """All but the open ports is stored, so that the next supervisor can carry on."""

    def __init__(self) -> None:
        self._endpoints: dict[str, Endpoint] = {}
        # By cluster: the head and the config that it was last sent, and when it lost the traffic.
        self._sent: dict[str, str] = {}
        self._retired_at: dict[str, float] = {}

    def step(self, database: Database, service: Row) -> float:
        clusters = {c.name: c for c in database.rows(CLUSTER) if c.controller == service.uid}
        if service.deleting or not services.runs(service):
            return self._end(database, service, clusters)
        state = ServiceState.of(service)
        state.problem = state.problem if state.refused == service.generation else ""
        try:
            endpoint = self._endpoint(service, state)
        except ProviderError as error:
            state.problem = str(error)
            _store(database, service, state)
            return _STEADY_SECONDS
        if state.active in clusters:
            endpoint.target = clusters[state.active].body["ports"]["http"]
        cluster = _choose(database, service, state, clusters)
        healthy = cluster is not None and self._serve(database, service, state, cluster)
        if cluster and healthy and state.pending:
            endpoint.target = cluster.body["ports"]["http"]
            state.active, state.pending = cluster.name, ""
            log.info("service %s: cluster %s has the traffic", service.name, cluster.name)
        _store(database, service, state)
        spare = [c for c in clusters.values() if c.name not in (state.active, state.pending)]
        for old in spare:
            since = time.monotonic() - self._retired_at.setdefault(old.uid, time.monotonic())
            if not endpoint.leads_to(old.body["ports"]["http"]) or since > _DRAIN_SECONDS:
                delete_cluster(database, old)
        return _STEADY_SECONDS if healthy and not spare else _BUSY_SECONDS

    def close(self) -> None:
        while self._endpoints:
            self._endpoints.popitem()[1].close()

    def _endpoint(self, service: Row, state: ServiceState) -> Endpoint:
        if service.uid not in self._endpoints:
            self._endpoints[service.uid] = Endpoint(state.port or free_port())
        state.port = self._endpoints[service.uid].port
        return self._endpoints[service.uid]

    def _end(self, database: Database, service: Row, clusters: dict[str, Row]) -> float:
        if endpoint := self._endpoints.pop(service.uid, None):
            endpoint.close()
        for cluster in clusters.values():
            delete_cluster(database, cluster)
        if clusters:
            return _BUSY_SECONDS
        if service.deleting:
            database.remove(service.uid)
        return math.inf

    def _serve(self, database: Database, service: Row, state: ServiceState, cluster: Row) -> bool:
        """Send the config if the head lacks it. True if all applications run, and answer."""
        state.applications = {}
        try:
            dashboard = Dashboard.of(database, cluster)
            sent = digest([dashboard.head.id, service.body["config"]])
            if self._sent.get(cluster.uid) != sent and state.refused != service.generation:
                config = _config(database, service.body["config"], cluster, dashboard)
                dashboard.ask(_PATH, "PUT", config, _START_SECONDS)
                self._sent[cluster.uid] = sent
            answer = dashboard.ask(_PATH) or {}
        except Rejected as error:
            state.problem, state.refused = f"Serve refuses its config: {error}", service.generation
            return False
        except (Unanswered, OSError) as error:
            state.problem = f"the head of cluster {cluster.name} does not answer ({error})"
            return False
        except NoHead:
            return False
        state.applications = {n: app["status"] for n, app in answer.get("applications", {}).items()}
        proxies = {proxy["status"] for proxy in answer.get("proxies", {}).values()}
        return set(state.applications.values()) == {"RUNNING"} and proxies == {"HEALTHY"}


def _choose(
    database: Database, service: Row, state: ServiceState, clusters: dict[str, Row]
) -> Row | None:
    """The cluster of the service's release, which is made if there is room for it."""
    release = service.body["release"]
    for name in (state.active, state.pending):
        cluster = clusters.get(name)
        if cluster and not cluster.deleting and cluster.body["release"] == release:
            state.pending = "" if name == state.active else name
            _add_groups(database, service, cluster)
            return cluster
    state.pending = ""
    if state.active not in clusters:
        state.active, state.applications = "", {}
    # In place, apply deletes the old cluster: it was told that it may.
    kept = [] if service.body["options"]["strategy"] == IN_PLACE else [state.active]
    if clusters.keys() - kept:
        return None
    state.pending = f"{service.name}-{secrets.token_hex(3)}"
    ports = {"http": free_port(), "grpc": free_port()}
    body = {**service.body["cluster"], "release": release, "ports": ports}
    cluster = Row(CLUSTER, state.pending, controller=service.uid, body=body)
    with database.writing():
        insert_cluster(database, cluster, database.private(service.uid))
        _store(database, service, state)
    return cluster


def _add_groups(database: Database, service: Row, cluster: Row) -> None:
    wanted = specs.groups(service.body["cluster"])
    if wanted.keys() - specs.groups(cluster.body).keys():
        with database.editing(CLUSTER, cluster.name, cluster.uid) as row:
            row.body["workers"] = list({**wanted, **specs.groups(row.body)}.values())
            row.generation += 1


def _config(database: Database, declared: Body, cluster: Row, dashboard: Dashboard) -> Any:
    """The config with this cluster's own ports and copy of the code."""
    config, ports = copy.deepcopy(dict(declared)), cluster.body["ports"]
    config["proxy_location"] = "HeadOnly"
    config["http_options"] = {**(config.get("http_options") or {}), "host": LOOPBACK}
    for protocol, port in ports.items():
        config[f"{protocol}_options"] = {**(config.get(f"{protocol}_options") or {}), "port": port}
    bundle = database.get(BUNDLE, cluster.body["release"]["bundle"])
    if bundle is None:
        return config
    # Ray takes no space in a URI, which the provider's folder may have.
    code = Path(dashboard.head.scratch, "code.zip")
    if not code.exists():
        shutil.copyfile(database.folder.bundle(bundle.uid), code)
    return json.loads(json.dumps(config).replace(CODE_URI, f"file://{code}"))


def _store(database: Database, service: Row, state: ServiceState) -> None:
    with database.editing(SERVICE, service.name, service.uid) as row:
        row.state = asdict(state)
