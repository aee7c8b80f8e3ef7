"""A short job on a warm shared cluster. Each apply is the first of a new stack."""

import json
import os
import secrets
import shlex
from contextlib import closing
from unittest import mock

from benchmarks import stacks
from benchmarks.processes import interleaved, require, timed
from benchmarks.report import comparison
from rayinfra.lifecycle.live import CLUSTER
from rayinfra_local import Local
from tests.local.machine import Machine
from tests.sandbox.kubectl import Kubectl


def local(bench):
    home = bench.new_path()
    with mock.patch.dict(os.environ, RAYINFRA_HOME=str(home)):
        try:
            _apply(bench, None)
            with stacks.short_job(None, "peer").connect("pool") as cluster:
                _ray_job_submit(cluster)
                ours, theirs = interleaved(
                    bench.runs, lambda: _apply(bench, None), lambda: _ray_job_submit(cluster)
                )
            used = {live.name for live in _clusters(home)}
            require(used == {cluster.name}, f"the jobs did not share one cluster: {used}")
        finally:
            Machine(home).clear()
    work = "A short job on a warm shared cluster, locally"
    yield comparison(work, ours, "`ray job submit`", theirs, speed_up=1)


def _clusters(home):
    with closing(Local(home=home).open()) as backend:
        return backend.list(CLUSTER)


def _ray_job_submit(cluster):
    address = f"--address={cluster.dashboard_url}"
    return _ran(timed("ray", "job", "submit", address, "--", *shlex.split(stacks.SHORT_COMMAND)))


def kuberay(bench):
    with Kubectl.in_new_namespace() as kubectl:
        namespace = kubectl.namespace
        _apply(bench, namespace)  # starts the cluster and the reaper
        (model,) = kubectl.json("get", "rayjobs")["items"]
        warm, theirs = interleaved(
            bench.runs,
            lambda: _apply(bench, namespace),
            lambda: _create_and_wait(bench, kubectl, model),
        )
        (_,) = kubectl.json("get", "rayclusters")["items"]
        work = "A short job on a warm shared cluster, on KubeRay"
        peer = "`kubectl create` and `wait`, with KubeRay's own submitter"
        yield comparison(work, warm, peer, theirs, speed_up=1)

        cold = []
        for number in range(max(1, bench.runs // 2)):
            kubectl("delete", "rayclusters", "--all", "--cascade=foreground")
            cold.append(_apply(bench, namespace, scope=f"cold-{number}"))
        yield comparison("The same, warm against cold", warm, "starting the cluster too", cold)


def _create_and_wait(bench, kubectl, model):
    """A plain RayJob on the cluster of rayinfra's."""
    name, manifest = f"peer-{secrets.token_hex(3)}", bench.new_path(".json")
    job = {"apiVersion": model["apiVersion"], "kind": "RayJob", "metadata": {"name": name}}
    spec = {key: model["spec"][key] for key in ("entrypoint", "clusterSelector")}
    manifest.write_text(json.dumps({**job, "spec": spec}))
    where = [f"--namespace={kubectl.namespace}", f"--filename={manifest}"]
    create = shlex.join(["kubectl", "create", *where])
    complete = "--for=jsonpath={.status.jobDeploymentStatus}=Complete"
    wait = shlex.join(["kubectl", "wait", *where, complete, "--timeout=5m"])
    run = timed("sh", "-c", f"{create} && {wait}")
    require(stacks.SHORT_OUTPUT in kubectl("logs", f"job/{name}"), f"{name} did not run")
    return run


def _apply(bench, namespace, **arguments):
    name = f"s{secrets.token_hex(3)}"
    stack = bench.stack_file(stacks.short_job, namespace=namespace, name=name, **arguments)
    return _ran(timed("rayinfra", "apply", stack, "--auto-approve"))


def _ran(run):
    require(stacks.SHORT_OUTPUT in run.output, f"the job's output is missing:\n{run.output}")
    return run
