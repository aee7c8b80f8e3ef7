"""Real Ray. The tests share two clusters, which run side by side under strace."""

import ipaddress
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest

from rayinfra import Cluster, ClusterSpec, Head, Manifest, SecretRef
from rayinfra.lifecycle.live import CLUSTER, JOB
from tests.local.machine import Machine, ended, python
from tests.sandbox.network import with_dead_end_route
from tests.sandbox.waiting import wait_for

pytestmark = pytest.mark.xdist_group("local clusters")

CREATE = """
import pathlib, sys
from rayinfra import *
from tests.local.machine import Machine

machine = Machine(pathlib.Path(sys.argv[1]))
worker = WorkerGroup("cpu", cpu="1500m", env={"ROLE": "worker"}, ray_resources={"worker": 1})
machine.create(Cluster("fixed", ClusterSpec(workers=[worker], env={"SHARED": "cluster"})))
elastic = WorkerGroup("cpu", max_replicas=2)
machine.create(Cluster("elastic", ClusterSpec(head=Head(cpu=0), workers=[elastic])))
"""
TRACED = "connect,sendto,sendmsg,sendmmsg,bind"


@pytest.fixture(scope="module")
def routed(isolated):
    """Given a default route, Ray would trade 127.0.0.1 for its address."""
    with with_dead_end_route() if shutil.which("ip") else nullcontext():
        yield


