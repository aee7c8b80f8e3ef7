"""The plan is true, for clusters: what is no change, and the three outcomes of one."""

import pytest

from rayinfra import Head
from tests.planning.declare import NEW_IMAGE, actions, cluster, effects, elastic, fixed, job

IN_PLACE, CAPACITY, RESTART = "in place", "capacity", "forces replacement"
QUEUED = {"kueue.x-k8s.io/queue-name": "main"}
RECREATE = {"overrides": {"upgradeStrategy": {"type": "Recreate"}}}
SPOT, GPU = ({"key": key, "operator": "Exists"} for key in ("spot", "gpu"))


def groups(backend):
    return backend.body("cluster", "c")["spec"]["workerGroupSpecs"]


def pod(backend):
    return groups(backend)[0]["template"]["spec"]


EQUAL = {
    "2048Mi against 2Gi": (cluster(fixed(memory="2048Mi")), cluster(fixed(memory="2Gi"))),
    "500m against 0.5": (cluster(fixed(cpu="500m")), cluster(fixed(cpu=0.5))),
    "empty against absent": (
        cluster(fixed()),
        cluster(fixed(env={}, pod_template={"metadata": {"labels": {}}}), labels={}),
    ),
    "group order": (cluster(fixed("a"), fixed("b")), cluster(fixed("b"), fixed("a"))),
    "env order": (
        cluster(fixed(env={"A": "1", "B": "2"})),
        cluster(fixed(env={"B": "2", "A": "1"})),
    ),
    "a default spelt out": (cluster(fixed()), cluster(fixed(num_hosts=1), suspend=False)),
    "durations": (cluster(idle_ttl="90m"), cluster(idle_ttl=5400)),
    "initial replicas": (cluster(elastic(replicas=1)), cluster(elastic(replicas=3))),
    "auth left out": (cluster(shape={"auth": "disabled"}), cluster()),
}


@pytest.mark.parametrize("case", EQUAL)
def test_promise_2_equal_declarations_are_no_change(world, case):
    one, other = EQUAL[case]
    world.apply(one)
    assert actions(world.plan(other)) == {}


CHANGES = {
    "label": (cluster(), cluster(labels={"team": "ml"}), {"labels.team": IN_PLACE}),
    "empty label": (cluster(), cluster(labels={"team": ""}), {"labels.team": IN_PLACE}),
    "removed label": (cluster(labels={"team": "ml"}), cluster(), {"labels.team": IN_PLACE}),
    "ttl": (cluster(), cluster(ttl="1h"), {"ttl": IN_PLACE}),
    "idle_timeout": (
        cluster(elastic(idle_timeout="1m")),
        cluster(elastic(idle_timeout="2m")),
        {"workers.a.idle_timeout": IN_PLACE},
    ),
    "removed idle_timeout": (
        cluster(elastic(idle_timeout="1m")),
        cluster(elastic()),
        {"workers.a.idle_timeout": IN_PLACE},
    ),
    "max_replicas": (
        cluster(elastic()),
        cluster(elastic(most=9)),
        {"workers.a.max_replicas": CAPACITY},
    ),
    "replicas to zero": (
        cluster(fixed()),
        cluster(fixed(replicas=0)),
        {f"workers.a.{size}": CAPACITY for size in ("replicas", "min_replicas", "max_replicas")},
    ),
    "suspend": (cluster(), cluster(suspend=True), {"suspend": CAPACITY}),
    "resume": (cluster(suspend=True), cluster(), {"suspend": CAPACITY}),
    "image": (cluster(), cluster(shape={"image": NEW_IMAGE}), {"head.image": RESTART}),
    "memory": (
        cluster(fixed(memory="1Gi")),
        cluster(fixed(memory="2Gi")),
        {"workers.a.requests.memory": RESTART, "workers.a.limits.memory": RESTART},
    ),
    "env": (
        cluster(shape={"env": {"A": "1"}}),
        cluster(shape={"env": {"A": "2"}}),
        {"head.env.A": RESTART},
    ),
    "emptied env": (
        cluster(shape={"env": {"A": "1"}}),
        cluster(shape={"env": {"A": ""}}),
        {"head.env.A": RESTART},
    ),
    "removed node_selector": (
        cluster(shape={"head": Head(node_selector={"zone": "a"})}),
        cluster(),
        {"head.node_selector.zone": RESTART},
    ),
    "num_hosts": (cluster(fixed()), cluster(fixed(num_hosts=2)), {"workers.a.num_hosts": RESTART}),
}


