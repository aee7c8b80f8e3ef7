"""The reaper's program, and what a sweep does with trouble."""

import base64
import json
import os
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlsplit

import yaml

from rayinfra import Cluster, Job
from rayinfra.lifecycle.errors import Unanswered
from rayinfra.lifecycle.live import BUNDLE, CLAIMS, CLUSTER, JOB, STAMP
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.lifecycle.sweep import sweep
from rayinfra_kuberay.reaper import program
from rayinfra_kuberay.reaper.manifests import zipapp
from tests.sandbox import pythons
from tests.sandbox.waiting import wait_for
from tests.support import specs


def parked(name, **lifetime):
    return Cluster(name, specs.spec(), suspend=True, **lifetime)


def mark(target, name, marks):
    retry_conflicts(lambda: target.backend.annotate(target.cluster(name), marks))


def test_the_zipapp_needs_only_the_standard_library_of_the_oldest_python(kuberay, tmp_path):
    kuberay.without_reaper()
    kuberay.stack(parked("old", ttl=0), parked("young", ttl="1h")).apply()
    config = yaml.safe_load(kuberay.kubectl("config", "view", "--raw", "--flatten", "--minify"))
    cluster = config["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    (tmp_path / "token").write_text(config["users"][0]["user"]["token"])
    (tmp_path / "namespace").write_text(kuberay.kubectl.namespace)
    (tmp_path / "reaper.pyz").write_bytes(zipapp())
    server = urlsplit(cluster["server"])
    env = {
        **os.environ,
        "RAYINFRA_SERVICE_ACCOUNT": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": server.hostname,
        "KUBERNETES_SERVICE_PORT": str(server.port),
    }
    command = [pythons.OLDEST.python, "-I", "-S", tmp_path / "reaper.pyz", "--once"]

    def swept():
        log = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        return log if "delete cluster old: its ttl of 0s has passed" in log else None

    assert "keep cluster young: not due before" in wait_for(swept, "a sweep that deletes")


def test_one_bad_object_or_silent_cluster_holds_up_nothing_else(target):
    target.without_reaper()
    names = ("newer", "damaged", "silent", "due")
    target.stack(*(parked(name, idle_ttl="1h") for name in names)).apply()
    stamp = target.cluster("newer").marks[STAMP]
    mark(target, "newer", {STAMP: stamp.replace('"format":1', '"format":2')})
    mark(target, "damaged", {CLAIMS: "not JSON"})

    class OneSilentHead:
        def __getattr__(self, name):
            return getattr(target.backend, name)

        def ask_ray(self, cluster, *request):
            if cluster.name == "silent":
                raise Unanswered("timed out")
            return target.backend.ask_ray(cluster, *request)

    decisions = {d.name: d for d in sweep(OneSilentHead(), target.backend.now() + 7200)}
    assert [decisions[name].action for name in names] == ["skip", "error at", "keep", "delete"]
    assert "newer rayinfra" in decisions["newer"].reason
    assert "does not answer" in decisions["silent"].reason
    target.until_gone("due")
    assert {live.name for live in target.backend.list(CLUSTER)} == {"newer", "damaged", "silent"}


def test_a_sweep_removes_only_bundles_that_no_job_uses(target, tmp_path):
    target.without_reaper()
    spec, jobs = target.never_starting_spec(), []
    for name in ("kept", "dropped"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "code.py").write_text(name)
        jobs.append(Job(name, "true", spec, working_dir=tmp_path / name, start_timeout=None))
    result = target.stack(*jobs).apply(no_wait=True)
    kept, dropped = (target.backend.get(JOB, result[job].name) for job in jobs)
    retry_conflicts(lambda: target.backend.delete(target.backend.get(JOB, dropped.name)))
    target.until_gone(dropped.name, JOB)

    assert target.sweep(later=0) == []
    assert target.sweep(later=700) == [("delete", dropped.stamp.run.bundle)]
    target.until_gone(dropped.stamp.run.bundle, BUNDLE)
    assert [bundle.name for bundle in target.backend.list(BUNDLE)] == [kept.stamp.run.bundle]


def test_ray_is_asked_another_way_if_the_api_server_cannot_reach_it(kuberay):
    kuberay.stack(Cluster("warm", specs.spec())).apply()

    def lead_the_dashboard_to(port):
        ports = [{"name": "dashboard", "port": 8265, "targetPort": port}]
        patch = json.dumps({"spec": {"ports": ports}})
        kuberay.kubectl("patch", "service", "warm-head-svc", f"--patch={patch}")

    def answers(detour):
        with closing(kuberay.provider.open()) as backend, suppress(Unanswered):
            backend.dashboards.detour = backend.dashboards.detour if detour == "tunnel" else detour
            return isinstance(backend.ask_ray(kuberay.cluster("warm"), "/api/jobs/"), list)

    lead_the_dashboard_to(9)
    wait_for(lambda: not answers(None), "the proxy to fail")
    assert answers("tunnel")
    assert answers(program.from_this_pod)
