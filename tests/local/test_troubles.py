"""A full disk, and a supervisor that was killed."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from rayinfra import Cluster, Job, Manifest, SecretRef, Stack, reap
from rayinfra.lifecycle.live import CLUSTER, JOB
from rayinfra_local import Local
from rayinfra_local.full_disk import GAP
from tests.local.machine import Machine, ended, python
from tests.sandbox.waiting import wait_for
from tests.support import specs

# It goes on writing, so whatever room is made is taken again at once.
FLOOD = (
    "import contextlib, os, time\n"
    "while True:\n"
    "    with contextlib.suppress(OSError): os.write(1, (b'x' * 999 + b'\\n') * 4000)\n"
    "    time.sleep(0.005)"
)


@pytest.fixture
def cramped(isolated, tmp_path):
    """A machine whose folder is on a disk of 24 MiB."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "small", tmp_path], check=True)
    machine = Machine(tmp_path / "home")
    try:
        yield machine
        machine.clear()
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@contextmanager
def flooding(log):
    with log.open("ab") as file, subprocess.Popen([sys.executable, "-c", FLOOD], stdout=file) as it:
        try:
            yield
        finally:
            it.kill()


def warnings(stack):
    return " ".join(stack.status().warnings)


def test_status_says_what_is_wrong_and_work_can_be_ended_all_the_same(cramped):
    secret = Manifest({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "empty"}})
    provider = Local(home=cramped.home)
    Stack("other", [secret], provider).apply()
    never = specs.spec(env={"KEY": SecretRef("empty", "absent")})
    stack = Stack("full", [Job(name, "true", never) for name in ("one", "two")], provider)
    job = cramped.backend.get(JOB, stack.apply(no_wait=True)["job.one"].name)
    wait_for(lambda: "absent" in stack.status()["job.one"].message, "status to name the key")

    with flooding(cramped.backend.folder.job_log(job.uid)):
        wait_for(lambda: "is full" in warnings(stack), "the disk to fill")
        cramped.supervisor().kill()
        wait_for(lambda: "The supervisor is not running" in warnings(stack), "status to say so")
        reap(provider)
        assert "supervisor" not in warnings(stack)

        assert stack.cancel("one").state == "stopped"
        with cramped.backend.folder.job_log(job.uid).open("rb") as log:
            assert log.readline() == GAP
        stack.destroy(force=True)
    assert cramped.backend.list(CLUSTER) == cramped.backend.list(JOB) == []


def test_a_job_that_fills_the_disk_can_be_cancelled_and_its_cluster_destroyed(cramped):
    job = Job("flood", python(FLOOD), Cluster("warm", specs.spec()))
    stack = Stack("full", [job], Local(home=cramped.home))
    stack.apply(no_wait=True)
    wait_for(lambda: "is full" in warnings(stack), "the disk to fill")
    processes = cramped.processes("warm")

    assert stack.cancel(job).state == "stopped"
    stack.destroy(force=True)
    wait_for(lambda: all(map(ended, processes)), "its processes to end")