@pytest.fixture(scope="module")
def shared(routed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    machine = Machine(folder / "home")
    strace = ["strace", "-f", "-qq", "-s0", "--seccomp-bpf", "-e", TRACED, "-o", folder / "trace"]
    creator = subprocess.Popen(
        [*(strace if shutil.which("strace") else ()), sys.executable, "-c", CREATE, machine.home],
        env={**os.environ, "OF_THE_CREATOR": "stale"},
        cwd=Path(__file__).parents[2],
    )
    try:
        wait_for(lambda: machine.backend.get(CLUSTER, "elastic"), "the clusters to be created")
        machine.ready("elastic")
        machine.ready("fixed")
        yield machine
    finally:
        machine.clear()
        # strace ends only once every process that it followed has.
        creator.wait(30)


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_a_job_sees_the_environment_of_the_command_that_submitted_it(shared, monkeypatch, tmp_path):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}}
    secret = Manifest({**secret, "stringData": {"key": "$HOME ${UNSET}"}})
    shared.backend.create(shared.backend.dialect.render_manifest(secret), {})
    mine = {"HOME": str(tmp_path), "MINE": "$PATH 'é'\n", "SHARED": "user", "ROLE": "user"}
    for name, value in {**mine, "PATH": os.defpath, "RAY_ADDRESS": "127.0.0.1:1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "of another cluster")
    code = """
import json, os, ray
ray.init()
task = ray.remote(resources={"worker": 1})(lambda: dict(os.environ))
print("seen", json.dumps([dict(os.environ), ray.get(task.remote()), ray.cluster_resources()]))
"""
    job = shared.submit("fixed", python(code), env={"KEY": SecretRef("keys", "key")})

    assert shared.finished(job).state == "succeeded"
    driver, task, resources = json.loads(shared.printed(job, "seen "))
    for seen in (driver, task):
        assert (seen["HOME"], seen["MINE"]) == (mine["HOME"], mine["MINE"])
        assert (seen["SHARED"], seen["KEY"]) == ("cluster", "$HOME ${UNSET}")
        assert "OF_THE_CREATOR" not in seen
        assert not {"RAY_CLOUD_INSTANCE_ID", "RAY_NODE_TYPE_NAME"} & seen.keys()
    assert task["ROLE"] == "worker"
    assert resources["CPU"] == 3
    assert "MINE" not in json.dumps(job.body)


def test_a_driver_connects_with_the_token_and_tasks_have_the_real_home(shared):
    code = "import os, ray, sys; ray.init(sys.argv[1])\n"
    code += (
        "task = ray.remote(resources={'node:__internal_head__': 0.01})(lambda: os.environ['HOME'])"
    )
    code += "\nassert ray.get(task.remote()) == os.path.expanduser('~')"
    with shared.backend.tunnel(shared.ready("fixed")) as connection:
        auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": connection.token}
        command = [sys.executable, "-c", code, connection.address]
        subprocess.run(command, env={**os.environ, **auth}, check=True, timeout=120)


def test_each_dashboard_takes_only_its_own_token(shared):
    def status(connection, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"{connection.dashboard_url}/api/jobs/", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
                return 200
        except urllib.error.HTTPError as error:
            return error.code

    # Below the range from which the system hands out ports.
    port = 18265
    with (
        shared.backend.tunnel(shared.ready("fixed"), port) as fixed,
        shared.backend.tunnel(shared.ready("elastic")) as elastic,
    ):
        assert fixed.dashboard_url == f"http://127.0.0.1:{port}"
        assert [status(fixed, t) for t in (fixed.token, None, elastic.token)] == [200, 401, 403]
        assert status(elastic, elastic.token) == 200


def test_nothing_listens_or_connects_beyond_loopback(shared):
    listening = {
        connection.laddr.ip
        for process in (*shared.processes("fixed"), *shared.processes("elastic"))
        if not ended(process)
        for connection in process.net_connections()
    }
    assert listening
    assert all(map(is_loopback, listening))

    trace = shared.home.with_name("trace")
    if not trace.exists():
        pytest.skip("needs strace")
    calls = re.findall(r"htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )\"(.*?)\"", trace.read_text())
    assert calls
    # A name server may be on loopback, too.
    assert {call for call in calls if not is_loopback(call[1]) or call[0] == "53"} == set()


def test_a_killed_supervisor_is_revived_and_adopts_what_runs(shared, tmp_path):
    nodes, runs, done = shared.nodes("fixed"), tmp_path / "runs", tmp_path / "done"
    wait = f"until test -e {shlex.quote(str(done))}; do sleep 0.1; done"
    job = shared.submit("fixed", f"echo ran >> {shlex.quote(str(runs))}; {wait}")
    for moment in (lambda: shared.backend.get(JOB, job.name).job.dashboard_url, runs.exists):
        wait_for(moment, "the job to get on", interval=0.005)
        supervisor = shared.supervisor()
        supervisor.kill()
        wait_for(
            lambda old=str(supervisor.pid): (
                shared.backend.obstacles(job) == []
                and (shared.home / "supervisor.lock").read_text().strip() not in ("", old)
            ),
            "another supervisor",
        )
    done.touch()

    assert shared.finished(job).state == "succeeded"
    assert runs.read_text() == "ran\n"
    assert shared.nodes("fixed") == nodes


def test_a_dead_worker_is_started_again(shared):
    _, worker = shared.nodes("fixed")
    keeper = psutil.Process(worker.pid)
    orphans = keeper.children(recursive=True)
    keeper.kill()

    wait_for(lambda: worker.id not in [node.id for node in shared.nodes("fixed")], "a new worker")
    assert all(map(ended, orphans))
    assert shared.ready("fixed").cluster.ready_workers == 1


def test_deletion_leaves_no_process_and_no_file_but_the_jobs_log(isolated, machine):
    machine.create(Cluster("main", ClusterSpec(auth="disabled")))
    # It leaves its session, its parent and its environment behind.
    stray = "import subprocess as s; p = s.Popen(['sleep', '999'], env={}, start_new_session=True)"
    stray += "; print('stray', p.pid)"
    job = machine.submit("main", f"{python(stray)}; sleep 999")
    stray = psutil.Process(int(machine.printed(job, "stray ")))
    started, (head,) = [stray, *machine.processes("main")], machine.nodes("main")
    supervisor = machine.supervisor()

    machine.delete(CLUSTER, "main")

    assert all(map(ended, started))
    assert not os.path.exists(head.scratch)
    status = machine.finished(job)
    assert (status.state, status.message) == ("failed", "its cluster main was deleted")
    assert machine.printed(job, "stray ") == str(stray.pid)
    wait_for(lambda: ended(supervisor), "the supervisor to leave")
    machine.delete(JOB, job.name)
    assert list((machine.home / "logs").iterdir()) == []


def test_an_option_that_ray_rejects_is_a_fatal_obstacle(isolated, machine):
    cluster = machine.create(Cluster("main", ClusterSpec(head=Head(ray_start_params={"typo": 1}))))
    (obstacle,) = wait_for(lambda: machine.backend.obstacles(cluster), "an obstacle")
    assert obstacle.fatal
    assert "--typo" in obstacle.message
