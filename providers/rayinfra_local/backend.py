"""The open local provider: the store, and all that a command needs beyond it."""

from __future__ import annotations

import copy
import socket
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from threading import Event

from rayinfra.provider import (
    BUNDLE,
    CLAIM_KIND,
    CLUSTER,
    JOB,
    SCHEDULE,
    SERVICE,
    WAITING,
    Body,
    Connection,
    Live,
    NoHead,
    Obstacle,
    Rendered,
    Target,
    forwarding,
)
from rayinfra_local import environment, launcher, logs, obstacles
from rayinfra_local.database import Mirror, Row
from rayinfra_local.demand import LocalSurveyor
from rayinfra_local.dialect import LocalDialect
from rayinfra_local.folder import Folder
from rayinfra_local.live_objects import to_live
from rayinfra_local.start_options import LOOPBACK
from rayinfra_local.statuses import ClusterState, JobProgress
from rayinfra_local.store import LocalStore

_POLL_SECONDS = 0.02
_REVIVAL_SECONDS = 1
# A supervisor that had to be revived this many times in a row does not stay up.
_MOST_REVIVALS = 3
# `ray.init` trades 127.0.0.1 for the address of the default route, where nothing listens. It
# leaves this spelling of the same address alone.
_LOOPBACK_FOR_RAY_INIT = f"[::ffff:{LOOPBACK}]"


class LocalBackend(LocalStore):
    dialect = LocalDialect()
    reaper = None
    surveyor = LocalSurveyor()

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._next_revival = 0.0
        self._revivals = 0

    @cached_property
    def target(self) -> Target:
        return Target(f"this machine ({self.folder.path})", self.folder.identity())

    def authorize(self, needs: Collection[tuple[str, str]]) -> None:
        """There are no permissions but the folder's, which the first write meets."""

    def create(self, rendered: Rendered, marks: Mapping[str, str]) -> Live:
        if rendered.kind == CLAIM_KIND:
            with self.folder.explaining():
                self.folder.make()
                self.folder.volume(rendered.name).mkdir(parents=True, exist_ok=True)
        body = copy.deepcopy(dict(rendered.body))
        row = Row(rendered.kind, rendered.name, marks=dict(marks), body=body)
        return self._create(row, environment.capture())

    def check_handing_over(self, rendered: Sequence[Rendered]) -> None:
        """The dialect has refused all that this machine would."""

    def template(self, rendered: Rendered) -> Body:
        return {"body": rendered.body, "caller": environment.capture()}

    def grant_templates(self) -> None:
        launcher.replace_outdated(self.database)

    def update(self, live: Live, body: Body, marks: Mapping[str, str]) -> Live:
        with self._editing(live) as row:
            row.generation += _spec(body) != _spec(row.body)
            row.body = copy.deepcopy(dict(body))
            row.marks.update(marks)
        return to_live(row)

    def create_bundle(self, name: str, marks: Mapping[str, str], data: bytes) -> Live:
        with self.folder.explaining():
            self.folder.make()
            # The file is written first, so that the store is locked only to move it.
            with tempfile.TemporaryDirectory(dir=self.folder.bundle("").parent) as drafts:
                draft = Path(drafts, "draft")
                draft.write_bytes(data)
                with self.database.writing(create=True):
                    row = self.database.get(BUNDLE, name) or self.database.insert(Row(BUNDLE, name))
                    with self.database.editing(BUNDLE, name, row.uid) as row:
                        row.marks.update(marks)
                    draft.replace(self.folder.bundle(row.uid))
        self._needs_supervisor(BUNDLE)
        return to_live(row)

    def count_workers(self, cluster: Live, groups: Collection[str]) -> int:
        self._revive_supervisor()
        row = self.database.find(cluster.uid)
        return sum(node.group in groups for node in ClusterState.of(row).nodes) if row else 0

    def watch(
        self, kind: str, on_change: Callable[[Sequence[Live], Sequence[Live]], None], stop: Event
    ) -> None:
        mirror = Mirror(self.database, kind)
        on_change([to_live(row) for row in mirror.refresh()[0]], [])
        while not stop.wait(_POLL_SECONDS):
            self._revive_supervisor()
            written, removed = mirror.refresh()
            if written or removed:
                on_change([to_live(row) for row in written], [to_live(row) for row in removed])

    def obstacles(self, live: Live) -> Sequence[Obstacle]:
        self._revive_supervisor()
        if self._revivals >= _MOST_REVIVALS:
            log = self.folder.supervisor_log
            return [Obstacle(f"the supervisor does not stay up. {log} ends:\n{logs.tail(log, 5)}")]
        return obstacles.find(self.database, live.uid)

    def logs(self, job: Live, follow_until: Event | None = None) -> Iterator[str]:
        def may_grow() -> bool:
            if follow_until is None or follow_until.wait(0.1):
                return False
            self._revive_supervisor()
            row = self.database.find(job.uid)
            return row is not None and not JobProgress.of(row).over

        return logs.read(self.folder.job_log(job.uid), may_grow)

    @contextmanager
    def tunnel(self, cluster: Live, port: int = 0) -> Iterator[Connection]:
        self._revive_supervisor()
        try:
            dashboard = self._dashboard(cluster)
        except NoHead as error:
            raise NoHead(f"{error}. Apply the stack, and try again once it is ready.") from None
        own_port = int(dashboard.head.dashboard.rpartition(":")[2])
        address = dashboard.head.address.replace(LOOPBACK, _LOOPBACK_FOR_RAY_INIT)
        connect = partial(socket.create_connection, (LOOPBACK, own_port))
        with nullcontext() if port in (0, own_port) else forwarding(port, connect):
            url = f"http://{LOOPBACK}:{port or own_port}"
            yield Connection(cluster.name, address, url, dashboard.token)

    def abandon_rollout(self, service: Live, body: Body, marks: Mapping[str, str]) -> Live:
        return self.update(service, body, marks)

    @contextmanager
    def serve_tunnel(self, service: Live) -> Iterator[str]:
        self._revive_supervisor()
        yield service.service.url

    def _needs_supervisor(self, kind: str) -> None:
        if kind in (CLUSTER, JOB, BUNDLE, SCHEDULE, WAITING):
            launcher.summon(self.database)
        elif kind == SERVICE:
            launcher.replace_outdated(self.database)

    def _revive_supervisor(self) -> None:
        if time.monotonic() >= self._next_revival:
            self._next_revival = time.monotonic() + _REVIVAL_SECONDS
            self._revivals = self._revivals + 1 if launcher.summon(self.database) else 0


def _spec(body: Body) -> Body:
    return {k: value for k, value in body.items() if k not in ("labels", "annotations", "metadata")}
