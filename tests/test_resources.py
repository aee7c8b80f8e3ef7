"""Resources are frozen values that are checked when they are built."""

from datetime import timedelta

import pytest
from attrs.exceptions import FrozenInstanceError

from rayinfra import (
    Cluster,
    ClusterSpec,
    DeclarationError,
    DeleteCluster,
    DeleteJob,
    DeleteWorkers,
    Deletion,
    ExistingCluster,
    Head,
    Job,
    Manifest,
    SharedCluster,
    Stack,
    WorkerGroup,
    run,
)
from rayinfra.resources.units import amount, seconds

SPEC = ClusterSpec(image="rayproject/ray:2.61.0")
POOL = SharedCluster("pool", SPEC)


def on_failure(*stages):
    return Deletion(on_failure=stages)


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: Head(cpu=-1), "Head: cpu: '-1' is not a quantity"),
        (lambda: Head(cpu=True), "not a quantity"),
        (lambda: Head(memory="512m"), "less than a mebibyte"),
        (lambda: Head(gpu=0.5), "whole GPUs"),
        (lambda: Head(requests={"cpu": 4}), "above its limit of 1"),
        (lambda: Head(env={"A": None}), "env: A: expected text"),
        (lambda: Head(pod_template={"spec": {"x": object()}}), "pod_template: spec: x: expected"),
        (lambda: WorkerGroup("g", min_replicas=3, max_replicas=2), "above max_replicas"),
        (lambda: WorkerGroup("g", replicas=9, max_replicas=2), "outside its bounds"),
        (lambda: ClusterSpec(workers=[WorkerGroup("g")] * 2), "two worker groups"),
        (lambda: ClusterSpec(workers=WorkerGroup("g")), "expected a list"),
        (lambda: ClusterSpec(workers=[WorkerGroup("g", idle_timeout=5)]), "needs autoscaling"),
        (lambda: ClusterSpec(auth="none"), '"token" or "disabled"'),
        (lambda: Cluster("c" * 54, SPEC), "at most 53"),
        (lambda: Cluster("c", SPEC, force_ttl=True), "needs a ttl"),
        (lambda: Cluster("c", SPEC, ttl="1h", prevent_destroy=True), "contradicts"),
        (lambda: Cluster("c", SPEC, labels={"team": "a b"}), "labels: team"),
        (lambda: Cluster("c", SPEC, annotations={"rayinfra.io/stamp": ""}), "rayinfra's own"),
        (lambda: ExistingCluster("c", labels={"a": "b"}), "never changed"),
        (lambda: on_failure(DeleteCluster(), DeleteWorkers()), "cannot follow"),
        (lambda: on_failure(DeleteWorkers("1h"), DeleteCluster("1m")), "is due before"),
        (lambda: on_failure(DeleteJob(), DeleteJob()), "listed twice"),
        (lambda: on_failure(DeleteJob), "expected DeleteWorkers or"),
        (lambda: Job("j", "x", POOL, deletion=on_failure(DeleteCluster())), "not the job's own"),
        (lambda: Job("j", "x", POOL, deletion=on_failure(DeleteWorkers())), "not the job's own"),
        (lambda: Job("j", " ", SPEC), "entrypoint is empty"),
        (lambda: Job("j", "x", "pool"), "cluster: expected ClusterSpec"),
        (lambda: Job("j", "x", SPEC, timeout=0), "longer than zero"),
        (lambda: Job("j", "x", SPEC, excludes=["data"]), "no effect without"),
        (lambda: Job("j", "x", SPEC, runtime_env={"excludes": "*.csv"}), "expected a list"),
        (lambda: Job("j", "x", SPEC, runtime_env={"excludes": [1]}), "expected text"),
        (lambda: Manifest({"kind": "ConfigMap"}), "needs an apiVersion"),
        (lambda: Stack("s", [SPEC]), "resources: expected Job or"),
        (lambda: Stack("s", [Job("j", "x", SPEC, depends_on=["job.k"])]), "does not hold"),
        (lambda: Stack("s", [Job("j", "x", SPEC, runtime_env={"pip": "~.x"})]), "cannot read"),
        (lambda: Stack("s", [Job("j", "x", SPEC, working_dir="~.x")]).validate(), "not a folder"),
        (lambda: run(Job("j", "x", SPEC, deletion=on_failure())), "no stack would own"),
        (lambda: run(Job("j", "x", SPEC, depends_on=[POOL])), "takes no depends_on"),
    ],
)
def test_promise_9_what_cannot_work_is_an_error_when_declared(declare, said):
    with pytest.raises(DeclarationError) as error:
        declare()
    assert said in str(error.value)


def test_units():
    assert [seconds(d) for d in ("90s", "1h30m", "7d", 1.5, timedelta(minutes=2))] == [
        90,
        5400,
        604800,
        2,
        120,
    ]
    assert amount("2048Mi") == amount("2Gi") == 2**31
    assert amount("500m") == amount(0.5) == amount("5e-1")


def test_resources_are_values_that_show_no_secret():
    env = {"KEY": "hunter2"}
    job = Job("j", "x", SPEC, env=env)
    env["KEY"] = "changed"
    assert job == Job("j", "x", SPEC, env={"KEY": "hunter2"})
    assert len({job, Job("j", "x", SPEC, env={"KEY": "hunter2"})}) == 1
    assert "hunter2" not in repr(job)
    with pytest.raises(FrozenInstanceError):
        job.name = "k"
