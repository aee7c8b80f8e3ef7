"""Promise 8: deletion stages, with no rayinfra command running."""

import pytest

from rayinfra import DeleteCluster, DeleteJob, DeleteWorkers, Deletion, Job, Submitter, reap
from rayinfra.lifecycle.live import JOB
from tests.sandbox.pythons import RAY_RELEASE
from tests.sandbox.waiting import wait_for
from tests.support import specs
from tests.support.targets import needs_kuberay, python

GROW = (
    "import ray, subprocess; from ray.util import placement_group;"
    "subprocess.run({!r}, shell=True); ray.get(placement_group([{{'w': 1}}] * 2).ready());"
    "subprocess.run({!r}, shell=True)"
)


def staged(cluster_after="1h", job_after="2h"):
    stages = [DeleteWorkers(), DeleteCluster(after=cluster_after), DeleteJob(after=job_after)]
    return Deletion(on_failure=stages)


def cluster_of(stack, job):
    return wait_for(lambda: stack.status()[job].cluster_name, f"the cluster of {job.address}")


def loses_workers_but_answers(target, name):
    wait_for(lambda: set(target.nodes(name)) == {"head"}, f"{name} to have only its head")
    assert isinstance(target.backend.ask_ray(target.cluster(name), "/api/jobs/"), list)


@pytest.mark.parametrize("failure", ["exit code", "stop", "deadline"])
def test_a_failed_job_loses_its_workers_then_its_cluster_and_then_goes(target, failure):
    gate = target.gate()
    autoscaling = failure == "exit code"
    group = specs.group(min_replicas=1, max_replicas=2 if autoscaling else 1)

    def stack(deletion, timeout="1h"):
        entrypoint = f"echo last words; {gate.command}; exit 3"
        job = Job("doomed", entrypoint, target.spec(group), deletion=deletion, timeout=timeout)
        return target.stack(job, name="staged")

    name = stack(staged()).apply(no_wait=True)["job.doomed"].name
    gate.until_started()
    cluster = cluster_of(stack(staged()), stack(staged()).resources[0])
    assert len(target.nodes(cluster)["cpu"]) == 1
    if failure == "exit code":
        gate.open()
    elif failure == "stop":
        job_id = target.backend.get(JOB, name).job.job_id
        target.backend.ask_ray(target.cluster(cluster), f"/api/jobs/{job_id}/stop", "POST")
    else:
        stack(staged(), timeout="1s").apply(no_wait=True, force=True)
    loses_workers_but_answers(target, cluster)
    [in_ray] = wait_for(
        lambda: [
            job["status"]
            for job in target.backend.ask_ray(target.cluster(cluster), "/api/jobs/")
            if job["status"] != "RUNNING"
        ],
        "the job to end in Ray",
    )
    assert in_ray == ("FAILED" if failure == "exit code" else "STOPPED")

    # The clock is passed in: an hour later, and then two.
    wait_for(lambda: "settled" in target.backend.get(JOB, name).marks, "the outcome to be recorded")
    assert target.sweep(later=3500) == []
    assert target.sweep(later=3700) == [("delete", cluster)]
    target.until_gone(cluster)
    assert ("delete", name) in target.sweep(later=7300)
    target.until_gone(name, JOB)
    assert "last words" in stack(staged()).logs("doomed")


def test_a_failed_submission_goes_through_every_stage_on_time(kuberay):
    broken = Submitter(pod_template={"spec": {"containers": [{"command": ["false"]}]}})
    job = Job(
        "unsent",
        "true",
        kuberay.spec(specs.group()),
        submitter=broken,
        deletion=staged("40s", "50s"),
        overrides={"submitterConfig": {"backoffLimit": 0}},
    )
    stack = kuberay.stack(job)
    name = stack.apply(no_wait=True)[job].name
    cluster = cluster_of(stack, job)
    wait_for(lambda: stack.status()[job].state == "failed", "the submission to fail")
    loses_workers_but_answers(kuberay, cluster)
    kuberay.until_gone(cluster)
    kuberay.until_gone(name, JOB)
    assert "submission has failed" in stack.status()[job].message


def test_a_group_grows_from_zero_shrinks_back_and_the_cluster_goes_after_its_delay(target):
    if not target.is_local and RAY_RELEASE < (2, 40):
        pytest.skip("Ray ignores a group's idle_timeout before 2.40")
    empty, grown = target.gate(), target.gate()
    group = specs.group(max_replicas=2, idle_timeout="3s", ray_resources={"w": 1})
    job = Job(
        "elastic",
        python(GROW.format(empty.command, grown.command)),
        target.spec(group),
        deletion=Deletion(on_success=[DeleteCluster(after="60s")]),
    )
    stack = target.stack(job)
    stack.apply(no_wait=True)
    empty.until_started()
    cluster = cluster_of(stack, job)
    assert set(target.nodes(cluster)) == {"head"}
    empty.open()
    grown.until_started()
    assert len(target.nodes(cluster)["cpu"]) == 2
    grown.open()
    loses_workers_but_answers(target, cluster)
    target.until_gone(cluster)
    assert target.backend.now() >= target.backend.list(JOB)[0].job.ended_at + 59


@needs_kuberay(1, 6)
def test_without_a_reaper_the_operator_gets_the_stages_and_reap_does_the_rest(kuberay):
    kuberay.without_reaper()
    spec = specs.unschedulable_spec(specs.group(node_selector={"no-such": "node"}))
    job = Job("ruled", "true", spec, deletion=staged("8s", "9s"), start_timeout=3)
    stack = kuberay.stack(job)
    plan = str(stack.plan())
    assert "delete its workers at once (by KubeRay)" in plan
    assert "delete the job after 9s (by `rayinfra reap`)" in plan

    name = stack.apply(no_wait=True)[job].name
    rules = kuberay.kubectl.json("get", "rayjob", name)["spec"]["deletionStrategy"]["deletionRules"]
    assert {rule["policy"] for rule in rules} == {"DeleteWorkers", "DeleteCluster"}
    cluster = cluster_of(stack, job)
    wait_for(lambda: stack.status()[job].state == "failed", "the operator's own deadline")
    kuberay.until_gone(cluster)
    assert not kuberay.kubectl("get", "deployments", "--output=name")

    wait_for(
        lambda: any(d.action == "delete" for d in reap(kuberay.provider, dry_run=True)), "the delay"
    )
    assert kuberay.backend.get(JOB, name)
    reap(kuberay.provider)
    kuberay.until_gone(name, JOB)
    assert stack.status()[job].state == "failed"
