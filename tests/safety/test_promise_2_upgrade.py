"""What the released version has applied or saved stands: upgrading replaces and reruns nothing."""

import json

from tests.support.cli import rayinfra

STACK = """
from rayinfra import *
from rayinfra_kuberay import KubeRay

ELSEWHERE = {"managedBy": "kueue.x-k8s.io/multikueue"}  # so that no pod starts


def manifest(kind, name, **content):
    return Manifest({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **content})


def spec(image="rayproject/ray:2.61.0", **more):
    return ClusterSpec(image=image, overrides=ELSEWHERE, **more)


def job(name, on, **more):
    return Job(name, "python run.py", on, overrides=ELSEWHERE, **more)


mounts = [
    {"name": "settings", "configMap": {"name": "settings"}},
    {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
]
groups = [WorkerGroup("cpu", max_replicas=4, idle_timeout="5m"), WorkerGroup("gpu", gpu=1)]
head = Head(pod_template={"spec": {"volumes": mounts}})
env = {"TOKEN": SecretRef("token", "key"), "PRICE": "$5"}
kept = Cluster("kept", spec(head=head, workers=groups, env=env), idle_ttl="1h")
old = Cluster("old", spec("rayproject/ray:2.46.0", workers=groups[:1]))
pool = SharedCluster("pool", spec("rayproject/ray:2.46.0", workers=groups[:1]), count=2)
first = job("first", kept, working_dir="src", excludes=["*.tmp"], env=env, timeout="2h")
second = job("second", pool, depends_on=[first], runtime_env={"pip": ["six"]}, triggers=var("day"))
own = job("own", spec(), retries=2, deletion=Deletion(on_failure=[DeleteCluster("1h")]))
running = job("running", old, depends_on=[second, own], working_dir="src")
storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
others = [
    manifest("Secret", "token", stringData={"key": "value"}),
    manifest("ConfigMap", "settings", data={"key": "value"}),
    manifest("PersistentVolumeClaim", "data", spec=storage),
]
stack = Stack("demo", [running, *others], KubeRay(reaper_image="localhost/absent"))
"""


def project(folder):
    (folder / "src" / "lib").mkdir(parents=True)
    (folder / "infra.py").write_text(STACK)
    files = {"run.py": "pass", "lib/a.py": "", "a.tmp": "", "a.log": "", ".gitignore": "*.log\n"}
    for name, text in files.items():
        (folder / "src" / name).write_text(text)
    (folder / "src" / "run.py").chmod(0o755)


def changes(plan):
    every = json.loads(plan.stdout)["resource_changes"]
    return {
        c["address"]: c["change"]["actions"] for c in every if c["change"]["actions"] != ["no-op"]
    }


def test_promise_2_upgrading_replaces_and_reruns_nothing(server, released, tmp_path):
    project(tmp_path)
    flags = ["--namespace", server.namespace, "--var", "day=monday"]
    for _ in range(3):
        for name in server.names("rayjobs"):
            server.finish_job(name)
        released("apply", "--auto-approve", "--no-wait", *flags, cwd=tmp_path)
    for cluster in server.list("rayclusters"):
        server.make_ready(cluster)
    before = {
        key: item["metadata"]["uid"] for key, item in server.contents().items() if "ray" in key[:3]
    }
    assert len(before) == 3 + 4

    plan = rayinfra("plan", "--json", *flags, cwd=tmp_path)
    assert changes(plan) == {"reaper.rayinfra-reaper": ["update"]}
    rayinfra("apply", "--auto-approve", "--no-wait", *flags, cwd=tmp_path)
    assert before.items() <= {k: i["metadata"]["uid"] for k, i in server.contents().items()}.items()
    for version in (rayinfra, released):
        assert changes(version("plan", "--json", *flags, cwd=tmp_path)) == {}


def test_promise_2_a_plan_that_the_released_version_saved_applies(server, released, tmp_path):
    project(tmp_path)
    flags = ["--namespace", server.namespace, "--var", "day=monday"]
    released("plan", "--out", "saved.rayplan", *flags, cwd=tmp_path)
    (tmp_path / "infra.py").write_text(STACK.replace('"2h"', '"3h"').replace('"six"', '"ten"'))
    stale = rayinfra("apply", "saved.rayplan", "--no-wait", cwd=tmp_path, code=1).stderr
    assert "job.first, job.second, job.running has changed" in stale and "job.own" not in stale
    (tmp_path / "infra.py").write_text(STACK)
    rayinfra("apply", "saved.rayplan", "--no-wait", cwd=tmp_path)
    assert len(server.names("rayjobs")) == 2
