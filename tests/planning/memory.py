"""An in-memory Backend, under the real planner, applier and dialects.

Jobs finish at once, unless `outcome` says otherwise. Then a test plays the operator, with `run`,
`finish` and `collect`, and moves `clock`.
"""

import copy
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rayinfra import Stack
from rayinfra.lifecycle.errors import Conflict, Gone, NoHead
from rayinfra.lifecycle.live import (
    BUNDLE,
    CLUSTER,
    JOB,
    RECORD,
    WAITING,
    ClusterStatus,
    JobState,
    JobStatus,
    Live,
)
from rayinfra.lifecycle.sweep import KEEP, sweep
from rayinfra.protocols import Target
from rayinfra_kuberay.backend import KubeRayBackend
from rayinfra_kuberay.dialect import KubeRayDialect
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.deletion import Rules
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, UNBOUNDED, dig, shape_of, with_marks
from rayinfra_kuberay.store.templates import filled
from rayinfra_local import specs
from rayinfra_local.dialect import LocalDialect
from rayinfra_local.store import filled as local_filled

START = 1_800_000_000.0


@dataclass
class Clock:
    time: float = START

    def __call__(self):
        return self.time

    def advance(self, seconds):
        self.time += seconds


class Write(NamedTuple):
    verb: str
    live: Live


@dataclass
class Row:
    uid: str
    body: dict
    marks: dict
    version: int = 1
    controller: str = ""
    state: JobState = JobState.SUCCEEDED
    created_at: float = START - 3600
    generation: int = 1
    # The body of that generation. A test may have edited `body` since.
    counted: dict | None = None
    deleting: bool = False
    ended_at: float | None = None
    # Ray runs on, although the job counts as ended.
    abandoned: bool = False
    log: str = ""
    outputs: dict | None = None
    # A bundle's bytes.
    data: bytes = b""


