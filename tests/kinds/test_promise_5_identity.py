"""Nothing but a real change of identity reruns a success."""

import pytest

from rayinfra import (
    ApplyError,
    BusyError,
    DeclarationError,
    DeleteJob,
    Deletion,
    ExistingCluster,
    JobState,
    ProviderError,
    RayInfraError,
    SharedCluster,
)
from rayinfra.lifecycle.live import JOB, RECORD
from rayinfra.lifecycle.sweep import sweep
from tests.planning.declare import NEW_IMAGE, actions, cluster, fixed, job, spec
from tests.planning.memory import MemoryBackend

DELETED = Deletion(on_success=[DeleteJob()])


def runs(world):
    return [
        live.stamp.address for verb, live in world.writes if (verb, live.kind) == ("create", JOB)
    ]


def reruns(plan):
    return {
        a for a, action in actions(plan).items() if "job." in a and action in ("create", "replace")
    }


def test_a_cluster_can_be_forgotten_and_adopted_again(world):
    world.apply(job(on=cluster()))
    world.stack().forget("cluster.c")
    assert not world.plan(job(on=ExistingCluster("c"))).has_changes
    world.apply(job(on=cluster(adopt=True)))
    assert runs(world) == ["job.j"]


def test_a_job_that_ran_on_an_existing_cluster_follows_its_image_once_that_is_adopted(world):
    world.apply(cluster())
    world.stack().forget("cluster.c")
    world.apply(job(on=ExistingCluster("c")))
    world.apply(job(on=cluster(adopt=True)))
    assert runs(world) == ["job.j"]
    assert reruns(world.plan(job(on=cluster(shape={"image": NEW_IMAGE})))) == {"job.j"}


def test_moving_to_an_existing_cluster_reruns_only_on_another_image(world):
    world.stack(
        cluster(name="same"), cluster(name="new", shape={"image": NEW_IMAGE}), name="x"
    ).apply()
    world.apply(job())
    assert not reruns(world.plan(job(on=ExistingCluster("same"))))
    assert reruns(world.plan(job(on=ExistingCluster("new")))) == {"job.j"}


@pytest.mark.parametrize("pattern", ["image", "*"])
def test_an_image_that_its_cluster_ignores_reruns_nothing_until_it_takes_effect(world, pattern):
    world.apply(job(on=cluster(fixed())))
    edited = cluster(fixed(), shape={"image": NEW_IMAGE}, ignore_changes=[pattern])
    assert not world.plan(job(on=edited)).has_changes
    world.apply(job(on=edited), job("later", on=edited))
    lifted = cluster(fixed(), shape={"image": NEW_IMAGE})
    assert reruns(world.plan(job(on=lifted), job("later", on=lifted))) == {"job.j", "job.later"}


def test_an_image_that_is_ignored_for_one_role_only(world):
    def on(head, workers):
        return cluster(fixed(image=workers), shape={"image": head}, ignore_changes=["head.image"])

    world.apply(job(on=on("a:1", "b:1")))
    assert not world.plan(job(on=on("a:2", "b:1"))).has_changes
    assert reruns(world.plan(job(on=on("a:1", "b:2")))) == {"job.j"}


@pytest.mark.parametrize("left", [[], ["b"]])
@pytest.mark.parametrize("deletion", [None, DELETED])
def test_removing_a_finished_dependency_reruns_nothing(world, left, deletion):
    def last(*names, entrypoint="true"):
        middle = job("middle", depends_on=[job(n, entrypoint) for n in names], deletion=deletion)
        return job("last", depends_on=[middle])

    world.apply(last("a", "b"))
    world.sweep(after=10)
    world.apply(last(*left))
    assert len(runs(world)) == 4
    assert len(reruns(world.plan(last("b", entrypoint="false")))) == 3


def test_a_dependency_that_ran_again_still_counts_when_another_is_removed(world):
    a, b = job("a"), job("b")
    world.apply(job(depends_on=[a, b]))
    world.clock.advance(10)
    world.stack(a, b).apply(target=b, replace=b)
    assert reruns(world.plan(job(depends_on=[b]))) == {"job.j"}


def test_a_run_is_stamped_with_what_it_ran(world):
    world.outcome = JobState.FAILED
    with pytest.raises(ApplyError):
        world.apply(job(entrypoint="v1", ignore_changes=["entrypoint"]))
    world.outcome = JobState.SUCCEEDED
    world.apply(job(entrypoint="v2", ignore_changes=["entrypoint"]))
    assert not world.plan(job(entrypoint="v2")).has_changes
    assert reruns(world.plan(job(entrypoint="v1"))) == {"job.j"}


@pytest.mark.parametrize("no_wait", [False, True])
def test_a_refused_run_leaves_the_success_before_it(world, no_wait):
    def declared(entrypoint):
        return job("after", depends_on=[job(entrypoint=entrypoint)])

    def refuse(verb, kind, name):
        if (verb, kind) == ("create", JOB):
            raise ProviderError("a webhook denied it")

    world.apply(declared("v1"), no_wait=no_wait)
    world.on_request = refuse
    with pytest.raises(RayInfraError, match="denied"):
        world.apply(declared("v2"))
    assert not world.plan(declared("v1")).has_changes


