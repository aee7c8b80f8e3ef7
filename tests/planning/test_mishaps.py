"""What can happen around an apply while it runs."""

import pickle

import pytest

from rayinfra import ApplyResult, BusyError, Interrupted, JobFailedError, JobState
from rayinfra.lifecycle.clock import parse_time
from rayinfra.lifecycle.live import CLUSTER, JOB
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.stopping import missed_deadline
from rayinfra_kuberay.store.objects import to_live
from tests.planning.declare import cluster, job, manifest


def test_a_listener_that_raises_detaches_apply(kuberay):
    def listener(event):
        if event.kind == "done":
            raise BrokenPipeError

    stack = kuberay.stack(*(cluster(name=name) for name in "abc"))
    with pytest.raises(BrokenPipeError):
        stack.apply(on_event=listener, parallelism=1)
    assert len(kuberay.names(CLUSTER)) == 1
    stack.apply()
    assert len(kuberay.names(CLUSTER)) == 3


def test_code_that_is_edited_while_its_job_waits_runs_as_planned(kuberay, tmp_path):
    (code := tmp_path / "run.py").write_text("planned")
    stack = kuberay.stack(job("second", depends_on=[job("first")], working_dir=tmp_path))

    def edit(event):
        if (event.address, event.kind) == ("job.first", "done"):
            code.write_text("edited")

    assert stack.apply(on_event=edit)["job.second"].state == "succeeded"
    assert [change.reason for change in stack.plan().changes] == ["its code changed"]


def test_a_running_job_fails_once_its_cluster_is_gone(kuberay):
    kuberay.outcome = JobState.RUNNING
    stack = kuberay.stack(job(on=cluster()))
    stack.apply(no_wait=True)
    plan = stack.plan()

    def lose(event):
        kuberay.rows.pop((CLUSTER, "c"), None)

    with pytest.raises(JobFailedError, match="its cluster was deleted while it ran"):
        stack.apply(plan, on_event=lose)


def test_promise_4_a_rayservice_is_as_busy_as_its_cluster(kuberay):
    stack = kuberay.stack(manifest("RayService", "serve", {"spec": {"a": 1}}, "ray.io/v1"))
    stack.apply()
    kuberay.stack(cluster(), name="operator").apply()
    kuberay.rows[CLUSTER, "c"].controller = kuberay.rows["ray.io/v1/RayService", "serve"].uid
    kuberay.ray_jobs["c"] = ["serving"]
    with pytest.raises(BusyError, match=r"rayservice\.serve: Ray job serving"):
        stack.destroy()
    stack.destroy(force=True)
    assert not kuberay.names("ray.io/v1/RayService")


@pytest.mark.parametrize(
    ("deployment", "in_ray", "state", "overdue"),
    [
        # A retry is not timed from the attempt before.
        ("", "", "pending", False),
        ("Retrying", "", "pending", False),
        ("Initializing", "", "pending", True),
        ("Running", "RUNNING", "running", True),
        ("Failed", "RUNNING", "failed", False),
        ("Complete", "STOPPED", "stopped", False),
        # The submitter lingers past the deadline, as it does beside a service mesh's proxy.
        ("Running", "SUCCEEDED", "running", False),
        ("Failed", "SUCCEEDED", "succeeded", False),
    ],
)
def test_how_a_rayjob_stands_after_its_deadline(deployment, in_ray, state, overdue):
    start = "2026-01-01T00:00:00Z"
    stamp = Stamp("s", "job.j", JOB, "j", timeout=60, start_timeout=60)
    metadata = {"name": "j", "uid": "u", "resourceVersion": "1", "creationTimestamp": start}
    body = {
        "metadata": {**metadata, "annotations": {"rayinfra.io/stamp": stamp.encode()}},
        "spec": {},
        "status": {"jobDeploymentStatus": deployment, "jobStatus": in_ray, "startTime": start},
    }
    live = to_live(JOB, body)
    assert live.job.state == state
    assert bool(missed_deadline(live, parse_time(start) + 3600)) == overdue


def test_errors_survive_an_orchestrators_pickling():
    for error in (Interrupted(ApplyResult({})), JobFailedError("failed", ApplyResult({}))):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.result) == (type(error), str(error), error.result)
