"""A stack's labels, and its resources by address."""

import pytest

from rayinfra import (
    Application,
    DeclarationError,
    ExistingCluster,
    Head,
    Service,
    SharedCluster,
    Stack,
    Volume,
)
from rayinfra_kuberay.rendering.clusters import groups_of
from tests.planning.declare import actions, cluster, config, effects, fixed, job, manifest, spec

TEAM = {"team": "growth"}


def resources():
    in_body = {"metadata": {"name": "own", "labels": {"team": "body"}}}
    return [
        cluster(fixed()),
        job(on=spec(fixed()), labels={"team": "mine"}, depends_on=[config()]),
        job("guest", on=SharedCluster("pool", spec())),
        manifest("ConfigMap", "own", in_body),
        Volume("data", "1Gi", path="/data"),
    ]


def stack(world, labels, *declared):
    return Stack("demo", declared or resources(), world, labels=labels)


def team(body):
    return body.get("metadata", body).get("labels", {}).get("team")


def on_pods(cluster_spec):
    return [team(group["template"]) for group in groups_of(cluster_spec)]


def test_they_go_on_all_that_the_stack_owns_and_a_resources_own_label_wins(world):
    stack(world, TEAM).apply()
    assert not stack(world, TEAM).plan().has_changes
    found = {
        (kind, name[:6]): team(row.body)
        for (kind, name), row in world.rows.items()
        if row.body and not row.controller
    }
    shared = next(key for key in found if key[0] == "cluster" and key[1] != "c")
    assert found == {
        ("cluster", "c"): "growth",
        shared: None,
        ("job", "demo-j"): "mine",
        ("job", "demo-g"): "growth",
        ("v1/ConfigMap", "settin"): "growth",
        ("v1/ConfigMap", "own"): "body",
        ("v1/PersistentVolumeClaim", "data"): "growth",
    }


@pytest.mark.parametrize("labels", [{"team": "search"}, {**TEAM, "env": "prod"}, {}])
@pytest.mark.parametrize("first", [TEAM, {"other": "x"}])
def test_they_change_in_place_and_rerun_nothing(world, first, labels):
    stack(world, first).apply()
    names = world.names("job"), world.names("cluster")
    plan = stack(world, labels).plan()
    assert set(actions(plan).values()) == {"update"}
    assert set(effects(plan).values()) == {"in place"}
    stack(world, labels).apply()
    assert (world.names("job"), world.names("cluster")) == names
    assert not stack(world, labels).plan().has_changes


def test_they_reach_pods_when_a_cluster_is_made(kuberay):
    own = Head(pod_template={"metadata": {"labels": {"team": "pod"}}})
    declared = cluster(fixed(), shape={"head": own}), job(on=spec(fixed()), labels={"team": "mine"})
    stack(kuberay, TEAM, *declared).apply()
    stack(kuberay, {"team": "search"}, *declared).apply()
    run = kuberay.body("job", kuberay.names("job")[0])["spec"]
    assert on_pods(kuberay.body("cluster", "c")["spec"]) == ["pod", "growth"]
    assert [*on_pods(run["rayClusterSpec"]), team(run["submitterPodTemplate"])] == ["mine"] * 3
    stack(kuberay, {"team": "search"}, *declared).apply(replace="cluster.c")
    assert on_pods(kuberay.body("cluster", "c")["spec"]) == ["pod", "search"]


def test_render_has_them_on_a_service_and_its_pods():
    service = Service("api", Application("app:build"), spec(fixed()))
    assert Stack("demo", [service], labels=TEAM).render().count("team: growth") == 3


@pytest.mark.parametrize(
    "labels", [{"kueue.x-k8s.io/queue-name": "q"}, {"rayinfra.io/stack": "x"}, {"a b": "c"}, ["a"]]
)
def test_labels_that_cannot_work_are_refused(labels):
    with pytest.raises(DeclarationError, match=r"Stack\('demo'\): labels"):
        Stack("demo", labels=labels)


def test_a_stack_gives_all_that_it_holds_as_it_was_declared():
    theirs = ExistingCluster("theirs")
    train = job("train", on=theirs)
    declared = Stack("demo", [train], labels=TEAM)
    assert declared.all_resources == [theirs, train]
    assert declared["job.train"] is train
    assert ("cluster.theirs" in declared, "job.other" in declared) == (True, False)
    with pytest.raises(KeyError, match=r"holds no train. Did you mean job.train\?"):
        declared["train"]
