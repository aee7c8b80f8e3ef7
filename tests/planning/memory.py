"""An in-memory Backend, under the real planner, applier and dialects. Jobs finish at once."""

import copy
import itertools
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from rayinfra import Stack
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import (
    BUNDLE,
    CLUSTER,
    JOB,
    ClusterStatus,
    JobState,
    JobStatus,
    Live,
)
from rayinfra.protocols import Target
from rayinfra_kuberay.dialect import KubeRayDialect
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.deletion import Rules
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, UNBOUNDED, dig, shape_of, with_marks
from rayinfra_local import specs
from rayinfra_local.dialect import LocalDialect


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

    name = "memory"
    reaper = None
    target = Target("memory", "memory", "ml")

    def __post_init__(self):
        kuberay = KubeRayDialect(Features.of_version("1.7"), "ml", Rules.NONE, "the reaper")
        self.dialect = LocalDialect() if self.local else kuberay
        self._mutex, self._uids = threading.RLock(), itertools.count()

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
        return sorted(name for each, name in self.rows if each == kind)

    # The Provider.

    def with_options(self, **options):
        return self

    def offline(self, version=None, exporting=False):
        return self.dialect

    def open(self):
        return self

    # The Backend.

    def now(self):
        return 1_800_000_000.0

    def list(self, kind, stack=None):
        with self._mutex:
            found = [self.get(kind, name) for name in self.names(kind)]
        return [live for live in found if not stack or f'"stack":"{stack}"' in _stamp_text(live)]

    def get(self, kind, name):
        with self._mutex:
            row = copy.deepcopy(self.rows.get((kind, name)))
        if row is None:
            return None
        body = with_marks(kind, row.body, row.marks) if row.body and not self.local else row.body
        return Live(
            kind,
            name,
            row.uid,
            str(row.version),
            self.now() - 3600,
            controller=row.controller,
            marks=row.marks,
            cluster_status=ClusterStatus(self._shape(body), True, True)
            if kind == CLUSTER
            else None,
            job_status=self._job_status(name, row) if kind == JOB else None,
            body=body,
        )

    def create(self, rendered, marks):
        return self._insert(rendered.kind, rendered.name, rendered.body, marks)

    def create_record(self, kind, name, marks):
        return self._insert(kind, name, {}, marks)

    def create_bundle(self, name, marks, data):
        return self._insert(BUNDLE, name, {}, marks)

    def annotate(self, live, marks):
        return self._write("annotate", live, None, marks)

    def update(self, live, body, marks):
        return self._write("update", live, body, marks)

    def abort(self, job, marks):
        return self._write("abort", job, None, marks)

    def stop_workers(self, cluster, groups):
        self._write("stop_workers", cluster, None, {})

    def delete(self, live):
        with self._mutex:
            self._current(live)
            del self.rows[live.kind, live.name]
            self.writes.append(Write("delete", live))

    def ask_ray(self, cluster, path, method="GET"):
        self.asked.append(cluster.name)
        if path == "/api/jobs/":
            running = self.ray_jobs.get(cluster.name, ())
            return [{"submission_id": each, "status": "RUNNING"} for each in running]
        return {"data": {"result": {"result": []}}} if "actors" in path else None

    def watch(self, kind, on_change, stop):
        on_change(self.list(kind), [])

    def count_workers(self, cluster, groups):
        return 0

    def withdraw(self, job):
        return True

    def obstacles(self, live):
        return []

    def logs(self, job, follow_until=None):
        return iter(())

    def log_tail(self, job):
        return ""

    def authorize(self, needs):
        pass

    def close(self):
        pass

    def _shape(self, body):
        return specs.shape(body) if self.local else shape_of(body["spec"])

    def _job_status(self, name, row):
        spec = row.body.get("spec", {})
        own = row.body.get("own_cluster") if self.local else spec.get("rayClusterSpec")
        cluster = row.body.get("cluster") or dig(spec, "clusterSelector", CLUSTER_LABEL)
        return JobStatus(
            row.state,
            cluster=cluster or f"{name}-own",
            own_shape=own and self._shape(own if self.local else {"spec": own}),
            job_id=name,
            ended_at=self.now() if row.state.finished else None,
            ended_in_ray=row.state.finished,
        )

    def _insert(self, kind, name, body, marks):
        with self._mutex:
            if (kind, name) in self.rows:
                raise Conflict(f"{kind} {name} exists")
            stored, uid = self._stored(kind, body), f"uid-{next(self._uids)}"
            self.rows[kind, name] = Row(uid, stored, dict(marks), state=self.outcome)
            return self._logged("create", kind, name)

    def _write(self, verb, live, body, marks):
        with self._mutex:
            row = self._current(live)
            row.body = row.body if body is None else self._stored(live.kind, body)
            row.marks = {k: text for k, text in {**row.marks, **marks}.items() if text is not None}
            row.version += 1
            return self._logged(verb, live.kind, live.name)

    def _logged(self, verb, kind, name):
        self.writes.append(Write(verb, self.get(kind, name)))
        return self.writes[-1].live

    def _current(self, live):
        row = self.rows.get((live.kind, live.name))
        if row is None:
            raise Gone(f"{live.kind} {live.name} is gone")
        if (row.uid, str(row.version)) != (live.uid, live.version):
            raise Conflict(f"{live.kind} {live.name} has changed")
        return row

    def _stored(self, kind, body):
        """With the defaults of KubeRay's CRD, and a Secret as the server keeps it."""
        body = copy.deepcopy(dict(body))
        if kind == CLUSTER and not self.local:
            defaults = {"numOfHosts": 1, "priority": 0, "maxReplicas": UNBOUNDED, "minReplicas": 0}
            for group in body["spec"].get("workerGroupSpecs", ()):
                group.update({**defaults, **group})
        if kind == "v1/Secret" and not self.local:
            body.update(data=self.dialect.comparable(kind, body)["data"])
            body.pop("stringData", None)
            body.setdefault("type", "Opaque")
        return body


def _stamp_text(live):
    return live.marks.get("stamp", "")
