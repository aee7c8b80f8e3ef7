"""What makes a job run again, and when a shared cluster is created, reused and released."""

import pytest

from rayinfra import (
    DeleteJob,
    Deletion,
    JobFailedError,
    JobState,
    PlanError,
    SharedCluster,
    Submitter,
)
from rayinfra.lifecycle.claims import Claims
from tests.planning.declare import NEW_IMAGE, actions, cluster, config, fixed, job, spec


def pool(*groups, **arguments):
    return SharedCluster("pool", spec(*groups), **arguments)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"entrypoint": "python other.py"}, "its entrypoint changed"),
        ({"env": {"A": "1"}}, "its env changed"),
        ({"runtime_env": {"pip": ["numpy"]}}, "its runtime_env changed"),
        ({"on": spec(image=NEW_IMAGE)}, "its image changed"),
        ({"triggers": {"day": 2}}, "its triggers changed"),
        ({"triggers": 0}, "its triggers changed"),
        ({"working_dir": "s3://bucket/code.zip"}, "its code changed"),
    ],
)
def test_promise_5_identity_reruns(world, edit, reason):
    world.apply(job())
    assert [(c.action, c.reason) for c in world.plan(job(**edit)).changes] == [("replace", reason)]
    name = world.apply(job(**edit))["job.j"].name
    assert world.names("job") == [name]


@pytest.mark.parametrize(
    "edit",
    [
        {"on": spec(fixed(replicas=9, memory="64Gi"))},
        {"on": cluster()},
        {"on": pool()},
        {"submitter": Submitter(cpu=1)},
        {"deletion": Deletion(on_success=[DeleteJob(after="1h")])},
        {"retries": 3, "timeout": "1h", "start_timeout": "5m"},
        {"labels": {"team": "ml"}, "prevent_destroy": True},
        {"depends_on": [config()]},
        {"entrypoint": "python other.py", "ignore_changes": ["entrypoint"]},
    ],
)
def test_promise_5_sizes_and_policies_do_not_rerun(world, edit):
    name = world.apply(job())["job.j"].name
    assert world.apply(job(**edit))["job.j"].name == name
    assert [w.live.name for w in world.writes if (w.verb, w.live.kind) == ("create", "job")] == [
        name
    ]


@pytest.mark.parametrize(
    ("file", "reruns"),
    [("run.py", True), ("new.py", True), ("notes.log", False), ("data.csv", False)],
)
def test_promise_5_code_counts_unless_it_is_ignored(world, tmp_path, file, reruns):
    (tmp_path / "run.py").write_text("print(1)")
    (tmp_path / ".gitignore").write_text("*.log")
    declared = job(working_dir=tmp_path, excludes=["*.csv"])
    world.apply(declared)
    (tmp_path / file).write_text("print(2)")
    assert world.plan(declared).has_changes == reruns
    world.apply(declared)
    assert len(world.names("bundle")) == 1


def test_promise_5_a_rerun_reaches_dependents_only(world):
    first = job("first")
    resources = job("last", depends_on=[job("second", depends_on=[first])]), job("apart")
    world.apply(*resources)
    plan = world.plan(*resources, replace="job.second")
    assert actions(plan) == {"job.second": "replace", "job.last": "replace"}


def test_promise_5_a_success_is_remembered_after_job_and_cluster_are_gone(world):
    declared = job(on=pool())
    world.apply(declared)
    world.rows = {key: row for key, row in world.rows.items() if key[0] == "record"}
    assert actions(world.plan(declared)) == {}


@pytest.mark.parametrize("protected", [False, True])
def test_promise_5_a_failed_job_runs_again(world, protected):
    declared = job(prevent_destroy=protected)
    world.outcome = JobState.FAILED
    with pytest.raises(JobFailedError) as failure:
        world.stack(job("after", depends_on=[declared])).apply()
    assert failure.value.result["job.after"].state == "skipped"
    assert [change.reason for change in world.plan(declared).changes] == ["its last run failed"]
    world.outcome = JobState.SUCCEEDED
    assert world.apply(declared)["job.j"].name.endswith("-2")
    assert len(world.names("job")) == 1


def test_promise_5_a_running_job_is_waited_for(world):
    world.outcome = JobState.RUNNING
    world.apply(job(), no_wait=True)
    assert "it is running: apply waits for it" in str(world.plan(job()))