@pytest.mark.parametrize("case", CHANGES)
def test_promise_2_each_change_has_its_outcome_and_converges(world, case):
    before, after, expected = CHANGES[case]
    world.apply(before)
    uid, plan = world.get("cluster", "c").uid, world.plan(after)
    replaced = RESTART in expected.values()
    assert effects(plan) == expected
    assert actions(plan) == {"cluster.c": "replace" if replaced else "update"}
    assert not replaced or next(iter(expected)) in plan.changes[0].reason
    world.apply(after)
    assert (world.get("cluster", "c").uid != uid) == replaced


@pytest.mark.parametrize(
    ("after", "field"),
    [(cluster(elastic()), "autoscaling"), (cluster(fixed(), shape={"auth": "disabled"}), "auth")],
)
def test_promise_2_what_only_a_new_head_picks_up_is_a_replacement(world, after, field):
    world.apply(cluster(fixed()))
    assert effects(world.plan(after))[field] == RESTART


@pytest.mark.parametrize("after", [("a", "b", "c"), ("a",), ("a", "renamed"), ()])
def test_promise_2_groups_come_and_go_as_capacity(world, after):
    world.apply(cluster(fixed("a"), fixed("b")))
    edited = cluster(*map(fixed, after))
    assert set(effects(world.plan(edited)).values()) == {CAPACITY}
    world.writes.clear()
    world.apply(edited)
    assert tuple(world.get("cluster", "c").cluster.shape.workers) == after
    verbs = [write.verb for write in world.writes if write.live.kind == "cluster"]
    assert verbs == (["update"] if "b" in after else ["stop_workers", "update"])


def test_promise_2_what_the_server_and_the_operator_write_is_no_change(kuberay):
    declared = cluster(elastic(memory="2048Mi", cpu=0.5))
    kuberay.apply(declared)
    groups(kuberay)[0].update(replicas=5, scaleStrategy={"workersToDelete": ["w"]})
    groups(kuberay)[0]["template"]["metadata"] = {}
    container = pod(kuberay)["containers"][0]
    container["resources"]["limits"].update(memory="2Gi", cpu="500m")
    container["env"].append({"name": "INJECTED", "value": "1"})
    kuberay.body("cluster", "c")["metadata"].update(finalizers=["x/y"], labels={"added": "1"})
    assert actions(kuberay.plan(declared)) == {}


def test_promise_2_a_group_edit_keeps_replicas_workers_to_delete_and_position(kuberay):
    kuberay.apply(cluster(elastic("a"), elastic("b")))
    for group, replicas in zip(groups(kuberay), (3, 5), strict=True):
        group.update(replicas=replicas, scaleStrategy={"workersToDelete": [group["groupName"]]})
    kuberay.apply(cluster(elastic("new"), elastic("b", most=20), elastic("a")))
    assert [
        (g["groupName"], g["replicas"], g["maxReplicas"], g.get("scaleStrategy"))
        for g in groups(kuberay)
    ] == [
        ("a", 3, 8, {"workersToDelete": ["a"]}),
        ("b", 5, 20, {"workersToDelete": ["b"]}),
        ("new", 0, 8, None),
    ]


HAND_EDITS = {
    "workers.a.replicas": (lambda b: groups(b)[0].update(replicas=1), "update"),
    "workers.a.name": (lambda b: groups(b).pop(), "update"),
    "labels.team": (lambda b: b.body("cluster", "c")["metadata"]["labels"].clear(), "update"),
    "suspend": (lambda b: b.body("cluster", "c")["spec"].update(suspend=True), "update"),
    "workers.a.image": (lambda b: pod(b)["containers"][0].update(image="other"), "replace"),
    "workers.a.tolerations.0.key": (lambda b: pod(b)["tolerations"][0].update(key="x"), "replace"),
}


@pytest.mark.parametrize("field", HAND_EDITS)
def test_promise_2_a_hand_edit_of_a_declared_field_is_drift(kuberay, field):
    edit, action = HAND_EDITS[field]
    declared = cluster(fixed(tolerations=[SPOT]), labels={"team": "ml"})
    kuberay.apply(declared)
    edit(kuberay)
    plan = kuberay.plan(declared)
    assert actions(plan) == {"cluster.c": action}
    assert field in effects(plan)
    kuberay.apply(declared)


def test_promise_2_resuming_writes_an_explicit_false(kuberay):
    kuberay.apply(cluster(suspend=True))
    kuberay.apply(cluster())
    assert kuberay.body("cluster", "c")["spec"]["suspend"] is False


