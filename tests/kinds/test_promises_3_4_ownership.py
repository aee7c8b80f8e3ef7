"""It touches only its own, and never kills work silently. Also the flags that narrow a plan."""

import pytest

from rayinfra import BusyError, DeclarationError, ExistingCluster, JobState, PlanError
from tests.planning.declare import (
    NEW_IMAGE,
    actions,
    cluster,
    config,
    effects,
    elastic,
    fixed,
    job,
)


def unowned(world, resource):
    world.stack(resource, name="earlier").apply()
    world.stack(resource, name="earlier").forget(resource)


def test_promise_3_an_unowned_object_with_a_declared_name_points_to_adopt(world):
    unowned(world, cluster())
    with pytest.raises(PlanError, match=r"cluster\.c exists already.*adopt=True"):
        world.plan(cluster())


def test_promise_3_adopt_only_stamps(world):
    unowned(world, cluster(fixed()))
    with pytest.raises(PlanError, match=r"workers\.a\.replicas.* would change too"):
        world.plan(cluster(fixed(replicas=3), adopt=True))
    world.writes.clear()
    world.apply(cluster(fixed(), adopt=True))
    assert [write.verb for write in world.writes if write.live.kind == "cluster"] == ["annotate"]
    assert actions(world.plan(destroy=True)) == {"cluster.c": "delete"}


@pytest.mark.parametrize("resource", [cluster(adopt=True), config(adopt=True)])
def test_replace_is_refused_until_the_resource_is_adopted(world, resource):
    unowned(world, resource)
    with pytest.raises(PlanError, match="would have no effect: this plan adopts it"):
        world.plan(resource, replace=resource)
    world.apply(resource)
    assert actions(world.plan(resource, replace=resource)) == {resource.address: "replace"}


@pytest.mark.parametrize("resource", [cluster(adopt=True), config(adopt=True)])
def test_promise_3_another_stacks_object_cannot_be_adopted_or_destroyed(world, resource):
    world.stack(resource, name="other").apply()
    with pytest.raises(PlanError, match="belongs to stack other"):
        world.plan(resource)
    assert actions(world.plan(resource, destroy=True)) == {}


@pytest.mark.parametrize(("name", "controller"), [("copy", ""), ("c", "a-rayjob")])
def test_promise_3_a_copied_stamp_owns_nothing(world, name, controller):
    world.apply(cluster())
    world.rows["cluster", name] = world.rows.pop(("cluster", "c"))
    world.rows["cluster", name].controller = controller
    assert actions(world.plan(destroy=True)) == {}


def test_promise_3_an_existing_cluster_is_never_written_to(world):
    unowned(world, cluster())
    world.writes.clear()
    world.apply(job(on=ExistingCluster("c")))
    world.stack().destroy()
    assert {write.live.kind for write in world.writes} == {"lock", "record", "job"}


def test_promise_3_pruning_follows_the_stamped_dependencies(world):
    settings = config("a-settings")
    world.apply(job("z", on=cluster(depends_on=[settings])), config("kept"))
    world.writes.clear()
    world.apply(config("kept"))
    deleted = [w.live.kind for w in world.writes if w.verb == "delete" and w.live.kind != "lock"]
    assert deleted == ["job", "record", "cluster", "v1/ConfigMap"]


@pytest.mark.parametrize("make", [cluster, config, job])
def test_promise_3_prevent_destroy_outlives_the_declaration(world, make):
    protected = make(prevent_destroy=True)
    world.apply(protected)
    for refused in (
        lambda: world.plan(config("other")),
        lambda: world.plan(destroy=True),
        lambda: world.plan(make(), replace=protected),
    ):
        with pytest.raises(PlanError, match=f"{protected.address} has prevent_destroy"):
            refused()
    world.apply(make())
    world.stack().destroy()
    assert world.rows == {}


def test_promise_3_prevent_destroy_refuses_a_replacement_and_names_its_field(world):
    world.apply(cluster(prevent_destroy=True))
    with pytest.raises(PlanError, match=r"prevent_destroy.*head\.image"):
        world.plan(cluster(shape={"image": NEW_IMAGE}, prevent_destroy=True))


def test_promise_3_an_empty_stack_deletes_nothing_without_force(world):
    world.apply(cluster())
    assert "declares nothing" in str(world.plan())
    with pytest.raises(BusyError, match="--force"):
        world.stack().apply()
    assert world.names("cluster") == ["c"]
    world.apply(force=True)
    assert world.rows == {}