def test_promise_7_equal_specs_share_and_a_destroy_only_releases(world):
    world.stack(SharedCluster("theirs", spec(fixed(memory="2048Mi"))), name="other").apply()
    world.clock.advance(3600)
    ours = pool(fixed(memory="2Gi"), idle_ttl="5m")
    (change,) = world.plan(ours).changes
    assert (change.action, change.reason) == ("reuse", "1h old, also used by other")
    world.apply(ours)
    assert actions(world.plan(destroy=True)) == {"shared_cluster.pool": "release"}
    world.stack().destroy()
    assert world.names("cluster") == [change.name]
    assert actions(world.plan(destroy=True)) == {}


@pytest.mark.parametrize("apart", [pool(scope="x"), pool(labels={"a": "b"}), pool(fixed())])
def test_promise_7_another_spec_label_or_scope_is_another_cluster(world, apart):
    world.apply(pool())
    assert [change.action for change in world.plan(apart).changes] == ["create", "release"]
    world.apply(apart)
    assert len(world.names("cluster")) == 2


def test_promise_7_a_drifted_cluster_is_never_reused(kuberay):
    kuberay.apply(pool(fixed()))
    (name,) = kuberay.names("cluster")
    kuberay.body("cluster", name)["spec"]["workerGroupSpecs"][0]["replicas"] = 0
    change = kuberay.plan(pool(fixed())).changes[0]
    assert (change.action, change.name) == ("create", name.removesuffix("0") + "1")
    assert "workers.a.replicas has drifted" in change.notes[0]
    assert kuberay.apply(job(on=pool(fixed())))["job.j"].cluster_name == change.name


def test_promise_7_a_claims_policy_changes_in_place_and_protects_it(world):
    world.apply(pool())
    world.apply(pool(idle_ttl="2h", prevent_destroy=True))
    assert len(world.names("cluster")) == 1
    with pytest.raises(PlanError, match="prevent_destroy"):
        world.plan(destroy=True)


def test_promise_7_creating_a_shared_cluster_cancels_no_run_that_waits_for_it(world):
    waiting, other = job("waiting", on=pool()), job("other", on=pool())
    world.stack(waiting).apply(detach=True)
    world.apply(waiting, other, target=other)
    assert world.stack(waiting, other).status()[waiting].state == "waiting"


@pytest.mark.parametrize("runs_again", [False, True])
def test_promise_7_a_claims_policy_changes_on_every_cluster_of_a_pool(world, runs_again):
    def jobs(triggers=1, **policies):
        on = pool(count=2, **policies)
        return job("a", on=on, triggers=triggers), job("b", on=on)

    world.outcome = JobState.RUNNING
    world.stack(*jobs(prevent_destroy=True, idle_ttl="9h")).apply(no_wait=True, parallelism=1)
    for name in world.names("job"):
        world.finish(name)
    world.outcome = JobState.SUCCEEDED
    world.apply(*jobs(triggers=1 + runs_again, idle_ttl="1m"))
    assert [Claims.of(each).idle_ttl for each in world.list("cluster")] == [60, 60]
    world.stack().destroy()


@pytest.mark.parametrize("drifts", [False, True])
def test_promise_7_forget_releases_a_protected_claim_that_no_apply_reaches(kuberay, drifts):
    on = pool(fixed(), count=2, prevent_destroy=True)
    kuberay.outcome = JobState.RUNNING
    kuberay.stack(job("a", on=on), job("b", on=on)).apply(no_wait=True, parallelism=1)
    for name in kuberay.names("job"):
        kuberay.finish(name)
    _, second = clusters = kuberay.names("cluster")
    if drifts:
        kuberay.body("cluster", second)["spec"]["workerGroupSpecs"][0]["replicas"] = 0
    lifted = pool(fixed(), count=2 if drifts else 1)
    kuberay.apply(job("a", on=lifted), job("b", on=lifted))
    with pytest.raises(PlanError, match=r"`rayinfra forget shared_cluster\.pool`"):
        kuberay.stack(lifted).destroy()
    kuberay.stack(lifted).forget("shared_cluster.pool")
    kuberay.stack(lifted).destroy()
    assert kuberay.names("cluster") == clusters