def test_promise_2_a_removed_field_goes_and_its_neighbours_stay(kuberay):
    kuberay.apply(cluster(annotations={"ours": "1"}))
    kuberay.body("cluster", "c")["metadata"]["annotations"]["theirs"] = "1"
    kuberay.apply(cluster())
    annotations = kuberay.body("cluster", "c")["metadata"]["annotations"]
    assert ("ours" in annotations, "theirs" in annotations) == (False, True)


@pytest.mark.parametrize(
    ("after", "action"),
    [
        (cluster(elastic(most=9), shape=RECREATE), "update"),
        (cluster(elastic(), shape=RECREATE, labels={"team": "ml"}), "update"),
        (cluster(elastic(), shape=RECREATE, suspend=True), "update"),
        (cluster(elastic()), "update"),
        (cluster(elastic(idle_timeout="1m"), shape=RECREATE), "replace"),
        (cluster(elastic(), elastic("b"), shape=RECREATE), "replace"),
    ],
)
def test_promise_2_under_recreate_only_sizes_change_in_place(kuberay, after, action):
    kuberay.apply(cluster(elastic(), shape=RECREATE))
    assert actions(kuberay.plan(after)) == {"cluster.c": action}


def test_promise_2_under_recreate_suspending_one_group_restarts_all(kuberay):
    kuberay.apply(cluster(fixed(), shape=RECREATE))
    plan = kuberay.plan(cluster(fixed(overrides={"suspend": True}), shape=RECREATE))
    assert effects(plan) == {"workers.a.suspend": RESTART}


def test_promise_2_turning_recreate_on_is_not_shown_as_harmless(kuberay):
    kuberay.apply(cluster(elastic()))
    plan = kuberay.plan(cluster(elastic(idle_timeout="1m"), shape=RECREATE))
    assert actions(plan) == {"cluster.c": "replace"}


@pytest.mark.parametrize("declared", [[], [SPOT]])
def test_promise_2_what_kueue_writes_is_no_change(kuberay, declared):
    def queued(tolerations, **labels):
        group = fixed(tolerations=tolerations, node_selector={"zone": "a"})
        return cluster(group, labels={**QUEUED, **labels})

    kuberay.apply(queued(declared))
    kuberay.body("cluster", "c")["spec"]["suspend"] = True
    assert actions(kuberay.plan(queued(declared))) == {}
    kuberay.body("cluster", "c")["spec"]["suspend"] = False
    pod(kuberay).setdefault("tolerations", []).append({"key": "flavor", "operator": "Exists"})
    pod(kuberay)["nodeSelector"]["flavor"] = "a100"
    assert actions(kuberay.plan(queued(declared))) == {}
    kuberay.apply(queued(declared, team="vision"))
    assert pod(kuberay)["tolerations"][-1]["key"] == "flavor"
    assert actions(kuberay.plan(queued([*declared, GPU]))) == {"cluster.c": "replace"}


IN_QUEUE = {"labels": QUEUED}
ELASTIC_IN_QUEUE = {**IN_QUEUE, "annotations": {"kueue.x-k8s.io/elastic-job": "true"}}
OTHER_QUEUE = {"labels": {"kueue.x-k8s.io/queue-name": "other"}}


@pytest.mark.parametrize(
    ("before", "after", "action"),
    [
        (cluster(fixed(), **IN_QUEUE), cluster(fixed(replicas=3), **IN_QUEUE), "replace"),
        (cluster(fixed(), **IN_QUEUE), cluster(fixed(), fixed("b"), **IN_QUEUE), "replace"),
        (cluster(fixed(), **IN_QUEUE), cluster(**IN_QUEUE), "replace"),
        (cluster(**IN_QUEUE), cluster(**OTHER_QUEUE), "replace"),
        (cluster(), cluster(**IN_QUEUE), "replace"),
        (
            cluster(fixed(), **ELASTIC_IN_QUEUE),
            cluster(fixed(replicas=3), **ELASTIC_IN_QUEUE),
            "update",
        ),
        (job(), job(**IN_QUEUE), None),
        (job(**IN_QUEUE), job(**OTHER_QUEUE), None),
    ],
)
def test_promise_2_what_kueue_would_restart_or_refuse_is_no_update(kuberay, before, after, action):
    kuberay.apply(before)
    assert actions(kuberay.plan(after)).get(after.address) == action
    kuberay.apply(after)


@pytest.mark.parametrize("left", [[SPOT], [GPU], []])
def test_promise_2_a_removed_toleration_is_a_change(world, left):
    world.apply(cluster(fixed(tolerations=[SPOT, GPU])))
    assert actions(world.plan(cluster(fixed(tolerations=left)))) == {"cluster.c": "replace"}