@pytest.mark.parametrize(
    ("pattern", "edited", "left"),
    [
        ("replicas", {"replicas": 3}, set()),
        ("workers.a.image", {"image": NEW_IMAGE}, set()),
        ("workers.*.memory", {"memory": "9Gi"}, set()),
        ("all", {"replicas": 3, "memory": "9Gi"}, set()),
        ("head.image", {"image": NEW_IMAGE}, {"workers.a.image"}),
    ],
)
def test_ignore_changes_hides_only_what_it_names(world, pattern, edited, left):
    world.apply(cluster(fixed()))
    assert set(effects(world.plan(cluster(fixed(**edited), ignore_changes=[pattern])))) == left


def test_an_ignored_field_is_not_written_along_with_another(world):
    world.apply(cluster(fixed()))
    world.apply(cluster(fixed(replicas=5), labels={"a": "b"}, ignore_changes=["replicas"]))
    assert world.get("cluster", "c").cluster.shape.workers["a"].size == 2


def test_promise_9_ignore_changes_refuses_a_name_that_is_no_field(world):
    with pytest.raises(DeclarationError, match=r"cluster\.c.*'replica'"):
        world.plan(cluster(ignore_changes=["replica"]))


def test_target_takes_dependencies_and_its_destroy_takes_dependents(world):
    resources = job(on=cluster(depends_on=[config()])), config("other")
    plan = world.plan(*resources, target="cluster.c")
    assert set(actions(plan)) == {"configmap.settings", "cluster.c"}
    assert "--target" in str(plan)
    world.apply(*resources)
    assert set(actions(world.plan(target="cluster.c", destroy=True))) == {"cluster.c", "job.j"}
    assert actions(world.plan(config("other"), target="configmap.other")) == {}


@pytest.mark.parametrize("resource", [cluster(), config(), job()])
def test_replace_replaces_what_has_not_changed(world, resource):
    world.apply(resource)
    assert actions(world.plan(resource, replace=resource)) == {resource.address: "replace"}
    before = {row.uid for row in world.rows.values()}
    world.apply(resource, replace=resource)
    made = {row.uid for (kind, _), row in world.rows.items() if kind != "history"} - before
    assert len(made) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "c"}, r"Did you mean cluster\.c"),
        ({"replace": "cluster.c", "destroy": True}, "no effect"),
        ({"replace": "cluster.c", "target": "configmap.settings"}, "no effect"),
    ],
)
def test_promise_9_a_flag_without_effect_is_an_error(world, options, message):
    with pytest.raises(PlanError, match=message):
        world.plan(cluster(), config(), **options)


@pytest.mark.parametrize(
    ("after", "ends_work"),
    [
        (config(), True),
        (cluster(elastic(least=2), elastic("b"), shape={"image": NEW_IMAGE}), True),
        (cluster(elastic(least=2), elastic("b"), suspend=True), True),
        (cluster(elastic(most=1), elastic("b")), True),
        (cluster(elastic("b")), True),
        (cluster(elastic(least=2)), False),
        (cluster(elastic(most=2), elastic("b")), False),
        (cluster(elastic(least=3, most=20), elastic("b"), labels={"a": "b"}), False),
    ],
)
def test_promise_4_only_what_ends_nodes_asks_ray_and_needs_force(world, after, ends_work):
    world.apply(cluster(elastic(least=2), elastic("b")))
    world.ray_jobs["c"] = ["raysubmit_1"]
    if ends_work:
        world.writes.clear()
        with pytest.raises(BusyError, match=r"cluster\.c: Ray job raysubmit_1 is running"):
            world.stack(after).apply()
        assert world.writes == []
    world.apply(after, force=ends_work)
    assert bool(world.asked) == ends_work


@pytest.mark.parametrize("after", [config(), job(entrypoint="python new.py")])
def test_promise_4_a_running_job_goes_only_by_force(world, after):
    world.outcome = JobState.RUNNING
    name = world.apply(job(), no_wait=True)["job.j"].name
    with pytest.raises(BusyError, match=f"job {name} is running"):
        world.stack(after).apply()
    world.apply(after, force=True, no_wait=True)
    assert name not in world.names("job")
