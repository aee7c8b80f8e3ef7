"""What admission does to a write of ours is no drift. A later hand edit is."""

import copy

import pytest

from rayinfra import ApplyError, Head, PlanError, RayInfraError, SecretRef, SharedCluster
from rayinfra.lifecycle.errors import ProviderError
from rayinfra.planning.admitted import ADMITTED
from tests.planning.declare import (
    IMAGE,
    NEW_IMAGE,
    actions,
    cluster,
    config,
    effects,
    fixed,
    job,
    manifest,
    spec,
)

PROXY = {"name": "proxy", "image": "proxy:1", "resources": {"limits": {"cpu": "0.5"}}}


def head_pod(body):
    return body["spec"]["headGroupSpec"]["template"]["spec"]


def ray(body):
    return next(each for each in head_pod(body)["containers"] if each["name"] == "ray-head")


EDITS = {
    "appends": lambda body: head_pod(body)["containers"].append(copy.deepcopy(PROXY)),
    "prepends": lambda body: head_pod(body)["containers"].insert(0, copy.deepcopy(PROXY)),
    "rewrites": lambda body: ray(body).update(image=f"mirror/{ray(body)['image']}"),
    "drops": lambda body: ray(body)["resources"].pop("limits"),
    "reorders": lambda body: head_pod(body)["tolerations"].reverse(),
}
SHAPE = {"head": Head(tolerations=[{"key": key, "operator": "Exists"} for key in "ab"])}


def admitting(world, edit, kind="cluster", verbs=("create",)):
    world.admission = lambda verb, each, body: each == kind and verb in verbs and edit(body)


def told(world, *resources):
    events = []
    world.apply(*resources, on_event=events.append)
    return [event.message for event in events if "the server " in event.message]


@pytest.fixture(params=EDITS)
def mutating(request, kuberay):
    admitting(kuberay, EDITS[request.param])
    return kuberay


def test_it_is_said_once_kept_through_updates_and_no_drift(mutating):
    (message,) = told(mutating, cluster(fixed(), shape=SHAPE))
    assert "head." in message and "proxy" not in message
    admitted = copy.deepcopy(head_pod(mutating.body("cluster", "c")))
    grown = cluster(fixed(replicas=3), shape=SHAPE)
    assert actions(mutating.plan(grown)) == {"cluster.c": "update"}
    assert told(mutating, grown) == []
    assert head_pod(mutating.body("cluster", "c")) == admitted
    assert "mirror" not in mutating.get("cluster", "c").marks[ADMITTED]


def test_a_new_declaration_and_a_hand_edit_still_show_as_themselves(mutating):
    mutating.apply(cluster(shape=SHAPE))
    renewed = cluster(shape={**SHAPE, "image": NEW_IMAGE})
    assert effects(mutating.plan(renewed)) == {"head.image": "forces replacement"}
    ray(mutating.body("cluster", "c"))["image"] = "by-hand"
    assert effects(mutating.plan(cluster(shape=SHAPE))) == {"head.image": "forces replacement"}


def test_what_was_added_may_be_respelt_but_not_edited(kuberay):
    admitting(kuberay, EDITS["appends"])
    kuberay.apply(cluster())
    added = head_pod(kuberay.body("cluster", "c"))["containers"][1]
    added.update(resources={"limits": {"cpu": "500m"}}, securityContext={})
    assert actions(kuberay.plan(cluster())) == {}
    added["image"] = "by-hand"
    assert actions(kuberay.plan(cluster())) == {"cluster.c": "replace"}


def die_before_remembering(world, *resources):
    def fail(verb, kind, name):
        if (verb, kind) == ("annotate", "cluster"):
            raise ProviderError("killed")

    world.on_request = fail
    with pytest.raises(ApplyError, match="killed"):
        world.stack(*resources).apply()
    world.on_request = lambda *_: None


def test_an_apply_that_dies_before_remembering_is_finished_by_the_next(mutating):
    declared = cluster(fixed(), shape=SHAPE)
    die_before_remembering(mutating, declared)
    (change,) = mutating.plan(declared).changes
    assert (change.action, change.fields) == ("update", ())
    assert len(told(mutating, declared)) == 1
    mutating.body("cluster", "c")["spec"]["workerGroupSpecs"][0]["scaleStrategy"] = {}
    assert actions(mutating.plan(declared)) == {}


def test_a_hand_edit_after_such_a_death_is_not_taken_for_admission(mutating):
    die_before_remembering(mutating, cluster(shape=SHAPE))
    ray(mutating.body("cluster", "c"))["image"] = "by-hand"
    assert actions(mutating.plan(cluster(shape=SHAPE))) == {"cluster.c": "replace"}


def test_what_was_added_to_a_cluster_of_the_first_release_does_not_replace_it(kuberay):
    admitting(kuberay, EDITS["prepends"])
    kuberay.apply(cluster())
    del kuberay.rows["cluster", "c"].marks[ADMITTED]
    assert actions(kuberay.plan(cluster())) == {"cluster.c": "update"}
    assert actions(kuberay.plan(cluster(shape={"image": NEW_IMAGE}))) == {"cluster.c": "replace"}


def test_an_ignored_hand_edit_is_not_taken_for_admission(kuberay):
    kuberay.apply(cluster(fixed()))
    ray(kuberay.body("cluster", "c"))["image"] = "by-hand"
    kuberay.apply(cluster(fixed(replicas=3), ignore_changes=["head.image"]))
    assert actions(kuberay.plan(cluster(fixed(replicas=3)))) == {"cluster.c": "replace"}


