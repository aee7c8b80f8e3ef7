"""A job's outcome where KubeRay's status and Ray's own word differ."""

import pytest

from rayinfra import BusyError
from rayinfra.lifecycle.clock import format_time
from rayinfra.lifecycle.errors import Unanswered
from rayinfra.lifecycle.live import CLUSTER, JOB, JobState
from rayinfra.lifecycle.supervising import LINGER_SECONDS
from rayinfra_kuberay.store.objects import to_live
from tests.planning.declare import actions, cluster, job
from tests.planning.memory import START, MemoryBackend

AT = format_time(START)
LOST_SUBMITTER = {"jobDeploymentStatus": "Failed", "reason": "SubmissionFailed", "message": "gone"}
LOST_SIGHT = [
    LOST_SUBMITTER,
    {"jobDeploymentStatus": "Failed", "reason": "JobStatusCheckTimeoutExceeded"},
    {
        "jobDeploymentStatus": "Failed",
        "jobStatus": "FAILED",
        "message": "The RayJob submitter finished at noon but the ray job did not reach ...",
    },
]
PAST_DEADLINE = {"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded"}


class World(MemoryBackend):
    """One job, whose RayJob has `status` and of which Ray says `in_ray`."""

    def __init__(self, declared):
        super().__init__(outcome=JobState.PENDING)
        self.declared, self.status, self.in_ray, self.stops = declared, {}, "RUNNING", 0
        self.job = self.stack(declared).apply(no_wait=True)[declared].name
        self.run(self.job)

    def state(self):
        return self.stack(self.declared).status()[self.declared].state

    def _job_status(self, name, row):
        status = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "startTime": AT}
        status.update(self.status, jobId=name, rayClusterName=f"{name}-own")
        if row.state is JobState.FAILED and status["jobDeploymentStatus"] == "Running":
            status.update(PAST_DEADLINE)  # it was aborted
        metadata = {"name": name, "uid": "", "resourceVersion": "", "creationTimestamp": AT}
        return to_live(JOB, {**row.body, "metadata": metadata, "status": status}).job_status

    def ask_ray(self, cluster, path, method="GET"):
        if not path.startswith(f"/api/jobs/{self.job}"):
            return super().ask_ray(cluster, path, method)
        if isinstance(self.in_ray, Exception):
            raise self.in_ray
        if method == "POST":
            self.stops += 1
            self.in_ray = self.in_ray.removeprefix("RUNNING").strip(">") or "STOPPED"
        return self.in_ray and {"status": self.in_ray.partition(">")[0], "end_time": START * 1000}


@pytest.mark.parametrize("status", LOST_SIGHT)
def test_a_job_that_the_operator_lost_sight_of_is_busy_and_then_has_succeeded(status):
    world = World(job(on=cluster()))
    world.status = status
    for world.in_ray in ("RUNNING", Unanswered("silence")):
        assert (world.state(), world.sweep(), world.stops) == ("running", [], 0)
        with pytest.raises(BusyError):
            world.stack(world.declared).apply(replace=world.declared)

    world.in_ray, written = "SUCCEEDED", len(world.writes)
    assert (world.state(), actions(world.plan(world.declared))) == ("succeeded", {})
    assert len(world.writes) == written
    assert world.apply(world.declared)[world.declared].name == world.job
    world.in_ray = None  # its head has restarted
    assert (world.state(), actions(world.plan(world.declared))) == ("succeeded", {})


@pytest.mark.parametrize("in_ray", ["FAILED", None])
def test_one_that_failed_or_never_reached_ray_runs_again(in_ray):
    world = World(job(on=cluster()))
    world.status, world.in_ray = LOST_SUBMITTER, in_ray
    assert world.state() == "failed"
    assert actions(world.plan(world.declared)) == {"job.j": "replace"}


def test_a_timeout_still_stops_a_job_that_the_operator_lost_sight_of():
    world = World(job(on=cluster(), timeout="1h"))
    world.status = LOST_SUBMITTER
    world.sweep(after=3601)
    assert (world.state(), world.in_ray) == ("failed", "STOPPED")


@pytest.mark.parametrize("status", [{}, PAST_DEADLINE])
@pytest.mark.parametrize(
    ("in_ray", "state"),
    [("SUCCEEDED", "succeeded"), ("RUNNING>SUCCEEDED", "succeeded"), ("RUNNING", "failed")],
)
def test_a_success_counts_though_the_timeout_has_passed(status, in_ray, state):
    world = World(job(on=cluster(), timeout="1h"))
    world.status, world.in_ray = status, in_ray
    for _ in range(3):
        world.sweep(after=3601)
    world.in_ray = None
    assert world.state() == state


def test_a_success_whose_submitter_lingers_has_its_stages_run():
    world = World(job())
    world.status = {"jobStatus": "SUCCEEDED", "rayJobInfo": {"endTime": AT}}
    assert (world.sweep(after=LINGER_SECONDS - 1), world.state()) == ([], "running")
    world.sweep(after=1)
    world.sweep()
    assert (world.state(), world.names(CLUSTER)) == ("succeeded", [])
    assert actions(world.plan(world.declared)) == {}


def test_a_failure_that_the_operator_will_retry_is_no_outcome():
    world = World(job(retries=1))
    world.status = {"jobStatus": "FAILED", "rayJobInfo": {"endTime": AT}}
    assert (world.sweep(after=LINGER_SECONDS), world.state()) == ([], "running")
    world.status["failed"] = 1
    assert world.state() == "failed"
