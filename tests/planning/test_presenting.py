"""A plan as text, JSON and Markdown; and plans of any depth."""

import json

from rayinfra import Head
from rayinfra.planning import order
from rayinfra.planning.plan import basis_of
from tests.planning.declare import NEW_IMAGE, cluster, config, elastic, job, manifest

TEXT = """\
Stack demo on memory

  ~ cluster.grown will be updated in place
      ~ workers.a.max_replicas = 8 -> 10  # capacity

-/+ cluster.renewed must be replaced: head.image cannot change in place
      ~ head.image = "rayproject/ray:2.61.0" -> "rayproject/ray:2.61.0-py312"  # forces replacement
      # kept until destroyed

  + configmap.new will be created
      data.key = value

  - configmap.old will be deleted: it is no longer declared

Plan: 2 to add, 1 to change, 2 to destroy.
Capacity: autoscaling may add another 4 CPUs and 2 GPUs, with 4Gi of memory."""


def mixed_plan(world):
    def grown(most):
        return cluster(elastic(most=most, cpu=2, gpu=1), name="grown")

    world.apply(grown(8), cluster(name="renewed"), config("old"), config("same"))
    renewed = cluster(name="renewed", shape={"image": NEW_IMAGE})
    return world.plan(grown(10), renewed, config("new"), config("same"))


def test_the_text_names_target_outcomes_and_capacity(kuberay):
    assert str(mixed_plan(kuberay)) == TEXT


def test_the_json_has_terraforms_shape(world):
    document = json.loads(mixed_plan(world).to_json())
    changes = {each["address"]: each["change"] for each in document["resource_changes"]}
    assert document["format_version"] == "1.0"
    assert {address: change["actions"] for address, change in changes.items()} == {
        "cluster.grown": ["update"],
        "cluster.renewed": ["delete", "create"],
        "configmap.new": ["create"],
        "configmap.same": ["no-op"],
        "configmap.old": ["delete"],
    }
    grown = changes["cluster.grown"]
    assert [grown[side]["workers.a.max_replicas"] for side in ("before", "after")] == [8, 10]
    assert changes["cluster.renewed"]["replace_paths"] == [["head.image"]]
    assert changes["configmap.new"]["before"] is changes["configmap.old"]["after"] is None
    assert "rayinfra.io" not in json.dumps(changes["configmap.old"])


def test_nothing_in_a_plan_escapes_the_markdown_fence_or_acts_on_a_terminal(kuberay):
    plan = kuberay.plan(job(entrypoint="echo ```\n@everyone \x1b[2J"))
    lines = plan.to_markdown().splitlines()
    assert lines[2] == "**Plan: 1 to add, 0 to change, 0 to destroy.**"
    assert (lines[4], lines[-1]) == ("````diff", "````")
    assert r"\n@everyone \x1b[2J" in str(plan)


def test_promise_10_no_form_of_env_is_shown(world):
    def declared(value):
        template = {"spec": {"containers": [{"env": [{"name": "A", "value": value}]}]}}
        return (
            cluster(shape={"head": Head(pod_template=template), "env": {"B": value}}),
            manifest("Thing", "t", {"spec": {"env": {"C": value}}}, "example.com/v1"),
            manifest("RayService", "s", {"spec": {"serveConfigV2": value}}, "ray.io/v1"),
        )

    world.apply(*declared("hunter2-old"))
    for plan in (world.plan(*declared("hunter2-new")), world.plan(destroy=True)):
        assert len(plan.changes) == 3
        assert "hunter2" not in str(plan) + plan.to_json() + repr(plan.changes)


def test_a_chain_of_10000_needs_no_recursion(kuberay):
    last = config("link-0")
    for index in range(1, 10_000):
        last = config(f"link-{index}", depends_on=[last])
    plan = kuberay.plan(last)
    assert [change.name for change in plan.changes] == [f"link-{i}" for i in range(10_000)]
    assert order.order(basis_of(plan).changes, basis_of(plan).needs).number_of_edges() == 9_999
    assert "10000 to add" in plan.to_markdown()
