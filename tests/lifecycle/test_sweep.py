"""Expiry and deletion stages, on a clock that the test moves."""

import pytest

from rayinfra import DeleteCluster, DeleteJob, DeleteWorkers, Deletion, SharedCluster
from rayinfra.lifecycle.errors import ProviderError
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, JobState
from rayinfra.lifecycle.sweep import sweep
from tests.planning.declare import cluster, fixed, job, spec


def running(world, declared, root=None):
    name = world.stack(declared, root=root).apply(no_wait=True)[declared].name
    world.run(name)
    return name


def test_an_idle_cluster_goes_at_its_idle_ttl_counted_from_its_last_job(world):
    name = running(world, job(on=cluster(idle_ttl="10m")))
    assert world.sweep(after=3600) == []
    world.finish(name)
    assert world.sweep(after=599) == []
    assert world.sweep(after=1) == [("delete", "c")]


@pytest.mark.parametrize("force", [False, True])
def test_a_ttl_waits_for_work_in_ray_unless_it_is_forced(world, force):
    world.apply(cluster(ttl="1h", force_ttl=force))
    world.ray_jobs["c"] = ["by-hand"]
    assert world.sweep(after=3599) == []
    assert world.sweep(after=1) == [("delete", "c")] * force
    world.ray_jobs.clear()
    assert world.sweep() == [("delete", "c")] * (not force)


def test_a_shared_cluster_lasts_for_its_longest_claim(world):
    for name, idle_ttl in (("a", "1m"), ("b", "1h")):
        world.stack(SharedCluster("pool", spec(), idle_ttl=idle_ttl), name=name).apply()
    [shared] = world.names(CLUSTER)
    assert world.sweep(after=3599) == []
    assert world.sweep(after=1) == [("delete", shared)]


def test_stages_come_in_order_and_the_success_outlives_the_job(world):
    stages = [DeleteWorkers(), DeleteCluster("1m"), DeleteJob("1h")]
    declared = job(on=spec(fixed()), deletion=Deletion(on_success=stages))
    name = running(world, declared)
    world.finish(name)
    assert world.sweep() == [("delete workers of", f"{name}-own")]
    assert world.sweep(after=59) == []
    assert world.sweep(after=1) == [("delete", f"{name}-own")]
    assert world.sweep(after=3540) == [("delete", name)]
    assert not world.plan(declared).has_changes


def test_a_job_past_its_timeout_fails_and_is_stopped_in_ray(world):
    name = running(world, job(on=cluster(), timeout="1m"))
    assert world.sweep(after=60) == []
    assert ("stop", name) in world.sweep(after=1)
    status = world.get(JOB, name).job
    assert (status.state, status.timed_out, status.ended_in_ray) == (JobState.FAILED, True, True)


def test_a_job_whose_cluster_is_gone_fails(world):
    name = running(world, job(on=cluster()))
    world.delete(world.get(CLUSTER, "c"))
    assert world.sweep() == [("stop", name)]
    assert "its cluster was deleted" in world.get(JOB, name).job.message


def test_code_goes_once_no_job_uses_it(world, tmp_path):
    (tmp_path / "run.py").write_text("pass")
    declared = job(on=cluster(), working_dir=".", deletion=Deletion(on_success=[DeleteJob()]))
    name = running(world, declared, tmp_path)
    [code] = world.names(BUNDLE)
    assert world.sweep(after=3600) == []
    world.finish(name)
    assert world.sweep() + world.sweep() == [("delete", name), ("delete", code)]


def test_what_is_being_deleted_is_left_alone(world):
    world.lingering = True
    world.apply(cluster(ttl="1m"))
    assert world.sweep(after=60) == [("delete", "c")]
    assert world.get(CLUSTER, "c").deleting and world.sweep() == []
    world.collect()
    assert world.names(CLUSTER) == []


def test_a_dry_run_writes_nothing(world):
    world.apply(cluster(ttl="1m"))
    world.writes.clear()
    assert [d.action for d in sweep(world, world.now() + 60, dry_run=True)] == ["delete"]
    assert world.writes == []


def test_a_claim_between_the_read_and_the_delete_keeps_the_cluster(world):
    pool = SharedCluster("pool", spec(), idle_ttl="1m")
    world.apply(pool)

    def claim_first(verb, kind, name):
        if (verb, kind) == ("delete", CLUSTER):
            world.stack(pool, name="other").apply()

    world.on_request = claim_first
    assert world.sweep(after=60) == []
    assert len(world.names(CLUSTER)) == 1


def test_an_error_at_one_object_does_not_spare_another(world):
    world.apply(cluster(name="a", ttl="1m"), cluster(name="b", ttl="1m"))

    def refuse(verb, kind, name):
        if (verb, name) == ("delete", "a"):
            raise ProviderError("refused")

    world.on_request = refuse
    assert world.sweep(after=60) == [("error at", "a"), ("delete", "b")]


@pytest.mark.parametrize(
    "tell",
    [
        lambda stack, name: stack.logs("j"),
        lambda stack, name: stack.logs("j", run=name),
        lambda stack, name: stack.cancel("j").message,
    ],
)
def test_promise_10_the_cause_that_a_sweep_found_is_told_without_secrets(world, tell):
    declared = job(on=cluster(), env={"KEY": "hunter2-key"}, start_timeout="1m")
    stack = world.stack(declared)
    name = stack.apply(no_wait=True)[declared].name
    world.causes = lambda live: ["a webhook denies KEY=hunter2-key"]
    assert ("stop", name) in world.sweep(after=61)
    assert "denies KEY=(sensitive value)" in tell(stack, name)