def test_an_edit_in_place_finds_its_item_in_a_rearranged_list(kuberay):
    def deployment(*images):
        containers = [{"name": f"c{i}", "image": image} for i, image in enumerate(images)]
        content = {"spec": {"template": {"spec": {"containers": containers}}}}
        return manifest("Deployment", "d", content, "apps/v1")

    def containers(body):
        return body["spec"]["template"]["spec"]["containers"]

    def rearrange(body):
        containers(body)[:] = [dict(PROXY), *reversed(containers(body))]

    admitting(kuberay, rearrange, kind := "apps/v1/Deployment")
    for images, stored in (("ab", "ba"), ("xb", "bx"), ("xbc", "xbc"), ("x", "x")):
        kuberay.apply(deployment(*images))
        assert [each["image"] for each in containers(kuberay.body(kind, "d"))] == [
            "proxy:1",
            *stored,
        ]


def test_what_is_made_of_an_update_and_of_a_job_is_remembered_too(kuberay):
    admitting(kuberay, lambda body: body["data"].update(key="vetted"), "v1/ConfigMap", ["update"])
    kuberay.apply(config())
    assert len(told(kuberay, config(data={"key": "new"}))) == 1
    admitting(kuberay, lambda body: body["spec"].update(activeDeadlineSeconds=60), "job")
    assert "changed timeout" in told(kuberay, job(timeout="4h"))[0]


def on_a_pool(count=1):
    pool = SharedCluster("pool", spec(**SHAPE), count=count)
    return [job(f"j{number}", on=pool) for number in range(8)]


def test_eight_jobs_share_one_cluster(mutating):
    mutating.apply(*on_a_pool())
    assert len(mutating.names("cluster")) == 1


@pytest.mark.parametrize("edit", ["prepends", "rewrites"])
def test_what_is_done_to_a_cluster_when_it_is_claimed_is_no_drift(kuberay, edit):
    admitting(kuberay, EDITS["appends"])
    seen = set()

    def on_first_update(verb, kind, name):
        if (verb, kind) == ("annotate", "cluster") and name not in seen:
            row = kuberay.rows[kind, name]
            if "lists" in row.marks[ADMITTED]:
                seen.add(name)
                EDITS[edit](row.body)

    kuberay.on_request = on_first_update
    kuberay.apply(*on_a_pool(), parallelism=1)
    assert kuberay.names("cluster") == list(seen) and len(seen) == 1


def test_a_shared_cluster_that_nobody_remembered_is_reused_and_then_remembered(mutating):
    jobs = on_a_pool()
    mutating.apply(jobs[0])
    (name,) = mutating.names("cluster")
    del mutating.rows["cluster", name].marks[ADMITTED]
    mutating.apply(*jobs[:2])
    mutating.body("cluster", name)["spec"]["suspend"] = False
    mutating.apply(*jobs)
    assert mutating.names("cluster") == [name]


def test_whatever_edits_each_shared_cluster_cannot_multiply_them(kuberay):
    def edit(verb, kind, name):
        if (verb, kind) == ("create", "job"):
            for each in kuberay.names("cluster"):
                ray(kuberay.body("cluster", each))["image"] = "by-a-controller"

    kuberay.on_request, jobs = edit, on_a_pool()
    with pytest.raises(ApplyError, match="no more are started"):
        kuberay.stack(*jobs).apply(parallelism=1)
    with pytest.raises(PlanError, match=r"head\.image has drifted"):
        kuberay.plan(*jobs)
    assert len(kuberay.names("cluster")) == 3
    kuberay.stack(*jobs).destroy()


def test_an_empty_selector_is_not_an_absent_one(kuberay):
    pods = {"matchLabels": {"a": "b"}}
    for peer in (
        {"namespaceSelector": {}},
        {"podSelector": {}},
        {"podSelector": pods},
        {"podSelector": pods, "namespaceSelector": {}},
        {"podSelector": pods},
    ):
        rules = [{"from": [peer]}]
        policy = manifest(
            "NetworkPolicy", "n", {"spec": {"ingress": rules}}, "networking.k8s.io/v1"
        )
        own = cluster(shape={"overrides": {"networkPolicy": {"head": {"ingressRules": rules}}}})
        kuberay.apply(policy, own)
        assert kuberay.body("networking.k8s.io/v1/NetworkPolicy", "n")["spec"]["ingress"] == rules
        assert (
            kuberay.body("cluster", "c")["spec"]["networkPolicy"]["head"]["ingressRules"] == rules
        )


def secret(name, **data):
    return manifest("Secret", name, {"stringData": data})


def test_a_key_that_a_declared_secret_lacks_is_refused(kuberay):
    env = {"TOKEN": SecretRef("s", "token")}
    for user in (job(env=env), cluster(shape={"env": env})):
        kuberay.plan(user, secret("s", token="1"))
        with pytest.raises(
            RayInfraError, match=r"reads the key token of secret\.s, which has only k"
        ):
            kuberay.plan(user, secret("s", k="1"))


def test_a_secret_named_as_its_cluster_has_to_hold_the_token(kuberay):
    kuberay.plan(cluster(shape={"auth": "disabled"}), secret("c", k="1"))
    kuberay.plan(cluster(shape={"image": IMAGE}), secret("c", auth_token="1"))
    with pytest.raises(RayInfraError, match="needs the key auth_token"):
        kuberay.plan(cluster(), secret("c", k="1"))


def test_a_stamp_that_would_not_fit_is_refused(kuberay):
    nearly_full = {"note": "x" * 250_000}
    needs = [config(f"a-rather-long-name-{number}") for number in range(300)]
    kuberay.plan(job(depends_on=needs))
    with pytest.raises(RayInfraError, match=r"job\.j.*Gather its 300 dependencies"):
        kuberay.plan(job(depends_on=needs, annotations=nearly_full))
    with pytest.raises(RayInfraError, match="--server-side"):
        kuberay.plan(config(data={f"key-{number:012}": "" for number in range(13_000)}))
