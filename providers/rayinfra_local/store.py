"""The versioned object store, for commands and for the supervisor's sweep alike."""

from __future__ import annotations

import copy
import json
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from attrs import asdict

from rayinfra.provider import (
    BUNDLE,
    CLAIM_KIND,
    CLUSTER,
    JOB,
    RECORD,
    SERVICE,
    WAITING,
    Gone,
    JobState,
    Live,
    NoHead,
    format_time,
    with_env,
)
from rayinfra_local import full_disk, launcher, logs, obstacles, services, specs
from rayinfra_local.dashboard import Dashboard
from rayinfra_local.database import Database, Row
from rayinfra_local.folder import Folder, open_private
from rayinfra_local.live_objects import to_live
from rayinfra_local.statuses import JobProgress, insert_cluster


class LocalStore:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.database = Database(folder)

    def now(self) -> float:
        return time.time()

    def list(self, kind: str, stack: str | None = None) -> Sequence[Live]:
        return [to_live(row) for row in self.database.rows(kind, stack)]

    def get(self, kind: str, name: str) -> Live | None:
        row = self.database.get(kind, name)
        return to_live(row) if row else None

    def create_record(self, kind: str, name: str, marks: Mapping[str, str]) -> Live:
        return self._create(Row(kind, name, marks=dict(marks)), {})

    def waiting(self, stack: str | None = None) -> Sequence[Live]:
        return [to_live(row) for row in self.database.marked(RECORD, WAITING, stack)]

    def read_bundle(self, name: str) -> bytes:
        row = self.database.get(BUNDLE, name)
        with self.folder.explaining(), suppress(FileNotFoundError):
            if row:
                return self.folder.bundle(row.uid).read_bytes()
        raise Gone(f"{name} is no longer stored")

    def create_from(
        self,
        kind: str,
        name: str,
        template: Mapping[str, Any],
        marks: Mapping[str, str],
        cluster: str = "",
        env: Mapping[str, str] | None = None,
    ) -> Live:
        body = filled(template["body"], cluster, env or {})
        return self._create(Row(kind, name, marks=dict(marks), body=body), template["caller"])

    def _create(self, row: Row, caller: Mapping[str, Any]) -> Live:
        """`caller` has the Python and the environment that a cluster or a job inherits."""
        if row.kind == JOB:
            self._create_job(row, caller)
        elif row.kind == CLUSTER:
            insert_cluster(self.database, row, caller)
        else:
            self.database.insert(row, caller if row.kind == SERVICE else None)
        self._needs_supervisor(WAITING if WAITING in row.marks else row.kind)
        return to_live(row)

    def _create_job(self, job: Row, caller: Mapping[str, Any]) -> None:
        job_id = f"{job.name}-{secrets.token_hex(3)}"
        job.state = asdict(JobProgress(job_id, job.body.get("cluster") or job_id))
        with self.database.writing(create=True):
            self.database.insert(job, caller)
            if own_cluster := job.body.get("own_cluster"):
                own = Row(CLUSTER, job_id, controller=job.uid, body=own_cluster)
                insert_cluster(self.database, own, caller)
            self.folder.make()
            self.folder.job_log(job.uid).touch(0o600)

    def annotate(self, live: Live, marks: Mapping[str, str | None]) -> Live:
        with self._editing(live) as row:
            merged = {**row.marks, **marks}
            row.marks = {key: value for key, value in merged.items() if value is not None}
        return to_live(row)

    def delete(self, live: Live) -> None:
        with self._editing(live) as row:
            if row.kind == CLAIM_KIND and (folder := self.folder.volume(row.name)).exists():
                shutil.rmtree(folder)
            if row.kind in (CLUSTER, JOB) or services.runs(row):
                row.deleting = True
            else:
                self.database.remove(row.uid)
        if live.kind == BUNDLE:
            self.folder.bundle(live.uid).unlink(missing_ok=True)

    def stop_workers(self, cluster: Live, groups: Sequence[str]) -> None:
        with self._editing(cluster) as row:
            for name, group in specs.groups(row.body).items():
                if name in groups:
                    group.update(replicas=0, min_replicas=0, max_replicas=0)
            row.generation += row.body != cluster.body

    def abort(self, job: Live, marks: Mapping[str, str]) -> Live:
        with self._editing(job) as row:
            progress = JobProgress.of(row)
            progress.give_up(JobState.FAILED, "it was stopped")
            row.state = asdict(progress)
            row.marks.update(marks)
        return to_live(row)

    def withdraw(self, job: Live) -> bool:
        self._needs_supervisor(JOB)
        row = self.database.find(job.uid)
        return row is None or JobProgress.of(row).over

    def ask_ray(self, cluster: Live, path: str, method: str = "GET") -> Any:
        return self._dashboard(cluster).ask(path, method)

    def log_tail(self, job: Live) -> str:
        return logs.tail(self.folder.job_log(job.uid))

    def causes(self, live: Live) -> Sequence[str]:
        return [obstacle.message for obstacle in obstacles.find(self.database, live.uid)]

    def troubles(self) -> Sequence[str]:
        found = []
        if self.folder.path.exists() and full_disk.is_full(self.folder):
            found.append(
                f"The disk of {self.folder.path} is full. Jobs can still be cancelled or destroyed."
            )
        if launcher.was_killed(self.database):
            found.append(
                "The supervisor is not running, so nothing expires, and these states may be old. "
                "`rayinfra reap` starts it again, as any apply does."
            )
        return found

    def revive(self) -> None:
        self._needs_supervisor(CLUSTER)

    def outputs(self, job: Live) -> Any:
        with self.folder.explaining(), suppress(FileNotFoundError):
            return json.loads(self.folder.job_outputs(job.uid).read_bytes())
        return None

    def announce(self, live: Live, reason: str, message: str) -> None:
        line = f"{format_time(self.now())} {reason} {live.kind} {live.name}: {message}\n"
        with (
            suppress(OSError),
            open(self.folder.supervisor_log, "ab", opener=open_private) as log,
        ):
            log.write(line.encode(errors="replace"))

    def close(self) -> None:
        self.database.close()

    def _dashboard(self, cluster: Live) -> Dashboard:
        try:
            return Dashboard.of(self.database, self.database.find(cluster.uid))
        except NoHead:
            raise NoHead(f"cluster {cluster.name} has no running head") from None

    @contextmanager
    def _editing(self, live: Live) -> Iterator[Row]:
        with self.database.editing(live.kind, live.name, live.uid, live.version) as row:
            yield row
        self._needs_supervisor(WAITING if WAITING in row.marks else live.kind)

    def _needs_supervisor(self, kind: str) -> None:
        """Called after each write, with WAITING if that was to a waiting run.

        The supervisor's own store has nothing to do.
        """


def filled(template: Mapping[str, Any], cluster: str, env: Mapping[str, str]) -> dict[str, Any]:
    """A stored template, made into the body of one job or cluster."""
    body = copy.deepcopy(dict(template))
    if cluster:
        body["cluster"] = cluster
    if env:
        body["runtime_env"] = with_env(body["runtime_env"], env)
    return body
