"""What other people's RayJobs cost: bytes and memory, which no load on the machine changes."""

import base64
import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import urllib3

from benchmarks import fleets, stacks
from benchmarks.processes import require, timed
from benchmarks.report import Figure
from benchmarks.rows.reaper import peak_mib
from benchmarks.traffic import metered
from rayinfra import Job, SharedCluster, Stack, Submitter
from rayinfra.lifecycle.live import CLUSTER, STAMP
from rayinfra.protocols import Submission
from rayinfra_kuberay import KubeRay
from rayinfra_kuberay.reaper.manifests import zipapp
from tests.safety.server import Server
from tests.sandbox.control_plane import ETCD_URL
from tests.sandbox.waiting import wait_for
from tests.support import specs

_RESTING_SECONDS = 30
_BATCH = 100


def _crowd(namespace, count):
    """RayJobs of no stack. All but the first are copied within etcd, to save time."""
    spec = specs.spec(specs.group("cpu"), specs.group("gpu", gpu=1))
    job = Job("other", "python train.py", spec, submitter=Submitter(native=True))
    body = KubeRay().offline().render_job(job, Submission("other", (), ())).body
    with closing(Server(namespace)) as server, urllib3.PoolManager() as etcd:
        first = server.create("rayjobs", body)
        del first["metadata"]["resourceVersion"]

        def put(number):
            metadata = {**first["metadata"], "name": f"other-{number}", "uid": str(uuid.uuid4())}
            key = f"/registry/ray.io/rayjobs/{namespace}/{metadata['name']}"
            value = json.dumps({**first, "metadata": metadata})
            return {"request_put": {"key": _encoded(key), "value": _encoded(value)}}

        for start in range(1, count, _BATCH):
            puts = [put(number) for number in range(start, min(start + _BATCH, count))]
            answer = etcd.request("POST", f"{ETCD_URL}/v3/kv/txn", json={"success": puts})
            require(answer.status == 200, answer.data)

        def all_served():
            answer = server.send("GET", f"{server.path('rayjobs')}?limit=1").json()
            return answer["metadata"].get("remainingItemCount") == count - 1

        wait_for(all_served, "the API server to serve them", timeout=900, interval=2)


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


def _bytes(bench, *arguments):
    with metered(bench.new_path()) as meter:
        run = timed("rayinfra", *arguments, "--kubeconfig", meter.kubeconfig)
    return meter.bytes, run.output


def _mb(count):
    return f"{count / 1e6:.2f} MB"


def commands(bench):
    others, namespace = bench.size(2000), bench.new_namespace().namespace
    stack = bench.stack_file(fleets.fleet, namespace=namespace, count=10, chained=True)
    timed("rayinfra", "apply", stack, "--auto-approve", "--no-wait")
    alone, _ = _bytes(bench, "plan", stack)
    _crowd(namespace, others)
    beside, _ = _bytes(bench, "plan", stack)
    yield Figure(
        f"A plan of 10 unchanged clusters, beside {others:,} RayJobs of others",
        _mb(beside),
        f"alone: {_mb(alone)}",
        target="under 1 MB more",
        met=beside - alone < 1e6,
    )
    with closing(Server(namespace)) as server:
        once = len(server.send("GET", server.path("rayjobs")).data)
    used, output = _bytes(bench, "destroy", stack, "--auto-approve")
    require(output.count(": deleted") == 10, f"not all were deleted:\n{output}")
    yield Figure(
        "Destroying them, one after another",
        _mb(used),
        f"one list of those jobs: {_mb(once)}",
        f"{used / once:.2f} times the bytes",
        "under 2",
        used < 2 * once,
    )


def pooled_jobs(namespace, count):
    shared = SharedCluster("pool", specs.spec(), count=2)
    jobs = [Job(f"j{number}", f"echo {number}", shared) for number in range(count)]
    return Stack("pooled", jobs, KubeRay(namespace=namespace, reaper=False))


def pool(bench):
    def submit(count):
        namespace = bench.new_namespace().namespace
        stack = bench.stack_file(pooled_jobs, namespace=namespace, count=count)
        used, output = _bytes(bench, "apply", stack, "--auto-approve", "--no-wait")
        require(output.count("submitted as") == count, f"not all were submitted:\n{output}")
        return used

    count = bench.size(25)
    few, many = submit(count), submit(4 * count)
    yield Figure(
        f"Submitting {4 * count} jobs to a `SharedCluster(count=2)`",
        _mb(many),
        f"{count} jobs: {_mb(few)}",
        f"{many / few:.2f} times the bytes",
        "at most 5",
        many <= 5 * few,
    )


def reaper(bench):
    others, kubectl = bench.size(20_000), bench.new_namespace()
    arguments = {"namespace": kubectl.namespace, "count": 10, "idle_ttl": "1h"}
    stack = bench.stack_file(stacks.idle_clusters, **arguments)
    timed("rayinfra", "apply", stack, "--auto-approve", "--no-wait")
    _crowd(kubectl.namespace, others)

    def make_due():
        with closing(KubeRay(namespace=kubectl.namespace).open()) as backend:
            for cluster in backend.list(CLUSTER):
                backend.annotate(cluster, {STAMP: replace(cluster.stamp, idle_ttl=1).encode()})

    def until_all(action):
        wait_for(lambda: log.read_text().count(f" {action} cluster ") >= 10, action, timeout=900)

    with metered(bench.new_path()) as meter, _running(bench, kubectl, meter) as (process, log):
        until_all("keep")
        first = meter.bytes
        time.sleep(_RESTING_SECONDS)
        resting = meter.bytes - first
        make_due()
        until_all("delete")
        deleting, peak = meter.bytes - first - resting, peak_mib(process)
    yield Figure(
        f"The reaper's peak memory beside {others:,} RayJobs of others",
        f"{peak:.0f} MiB",
        target="under 128 MiB",
        met=peak < 128,
    )
    yield Figure(
        f"Its traffic in {_RESTING_SECONDS} s at rest, and to delete 10 clusters",
        f"{_mb(resting)} and {_mb(deleting)}",
        f"its first sweep: {_mb(first)}",
        target="they are not read again",
        met=resting + deleting < first / 2,
    )


@contextmanager
def _running(bench, kubectl, meter):
    """The reaper's program under its own account, as its pod would run it: there is no node."""
    (folder := bench.new_path()).mkdir()
    cluster = json.loads(meter.kubeconfig.read_text())["clusters"][0]["cluster"]
    (folder / "ca.crt").write_bytes(Path(cluster["certificate-authority"]).read_bytes())
    (folder / "token").write_text(kubectl("create", "token", "rayinfra-reaper"))
    (folder / "namespace").write_text(kubectl.namespace)
    (folder / "reaper.pyz").write_bytes(zipapp())
    env = {
        **os.environ,
        **dict.fromkeys(("RAYINFRA_SERVICE_ACCOUNT", "RAYINFRA_STATE"), str(folder)),
        "KUBERNETES_SERVICE_HOST": cluster["tls-server-name"],
        "KUBERNETES_SERVICE_PORT": str(urlsplit(cluster["server"]).port),
        "MALLOC_ARENA_MAX": "1",
    }
    command = [sys.executable, "-I", "-S", folder / "reaper.pyz"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, env=env, stdout=log) as run:
        try:
            yield run, folder / "log"
        finally:
            run.kill()
