"""Under Kueue itself. These run only with RAYINFRA_TEST_KUEUE set to its version."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from rayinfra import (
    BusyError,
    Cluster,
    DeleteCluster,
    DeleteWorkers,
    Deletion,
    Job,
    JobFailedError,
    SharedCluster,
)
from rayinfra.lifecycle.live import JOB
from tests.sandbox.waiting import wait_for
from tests.support import specs
from tests.support.targets import python

API = "kueue.x-k8s.io/v1beta2"
QUEUED = {"kueue.x-k8s.io/queue-name": "batch"}
ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}


@pytest.fixture
def quota(kuberay):
    """Sets how many CPUs the namespace's queue admits. It starts with none."""
    name = kuberay.kubectl.namespace

    def set_to(cpus):
        resources = [
            {"name": "cpu", "nominalQuota": cpus},
            {"name": "memory", "nominalQuota": "1T"},
        ]
        flavors = [{"name": "spot", "resources": resources}]
        groups = [{"coveredResources": ["cpu", "memory"], "flavors": flavors}]
        spec = {"namespaceSelector": {}, "resourceGroups": groups}
        put("ClusterQueue", name, spec)

    def put(kind, name, spec):
        body = {"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}
        kuberay.kubectl("apply", "--filename=-", input=body)

    set_to(0)
    put("LocalQueue", "batch", {"clusterQueue": name})
    return set_to


def workloads(target):
    return target.kubectl("get", "workloads", "--output=name").split()


def test_a_job_waits_in_the_queue_past_its_timeout_and_then_runs_once(kuberay, quota, tmp_path):
    (tmp_path / "run.sh").write_text("echo admitted\n")

    def stack(start_timeout, labels=QUEUED):
        job = Job(
            "queued",
            "sh run.sh",
            kuberay.spec(specs.group()),
            working_dir=tmp_path,
            labels=labels,
            start_timeout=start_timeout,
            deletion=Deletion(on_failure=[DeleteWorkers(), DeleteCluster(after="1h")]),
        )
        return kuberay.stack(job, name="queued")

    stack("1s").apply(no_wait=True)
    assert kuberay.sweep(later=3600) == []
    assert stack("1s").status()["job.queued"].state == "queued"
    assert not stack("1s").plan().has_changes

    events = []
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(stack("5m").apply, on_event=events.append)
        wait_for(lambda: any("Kueue has not admitted" in e.message for e in events), "the reason")
        quota(10)
    result = applying.result()["job.queued"]
    assert (result.state, "admitted" in result.log_tail) == ("succeeded", True)
    kuberay.until_gone(result.cluster_name)
    assert not stack("5m").plan().has_changes

    moved = stack("5m", {"kueue.x-k8s.io/queue-name": "other", "team": "vision"})
    assert moved.apply()["job.queued"].name == result.name
    assert not moved.plan().has_changes
    moved.destroy()
    wait_for(lambda: not workloads(kuberay), "its workload to go")


def test_a_cancelled_job_leaves_the_queue(kuberay, quota):
    job = Job("unwanted", "true", kuberay.spec(), labels=QUEUED)
    stack = kuberay.stack(job)
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(stack.apply)
        wait_for(lambda: workloads(kuberay), "its workload")
        assert stack.cancel(job).state == "stopped"
    assert isinstance(applying.exception(), JobFailedError)
    wait_for(lambda: not workloads(kuberay) and not kuberay.backend.list(JOB), "it to go")
    assert stack.status()[job].state == "stopped"
    assert [change.action for change in stack.plan().changes] == ["create"]


def test_resizing_an_admitted_cluster_is_the_restart_that_kueue_makes_of_it(kuberay, quota):
    gate = kuberay.gate()

    def stack(replicas, labels=QUEUED):
        cluster = Cluster("fixed", kuberay.spec(specs.group(replicas=replicas)), labels=labels)
        return kuberay.stack(Job("long", gate.command, cluster), name="fixed")

    quota(10)
    stack(1).apply(no_wait=True)
    gate.until_started()
    nodes = kuberay.nodes("fixed")
    assert not stack(1).plan().has_changes
    stack(1, {**QUEUED, "team": "vision"}).apply(no_wait=True)
    for edited in (stack(2), stack(1, {"kueue.x-k8s.io/queue-name": "other"})):
        with pytest.raises(BusyError, match=r"cluster\.fixed: job"):
            edited.apply()
    assert kuberay.nodes("fixed") == nodes

    grow = '[{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 2}]'
    kuberay.kubectl("patch", "raycluster", "fixed", "--type=json", f"--patch={grow}")
    wait_for(lambda: kuberay.nodes("fixed").get("head") != nodes["head"], "Kueue to end the head")


def test_an_elastic_cluster_autoscales_without_drift(kuberay, quota):
    gate = kuberay.gate()
    hold = (
        "import ray, subprocess; ray.get(ray.util.placement_group([{'w': 1}]).ready());"
        f"subprocess.run({gate.command!r}, shell=True)"
    )

    def stack(most):
        spec = kuberay.spec(specs.group(max_replicas=most, ray_resources={"w": 1}))
        cluster = Cluster("elastic", spec, labels=QUEUED, annotations=ELASTIC)
        return kuberay.stack(Job("hold", python(hold), cluster), name="elastic")

    quota(10)
    stack(1).apply(no_wait=True)
    gate.until_started()
    nodes = kuberay.nodes("elastic")
    assert not stack(1).plan().has_changes
    stack(3).apply(target="cluster.elastic")
    gate.open()
    assert stack(3).apply()["job.hold"].state == "succeeded"
    assert kuberay.nodes("elastic") == nodes


def test_a_shared_cluster_is_queued_once_for_all_its_users(kuberay, quota):
    pool = SharedCluster("pool", kuberay.spec(), labels=QUEUED)
    job, events = Job("work", "true", pool), []
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(kuberay.stack(job).apply, on_event=events.append)
        wait_for(lambda: any("Kueue has not admitted" in e.message for e in events), "the reason")
        quota(10)
    second = kuberay.stack(evolve(job, entrypoint="echo")).apply()
    assert second[job].cluster_name == first.result()[job].cluster_name
    assert len(workloads(kuberay)) == 1