@dataclass
class MemoryBackend:
    """It is its own Provider too. With `local`, it speaks the local dialect."""

    local: bool = False
    # The state in which new jobs are.
    outcome: JobState = JobState.SUCCEEDED
    # The ids of the jobs that run straight in Ray, by cluster.
    ray_jobs: dict = field(default_factory=dict)
    rows: dict = field(default_factory=dict, repr=False)
    writes: list = field(default_factory=list, repr=False)
    asked: list = field(default_factory=list)
    clock: Callable = field(default_factory=Clock)
    # Deleted clusters and jobs stay, as `deleting`, until `collect`.
    lingering: bool = False
    # Called with (verb, kind, name) before each request, to hold it up or to fail it.
    on_request: Callable = lambda verb, kind, name: None
    # Called with (verb, kind, body) to edit a body in place, before it is stored.
    admission: Callable = lambda verb, kind, body: None

    name = "memory"
    reaper = None
    target = Target("memory", "memory", "ml")

    def __post_init__(self):
        kuberay = KubeRayDialect(Features.of_version("1.7"), "ml", Rules.NONE, "the reaper")
        self.dialect = LocalDialect() if self.local else kuberay
        self._mutex, self._uids = threading.Condition(), itertools.count()

    # For tests.

    def stack(self, *resources, name="demo", root=None):
        return Stack(name, resources, self, root=root)

    def plan(self, *resources, **options):
        return self.stack(*resources).plan(**options)

    def apply(self, *resources, **options):
        """Every apply of every test is held to this: the plan after it is empty."""
        result = self.stack(*resources).apply(**options)
        after = self.plan(*resources, target=options.get("target", ()))
        assert not after.has_changes, str(after)
        return result

    def body(self, kind, name):
        """The stored body itself: to edit it is to edit the object by hand."""
        return self.rows[kind, name].body

    def names(self, kind):
        with self._mutex:
            return sorted(name for each, name in self.rows if each == kind)

    def run(self, name):
        """A job begins to run, on a new cluster if it has its own."""
        with self._mutex:
            job, own = self.rows[JOB, name], self._own_cluster(self.rows[JOB, name])
            if own and (CLUSTER, f"{name}-own") not in self.rows:
                self.rows[CLUSTER, f"{name}-own"] = Row(
                    f"uid-{next(self._uids)}", own, {}, controller=job.uid, created_at=self.now()
                )
            job.state = JobState.RUNNING
            self._touch(job)

    def finish(self, name, state=JobState.SUCCEEDED, log="", outputs=None):
        with self._mutex:
            job = self.rows[JOB, name]
            job.state, job.ended_at, job.log, job.outputs = state, self.now(), log, outputs
            self._touch(job)

    def collect(self):
        """What is being deleted goes."""
        with self._mutex:
            for key in [key for key, row in self.rows.items() if row.deleting]:
                self._remove(key)

    def sweep(self, after=0):
        """Move the clock, sweep, and say what was done."""
        self.clock.advance(after)
        return [(d.action, d.name) for d in sweep(self, self.now()) if d.action != KEEP]

    # The Provider.

    def with_options(self, **options):
        return self

    def offline(self, version=None, exporting=False):
        return self.dialect

    def open(self):
        return self

    # The Backend.

    def now(self):
        return self.clock()

    def list(self, kind, stack=None):
        self.on_request("list", kind, stack)
        with self._mutex:
            rows = [(name, self.rows[kind, name]) for name in self.names(kind)]
            return [
                self._live(kind, name)
                for name, row in rows
                if not stack or f'"stack":"{stack}"' in row.marks.get("stamp", "")
            ]

    def get(self, kind, name):
        self.on_request("get", kind, name)
        return self._live(kind, name)

    def create(self, rendered, marks):
        return self._insert(rendered.kind, rendered.name, rendered.body, marks)

    def create_record(self, kind, name, marks):
        return self._insert(kind, name, {}, marks)

    def create_bundle(self, name, marks, data):
        bundle = self._live(BUNDLE, name)
        if bundle:
            return self.annotate(bundle, marks)
        return self._insert(BUNDLE, name, {}, marks, data)

    def waiting(self, stack=None):
        return [record for record in self.list(RECORD, stack) if WAITING in record.marks]

    def read_bundle(self, name):
        if self.get(BUNDLE, name) is None:
            raise Gone(f"{name} is no longer stored")
        return self.rows[BUNDLE, name].data

    def check_handing_over(self, rendered):
        pass

    def template(self, rendered):
        return rendered.body if self.local else KubeRayBackend.template(self, rendered)

    def grant_templates(self):
        pass

    def create_from(self, kind, name, template, marks, cluster="", env=None):
        if self.local:
            return self._insert(kind, name, local_filled(template, cluster, env), marks)
        return self._insert(kind, name, filled(template, name, cluster, env), marks)

    def annotate(self, live, marks):
        return self._write("annotate", live, marks)

    def update(self, live, body, marks):
        return self._write("update", live, marks, body=self._stored("update", live.kind, body))

    def abort(self, job, marks):
        running = job.job.state is JobState.RUNNING
        return self._write(
            "abort", job, marks, state=JobState.FAILED, ended_at=self.now(), abandoned=running
        )

    def stop_workers(self, cluster, groups):
        body = copy.deepcopy(self.body(CLUSTER, cluster.name))
        for group in body["workers"] if self.local else body["spec"]["workerGroupSpecs"]:
            if self.local and group["name"] in groups:
                group.update(replicas=0, min_replicas=0, max_replicas=0)
            elif group.get("groupName") in groups:
                group.update(replicas=0, minReplicas=0, maxReplicas=0)
        self._write("stop_workers", cluster, {}, body=body)

    def delete(self, live):
        self.on_request("delete", live.kind, live.name)
        with self._mutex:
            row = self._current(live)
            if self.lingering and live.kind in (CLUSTER, JOB):
                row.deleting = True
                self._touch(row)
            else:
                self._remove((live.kind, live.name))
            self.writes.append(Write("delete", live))

    def ask_ray(self, cluster, path, method="GET"):
        self.asked.append(cluster.name)
        if cluster.cluster.shape.suspended:
            raise NoHead(f"cluster {cluster.name} has no running head")
        if path == "/api/jobs/":
            running = self.ray_jobs.get(cluster.name, ())
            return [{"submission_id": each, "status": "RUNNING"} for each in running]
        if "actors" in path:
            return {"data": {"result": {"result": []}}}
        with self._mutex:
            job = self.rows.get((JOB, path.removeprefix("/api/jobs/").removesuffix("/stop")))
            if job is None or job.state in (JobState.QUEUED, JobState.PENDING):
                return None
            if method == "POST":
                job.abandoned = False
                self._touch(job)
            ended = "STOPPED" if "stopped" in job.marks else job.state.upper()
            return {"status": "RUNNING" if job.abandoned else ended}

    def watch(self, kind, on_change, stop):
        known = None
        while known is None or not stop.is_set():
            with self._mutex:
                if known is not None and self._versions(kind) == _versions(known.values()):
                    self._mutex.wait(0.05)
                    continue
                current = {
                    live.uid: live for live in (self._live(kind, n) for n in self.names(kind))
                }
            before, known = known or {}, current
            seen = _versions(before.values())
            changed = [live for live in current.values() if (live.uid, live.version) not in seen]
            on_change(changed, [live for uid, live in before.items() if uid not in current])

    def count_workers(self, cluster, groups):
        return 0

    def announce(self, live, reason, message):
        pass

    def withdraw(self, job):
        return True

    def obstacles(self, live):
        return []

    def logs(self, job, follow_until=None):
        return iter(self.log_tail(job).splitlines())

    def log_tail(self, job):
        row = self.rows.get((JOB, job.name))
        return row.log if row else ""

    def outputs(self, job):
        row = self.rows.get((JOB, job.name))
        return row and row.outputs

    def authorize(self, needs):
        pass

    def close(self):
        pass

    def _live(self, kind, name):
        with self._mutex:
            if (row := self.rows.get((kind, name))) and row.body != row.counted:
                row.generation += row.counted is not None
                row.counted = copy.deepcopy(row.body)
            row = copy.deepcopy(row)
        if row is None:
            return None
        body = with_marks(kind, row.body, row.marks) if row.body and not self.local else row.body
        return Live(
            kind,
            name,
            row.uid,
            str(row.version),
            row.created_at,
            row.generation,
            row.deleting,
            controller=row.controller,
            marks=row.marks,
            cluster_status=self._cluster_status(body) if kind == CLUSTER else None,
            job_status=self._job_status(name, row) if kind == JOB else None,
            body=body,
        )

    def _versions(self, kind):
        rows = (row for (each, _), row in list(self.rows.items()) if each == kind)
        return {(row.uid, str(row.version)) for row in rows}

    def _shape(self, body):
        return specs.shape(body) if self.local else shape_of(body["spec"])

    def _cluster_status(self, body):
        shape = self._shape(body)
        workers = sum(group.size for group in shape.workers.values())
        return ClusterStatus(shape, True, True, 0 if shape.suspended else workers)

    def _own_cluster(self, job):
        if self.local:
            return copy.deepcopy(job.body.get("own_cluster"))
        spec = dig(job.body, "spec", "rayClusterSpec")
        return spec and {"metadata": {}, "spec": copy.deepcopy(spec)}

    def _job_status(self, name, row):
        own = self._own_cluster(row)
        cluster = row.body.get("cluster") or dig(row.body, "spec", "clusterSelector", CLUSTER_LABEL)
        return JobStatus(
            row.state,
            cluster=cluster or f"{name}-own",
            own_shape=own and self._shape(own),
            job_id=name,
            started_at=None if row.state is JobState.QUEUED else row.created_at,
            ended_at=(row.ended_at or self.now()) if row.state.finished else None,
            ended_in_ray=row.state.finished and not row.abandoned,
        )

    def _insert(self, kind, name, body, marks, data=b""):
        self.on_request("create", kind, name)
        with self._mutex:
            if (kind, name) in self.rows:
                raise Conflict(f"{kind} {name} exists")
            stored, uid = self._stored("create", kind, body), f"uid-{next(self._uids)}"
            row = Row(
                uid, stored, dict(marks), state=self.outcome, created_at=self.now(), data=data
            )
            row.ended_at = self.now() if row.state.finished else None
            self.rows[kind, name] = row
            self._mutex.notify_all()
            return self._logged("create", kind, name)

    def _write(self, verb, live, marks, **changes):
        self.on_request(verb, live.kind, live.name)
        with self._mutex:
            row = self._current(live)
            vars(row).update(changes)
            row.marks = {k: text for k, text in {**row.marks, **marks}.items() if text is not None}
            self._touch(row)
            return self._logged(verb, live.kind, live.name)

    def _touch(self, row):
        row.version += 1
        self._mutex.notify_all()

    def _remove(self, key):
        """With what it controls, as the garbage collector does."""
        gone = self.rows.pop(key, None)
        for child in [k for k, row in self.rows.items() if gone and row.controller == gone.uid]:
            self._remove(child)
        self._mutex.notify_all()

    def _logged(self, verb, kind, name):
        self.writes.append(Write(verb, self._live(kind, name)))
        return self.writes[-1].live

    def _current(self, live):
        row = self.rows.get((live.kind, live.name))
        if row is None:
            raise Gone(f"{live.kind} {live.name} is gone")
        if (row.uid, str(row.version)) != (live.uid, live.version):
            raise Conflict(f"{live.kind} {live.name} has changed")
        return row

    def _stored(self, verb, kind, body):
        """With the defaults of KubeRay's CRD, and a Secret as the server keeps it."""
        body = copy.deepcopy(dict(body))
        self.admission(verb, kind, body)
        if kind == CLUSTER and not self.local:
            defaults = {"numOfHosts": 1, "priority": 0, "maxReplicas": UNBOUNDED, "minReplicas": 0}
            for group in body["spec"].get("workerGroupSpecs", ()):
                group.update({**defaults, **group})
        if kind == "v1/PersistentVolumeClaim" and not self.local:
            body.setdefault("status", {"phase": "Pending"})
        if kind == "v1/Secret" and not self.local:
            body.update(data=self.dialect.comparable(kind, body)["data"])
            body.pop("stringData", None)
            body.setdefault("type", "Opaque")
        return body


def _versions(objects):
    return {(live.uid, live.version) for live in objects}
