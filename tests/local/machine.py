"""The local provider, driven through its backend."""

import itertools
import shlex
from pathlib import Path

import psutil

from rayinfra import ExistingCluster, Job
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, SERVICE
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.protocols import Submission
from rayinfra_local import Local
from rayinfra_local.statuses import ClusterState
from tests.sandbox.waiting import wait_for


def python(code):
    return shlex.join(["python", "-c", code])


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Machine:
    def __init__(self, home):
        self.home = Path(home)
        self.backend = Local(home=home).open()
        self._serials = itertools.count()

    def create(self, cluster):
        rendered = self.backend.dialect.render_cluster(cluster, cluster.name, None)
        return self.backend.create(rendered, {})

    def edit(self, name, change):
        def attempt():
            live = self.backend.get(CLUSTER, name)
            body = self.backend.get(CLUSTER, name).body
            change(body)
            return self.backend.update(live, body, {})

        return retry_conflicts(attempt)

    def cluster(self, name):
        return self.backend.get(CLUSTER, name).cluster

    def ready(self, name):
        wait_for(lambda: self.cluster(name).ready, f"cluster {name} to be ready")
        return self.backend.get(CLUSTER, name)

    def nodes(self, name):
        return ClusterState.of(self.backend.database.get(CLUSTER, name)).nodes

    def processes(self, name):
        keepers = [psutil.Process(node.pid) for node in self.nodes(name)]
        return [found for keeper in keepers for found in (keeper, *keeper.children(True))]

    def submit(self, cluster, entrypoint, **arguments):
        job = Job("job", entrypoint, cluster=ExistingCluster(cluster), **arguments)
        submission = Submission(f"job-{next(self._serials)}", (), (), cluster)
        return self.backend.create(self.backend.dialect.render_job(job, submission), {})

    def finished(self, job):
        wait_for(lambda: self.backend.get(JOB, job.name).job.state.finished, f"{job.name} to end")
        return self.backend.get(JOB, job.name).job

    def printed(self, job, start):
        """The rest of the first line of a job's log that starts so, once there is one."""
        lines = wait_for(
            lambda: [line for line in self.backend.logs(job) if line.startswith(start)],
            f"{job.name} to print {start!r}",
        )
        return lines[0].removeprefix(start)

    def supervisor(self):
        lock = self.home / "supervisor.lock"
        return psutil.Process(int(wait_for(lock.read_text, "a supervisor")))

    def delete(self, kind, name):
        def attempt():
            if live := self.backend.get(kind, name):
                self.backend.delete(live)

        try:
            retry_conflicts(attempt)
        except Gone:
            return
        wait_for(lambda: not self.backend.get(kind, name), f"{kind} {name} to go")

    def clear(self):
        for kind in (SERVICE, CLUSTER, JOB, BUNDLE):
            for live in self.backend.list(kind):
                self.delete(kind, live.name)
        lock = self.home / "supervisor.lock"
        wait_for(lambda: not lock.exists() or not lock.read_text(), "the supervisor to leave")
        self.backend.close()
