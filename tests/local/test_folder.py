"""The folder and its format. Nothing here starts Ray."""

import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rayinfra import Cluster, ClusterSpec, Head, Job, Manifest, SecretRef, Submitter, WorkerGroup
from rayinfra.lifecycle.errors import DeclarationError, ProviderError
from rayinfra.lifecycle.live import CLUSTER, JOB, LOCK, RECORD, STAMP
from rayinfra.lifecycle.records import Outcome
from rayinfra.protocols import Submission
from rayinfra_local import Local
from tests.local.machine import ended
from tests.sandbox.waiting import wait_for

DIALECT = Local().offline()


def restore(home, script):
    home.mkdir()
    with closing(sqlite3.connect(home / "objects.db")) as database:
        database.executescript(script)
    return Local(home=home).open()


def test_reading_creates_nothing_and_the_first_write_a_private_folder(machine):
    assert machine.backend.list(CLUSTER) == []
    assert machine.backend.get(JOB, "train") is None
    assert not machine.home.exists()

    machine.backend.create_record(LOCK, "lock", {})

    assert stat.S_IMODE(machine.home.stat().st_mode) == 0o700
    assert stat.S_IMODE((machine.home / "objects.db").stat().st_mode) == 0o600
    assert not (machine.home / "supervisor.lock").exists()


def test_a_folder_of_format_1_keeps_opening(tmp_path):
    script = Path(__file__).with_name("format_1.sql").read_text()
    with closing(restore(tmp_path / "home", script)) as backend:
        (cluster,), (job,), (record,) = (backend.list(k, "old") for k in (CLUSTER, JOB, RECORD))

    spec = ClusterSpec(workers=[WorkerGroup("cpu", env={"KEY": SecretRef("keys", "key")})])
    assert cluster.body == DIALECT.render_cluster(Cluster("main", spec), "main", cluster).body
    assert cluster.cluster.provisioned
    assert not cluster.cluster.ready, "its processes ended long ago"
    assert (job.job.state, job.job.cluster) == ("succeeded", "main")
    assert Outcome.of_record(record).name == job.name


def test_a_newer_format_is_refused(tmp_path):
    backend = restore(tmp_path / "home", "PRAGMA user_version = 2")
    with pytest.raises(ProviderError, match=r"format 2, from a newer rayinfra.*Upgrade"):
        backend.list(CLUSTER)


def test_a_damaged_file_is_named(machine):
    machine.home.mkdir()
    (machine.home / "objects.db").write_text("not a database " * 100)
    with pytest.raises(ProviderError, match=f"{machine.home}.*RAYINFRA_HOME"):
        machine.backend.list(CLUSTER)
    (machine.home / "objects.db").unlink()


def test_a_stack_lists_objects_with_a_newer_stamp(machine):
    machine.backend.create_record(RECORD, "new", {STAMP: '{"format":99,"stack":"mine"}'})
    assert [bool(live.unreadable) for live in machine.backend.list(RECORD, "mine")] == [True]
    assert machine.backend.list(RECORD, "other") == []


def test_each_folder_is_a_target_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYINFRA_HOME", str(tmp_path / "a"))
    default, other = Local().open().target, Local(home=tmp_path / "b").open().target
    assert default.description == f"this machine ({tmp_path / 'a'})"
    assert default.identity != other.identity


@pytest.mark.parametrize("flag", ["namespace", "context", "kubeconfig"])
def test_kubernetes_flags_are_refused(flag):
    with pytest.raises(DeclarationError, match=f"--{flag} .*--provider kuberay"):
        Local().with_options(**{flag: "x"})


def test_the_provider_does_not_load_ray():
    code = "import sys, rayinfra_local; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_promise_9_one_note_lists_what_has_no_effect():
    head = Head(ray_start_params={"dashboard-host": "0.0.0.0"})
    spec = ClusterSpec("ray:1", head=head, workers=[WorkerGroup("a", node_selector={"a": "b"})])
    job = Job("job", "true", cluster=spec, submitter=Submitter(cpu=1))

    assert DIALECT.render_job(job, Submission("job", (), ())).notes == (
        "no effect on this machine: --dashboard-host, image, node_selector, submitter",
    )
    assert DIALECT.render_cluster(Cluster("plain", ClusterSpec()), "plain", None).notes == ()


def test_a_node_waits_for_its_secret_and_says_so(machine):
    cluster = machine.create(Cluster("main", ClusterSpec(env={"KEY": SecretRef("keys", "key")})))

    def says(text):
        return any(text in found.message for found in machine.backend.obstacles(cluster))

    wait_for(lambda: says("KEY needs the Secret keys"), "the missing Secret to be named")
    secret = Manifest({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}})
    machine.backend.create(DIALECT.render_manifest(secret), {})
    wait_for(lambda: says("the key key, which the Secret keys lacks"), "the key to be named")

    supervisor = machine.supervisor()
    machine.edit("main", lambda body: body.update(suspend=True))
    wait_for(lambda: ended(supervisor), "the supervisor to leave a suspended cluster alone")
