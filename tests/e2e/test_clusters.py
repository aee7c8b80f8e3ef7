"""Promise 2 with real nodes: what an edit does to them."""

import pytest
from attrs import evolve

from rayinfra import BusyError, Cluster, Job
from tests.sandbox.waiting import wait_for
from tests.support import specs
from tests.support.targets import python

HOLD_TWO_WORKERS = (
    "import ray, subprocess, sys; from ray.util import placement_group;"
    "ray.get(placement_group([{{'big': 1}}] * 2).ready()); subprocess.run({!r}, shell=True)"
)


def test_promise_2_the_autoscalers_workers_are_no_change_and_survive_edits(target):
    gate = target.gate()

    def stack(most=2, image=specs.IMAGE, others=("idle",), job=True):
        groups = [specs.group(name, max_replicas=1) for name in others]
        big = specs.group("big", max_replicas=most, ray_resources={"big": 1})
        cluster = Cluster("scaling", target.spec(*groups, big, image=image))
        holder = Job("hold", python(HOLD_TWO_WORKERS.format(gate.command)), cluster)
        return target.stack(cluster, *[holder] * job, name="scaling")

    stack().apply(no_wait=True)
    gate.until_started()
    nodes = target.nodes("scaling")
    assert len(nodes["big"]) == 2
    assert not stack().plan().has_changes

    grown = stack(most=4, others=("renamed",))
    assert [change.action for change in grown.plan().changes] == ["update"]
    grown.apply(target="cluster.scaling")
    assert target.nodes("scaling") == nodes
    assert target.cluster("scaling").cluster.shape.workers["big"].replicas == 2
    assert not grown.plan().has_changes

    with pytest.raises(BusyError, match=r"job\.hold"):
        stack(most=1, others=("renamed",)).apply()
    assert target.nodes("scaling") == nodes
    gate.open()
    assert grown.apply()["job.hold"].state == "succeeded"


def test_promise_2_edits_reach_every_node_and_leave_no_stray(target):
    cluster = Cluster("edited", target.spec(specs.group("old")))

    def apply(cluster):
        stack = target.stack(cluster, name="edits")
        plan = stack.plan()
        stack.apply(plan)
        assert not stack.plan().has_changes
        return plan, target.nodes("edited")

    assert apply(evolve(cluster, suspend=True))[1] == {}
    _, first = apply(cluster)
    cluster = evolve(cluster, spec=target.spec(specs.group("new")))
    plan, renamed = apply(cluster)
    assert plan.changes[0].action == "update"
    assert (set(renamed), renamed["head"]) == ({"head", "new"}, first["head"])

    cluster = evolve(cluster, spec=evolve(cluster.spec, image=specs.OTHER_IMAGE))
    plan, replaced = apply(cluster)
    assert f'head.image = "{specs.IMAGE}" -> "{specs.OTHER_IMAGE}"  # forces replacement' in str(
        plan
    )
    assert all(len(replaced[group]) == 1 and replaced[group] != renamed[group] for group in renamed)
    if not target.is_local:
        images = target.kubectl("get", "pods", "--output=jsonpath={..spec.containers[*].image}")
        assert images.split() == [specs.OTHER_IMAGE] * 2

    apply(evolve(cluster, suspend=True))
    wait_for(lambda: not target.nodes("edited"), "the suspended cluster's nodes to end")

    target.stack(name="edits").destroy()
    wait_for(lambda: not target.leftovers(), "the last object and process to go", timeout=30)
