"""Every example, as a user runs it, on both providers."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

from rayinfra import load
from rayinfra.lifecycle.live import CLUSTER
from tests.sandbox.images import SERVE_IMAGE
from tests.sandbox.waiting import wait_for
from tests.support import cli

EXAMPLES = Path(__file__).parents[2] / "examples"


def command_for(target, example):
    def run(*arguments, **options):
        arguments = (*arguments, *target.flags)
        return cli.rayinfra(*arguments, cwd=EXAMPLES / example, env=target.env, **options).stdout

    return run


def test_each_example_has_a_test():
    names = {path.name for path in EXAMPLES.iterdir() if path.is_dir()}
    assert names == {
        "quickstart",
        "pipeline",
        "sweep",
        "sharing",
        "orchestrator",
        "cleanup",
        "nightly",
        "serving",
        "project",
    }


def test_quickstart_runs_on_a_worker_and_leaves_nothing(target):
    run = command_for(target, "quickstart")
    assert "job.hello | Hello from a worker: [0, 1, 4, 9, 16]" in run("apply", input="yes\n")
    assert "No changes." in run("plan", "--detailed-exitcode")
    wait_for(lambda: not target.backend.list(CLUSTER), "the job's own cluster to go")
    assert "Hello from a worker" in run("logs", "hello")
    run("destroy", "--auto-approve")
    wait_for(lambda: not target.leftovers(), "the last object and process to go", timeout=30)


def test_pipeline(target):
    run, data = command_for(target, "pipeline"), f"--var=data={target.scratch}"
    assert "job.report | the slope is 3.00" in run("apply", "--auto-approve", data)
    assert "No changes." in run("plan", data)
    edited = run("plan", data, "--var=epochs=2")
    assert ["job.prepare" in edited, "job.train" in edited, "job.report" in edited] == [
        False,
        True,
        True,
    ]
    run("destroy", "--auto-approve", data)
    wait_for(lambda: not target.leftovers(), "the last object and process to go", timeout=30)


def test_sweep_sharing_and_orchestrator_all_use_one_cluster(target):
    swept = command_for(target, "sweep")("apply", "--auto-approve")
    assert "job.rate-0-5 | rate 0.5: loss 0.0000" in swept
    assert "Jobs: 3 succeeded" in swept

    shared = command_for(target, "sharing")("apply", "--auto-approve", "--var=team=ads")
    assert "shared_cluster.pool will reuse" in shared
    assert "job.greet | hello from ads" in shared

    namespace = [] if target.is_local else [target.kubectl.namespace]
    step = subprocess.run(
        [sys.executable, EXAMPLES / "orchestrator" / "step.py", *namespace],
        env={**os.environ, **target.env},
        capture_output=True,
        text=True,
    )
    [cluster] = target.backend.list(CLUSTER)
    assert "scored 2026-01-31\n" in step.stdout, step.stderr
    assert step.stdout.endswith(f"succeeded on {cluster.name}\n")


def test_cleanup(target):
    run = command_for(target, "cleanup")
    assert "RuntimeError: the loss is NaN" in run(
        "apply", "--auto-approve", "--var=fail=true", code=1
    )
    status = run("status", "--var=fail=true")
    assert "delete its cluster at" in status
    assert "delete the job at" in status
    assert len(target.backend.list(CLUSTER)) == 1
    run("destroy", "--auto-approve")
    assert not target.backend.list(CLUSTER)


def test_serving(target, local_serve, monkeypatch):
    run, image = command_for(target, "serving"), f"--var=image={SERVE_IMAGE}"
    assert "(known after apply)" in run("plan", image, "--json")
    run("apply", "--auto-approve", image)
    assert "No changes." in run("plan", image)
    for name, value in target.env.items():
        monkeypatch.setenv(name, value)
    place = (
        {} if target.is_local else {"provider": "kuberay", "namespace": target.kubectl.namespace}
    )
    stack = load(EXAMPLES / "serving" / "infra.py", var={"image": SERVE_IMAGE}, **place)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with stack.connect("api") as connection, direct.open(f"{connection.url}/?x=10") as response:
        assert json.load(response) == {"y": 31}
    run("destroy", "--auto-approve", "--force", image)


def test_nightly(target):
    run = command_for(target, "nightly")
    assert "next ticks" in run("apply", "--auto-approve")
    assert "2026-03-01T02:00:00+01:00 succeeded" in run("trigger", "nightly", "--at=2026-03-01")
    assert "scored events/2026-02-28 with models/churn-v1" in run("logs", "score")
    assert "No changes." in run("plan")
    run("destroy", "--auto-approve")
    assert "Nothing has run." in run("history")