@pytest.mark.parametrize("moment", range(1, 12))
def test_a_sweep_never_brings_back_the_record_of_a_destroyed_job(world, moment):
    world.apply(job(on=SharedCluster("pool", spec()), deletion=DELETED))
    world.delete(world.list(RECORD)[0]) if moment % 2 else None
    requests = []

    def destroy_in_between(verb, kind, name):
        requests.append(verb)
        if len(requests) == 3 + moment // 2 + 1:
            world.stack().destroy()

    world.on_request = destroy_in_between
    sweep(world, world.now())
    world.on_request = lambda *_: None
    if len(requests) <= 3 + moment // 2:
        world.stack().destroy()
    assert world.names(RECORD) == world.names(JOB) == []


def pipeline(name, moved_from=None, **arguments):
    train = job(name, moved_from=moved_from, depends_on=[job("prepare")], **arguments)
    return job("report", depends_on=[job("evaluate", depends_on=[train])])


@pytest.mark.parametrize("deletion", [None, DELETED])
def test_a_rename_reruns_nothing_and_can_be_dropped(world, deletion):
    world.apply(pipeline("old", deletion=deletion))
    world.sweep(after=10)
    renamed = pipeline("new", "old", deletion=deletion)
    assert actions(world.plan(renamed)) == {"job.new": "update", "job.evaluate": "update"}
    world.apply(renamed)
    assert not world.plan(pipeline("new", deletion=deletion)).has_changes
    world.apply(pipeline("newer", "new", deletion=deletion))
    assert len(runs(world)) == 4
    assert len(reruns(world.plan(pipeline("newer", entrypoint="edited")))) == 3


def test_a_rename_with_an_edit_runs_the_job_and_removes_the_old_one(world):
    world.apply(job("old"))
    edited = job("new", "edited", moved_from="old")
    assert actions(world.plan(edited)) == {"job.new": "create", "job.old": "delete"}


def test_a_rename_keeps_the_jobs_that_take_its_output(world):
    def declared(name, moved_from=None):
        source = job(name, moved_from=moved_from, outputs=["model"])
        return job("user", env={"MODEL": source.output("model")})

    world.outputs = lambda job: {"model": "m"}
    world.apply(declared("old"))
    world.apply(declared("new", "old"))
    assert world.apply(declared("new"))["job.new"].outputs == {"model": "m"}
    assert len(runs(world)) == 2


@pytest.mark.parametrize("running", [False, True])
def test_a_rename_that_is_killed_at_any_write_reruns_nothing(running):
    for fatal in range(1, 100):
        world, writes = MemoryBackend(), []
        world.apply(job("prepare"))
        world.outcome = JobState.RUNNING if running else JobState.SUCCEEDED
        world.stack(pipeline("old")).apply(no_wait=running)
        world.outcome = JobState.SUCCEEDED

        def die(verb, kind, name, writes=writes, fatal=fatal):
            writes += [verb] * (verb not in ("get", "list"))
            if len(writes) >= fatal:
                raise ProviderError("killed")

        world.on_request = die
        try:
            world.stack(pipeline("new", "old")).apply(no_wait=running, parallelism=1)
        except RayInfraError as error:
            assert "killed" in str(error)
        world.on_request = lambda *_: None
        for each in world.list(JOB):
            if not each.job.state.finished:
                world.finish(each.name)
        world.sweep(after=60)
        world.apply(pipeline("new", "old"))
        assert not world.plan(pipeline("new")).has_changes
        assert runs(world) == ["job.prepare", "job.old", "job.evaluate", "job.report"], fatal
        if len(writes) < fatal:
            break
    assert 6 < fatal < 99


@pytest.mark.parametrize(
    ("jobs", "said"),
    [
        (lambda: [job("a"), job("b", moved_from="a")], "still declared"),
        (lambda: [job("a", moved_from="a")], "still declared"),
        (lambda: [job("b", moved_from="a"), job("c", moved_from="a")], "both moved from job.a"),
    ],
)
def test_a_rename_that_is_ambiguous_is_refused(world, jobs, said):
    with pytest.raises(DeclarationError, match=said):
        world.stack(*jobs())


def test_a_timeout_that_has_passed_already_takes_force(world):
    world.outcome = JobState.RUNNING
    world.stack(job()).apply(no_wait=True)
    world.clock.advance(5 * 3600)
    assert not world.plan(job(timeout="6h")).changes[0].busy
    with pytest.raises(BusyError, match="would be stopped: it ran past its timeout of 4h"):
        world.stack(job(timeout="4h")).apply(no_wait=True)
    world.stack(job(timeout="4h")).apply(no_wait=True, force=True)
    assert world.list(JOB)[0].stamp.timeout == 4 * 3600
