"""What belongs to others survives, and so does work that starts at the last moment."""

import pytest

from rayinfra import ApplyError, BusyError, Forbidden, PlanError
from tests.safety.declare import ELSEWHERE, NEW_IMAGE, cluster, config, job, manifest
from tests.safety.proxy import refusal
from tests.sandbox.waiting import wait_for

POD = {"spec": {"containers": [{"name": "ray", "image": "rayproject/ray:2.61.0"}]}}
BARE = {**ELSEWHERE, "headGroupSpec": {"rayStartParams": {}, "template": POD}}


def ray_object(kind, spec, **metadata):
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def child_of(parent, name):
    """As KubeRay makes one: with the parent's labels and annotations, and so with its stamp."""
    metadata = parent["metadata"]
    owner = {key: parent[key] for key in ("apiVersion", "kind")}
    owner.update(name=metadata["name"], uid=metadata["uid"], controller=True)
    copied = {key: metadata[key] for key in ("labels", "annotations")}
    return ray_object("RayCluster", BARE, name=name, ownerReferences=[owner], **copied)


def outside_job(server):
    spec = {**ELSEWHERE, "entrypoint": "x", "clusterSelector": {"ray.io/cluster": "c"}}
    server.create("rayjobs", ray_object("RayJob", spec, name="late"))


def test_promise_3_neighbours_survive_every_apply_and_destroy(stack, proxy, server):
    service = manifest(
        "RayService", "serve", {"spec": {**ELSEWHERE, "rayClusterConfig": BARE}}, "ray.io/v1"
    )
    theirs = cluster(name="theirs"), config("theirs"), job()
    stack(*theirs, name="other").apply()
    name = stack(service, job()).apply()["job.j"].name
    children = {
        "of-job": server.get("rayjobs", name),
        name: server.get("rayjobs", name),
        "of-service": server.get("rayservices", "serve"),
    }
    for child, parent in children.items():
        server.create("rayclusters", child_of(parent, child))
    server.create("rayclusters", ray_object("RayCluster", BARE, name="plain"))
    labels = {"rayinfra.io/stack": "demo"}
    server.create("rayclusters", ray_object("RayCluster", BARE, name="labelled", labels=labels))
    server.create("configmaps", {"metadata": {"name": "plain"}})
    before = server.contents()
    proxy.requests.clear()

    stack(service, job(), cluster(), config()).apply()
    stack(service, job(), cluster(shape={"image": NEW_IMAGE})).apply()
    stack(service, job()).apply()
    assert {k: v for k, v in server.contents().items() if "rayinfra-stack-demo" not in k} == {
        k: v for k, v in before.items() if "rayinfra-stack-demo" not in k
    }
    with pytest.raises(PlanError, match="belongs to another object"):
        stack(cluster(name="of-service", adopt=True)).plan()
    stack().destroy()

    # Children go with their parents, by Kubernetes' own garbage collection.
    assert not {write.name for write in proxy.writes() if write.plural == "rayclusters"} - {"c"}
    assert set(server.names("rayclusters")) - set(children) == {"labelled", "plain", "theirs"}
    assert server.get("configmaps", "plain") and not stack(*theirs, name="other").plan().has_changes
    deletes = [write for write in proxy.writes() if write.method == "DELETE"]
    assert {tuple(write.body["preconditions"]) for write in deletes} == {("uid", "resourceVersion")}


def test_promise_3_an_object_that_takes_the_name_at_the_last_moment_survives(stack, proxy, server):
    stack(config()).apply()

    def swap(request):
        server.delete("configmaps", "settings")
        server.create("configmaps", {"metadata": {"name": "settings"}})

    unused = proxy.once(lambda request: str(request) == "DELETE configmaps/settings", swap)
    stack().destroy()
    assert not unused and list(server.contents()) == ["configmaps/settings"]


def test_promise_3_an_object_that_appears_under_a_declared_name_is_not_taken(stack, proxy, server):
    def create(request):
        server.create("configmaps", {"metadata": {"name": "settings"}})

    proxy.once(lambda request: str(request) == "POST configmaps/settings", create)
    with pytest.raises(ApplyError, match=r"configmap\.settings: someone else created it"):
        stack(config()).apply()
    stack().destroy()
    assert list(server.contents()) == ["configmaps/settings"]


def test_promise_4_a_job_that_appears_between_plan_and_apply_saves_its_cluster(stack, server):
    stack(cluster()).apply()
    plan = stack().plan(destroy=True)
    assert plan.changes[0].busy == ()
    outside_job(server)
    with pytest.raises(BusyError, match=r"cluster\.c: job late is pending"):
        stack().apply(plan)
    assert server.names("rayclusters") == ["c"]
    stack().apply(plan, force=True)
    assert server.names("rayclusters") == []


def test_promise_4_it_is_checked_again_at_the_moment_of_deletion(stack, server):
    stack(cluster()).apply()

    def on_event(event):
        if event.kind == "started":
            outside_job(server)

    with pytest.raises(ApplyError, match="job late is pending"):
        stack(cluster(shape={"image": NEW_IMAGE})).apply(on_event=on_event)
    assert "deletionTimestamp" not in server.get("rayclusters", "c")["metadata"]


def test_promise_4_a_cluster_that_may_not_be_asked_is_not_idle(stack, proxy, server):
    stack(cluster(shape={"auth": "disabled"})).apply()
    proxy.fault = lambda request: refusal(403) if "/proxy/" in request.path else None
    assert "checked at apply" in str(stack().plan(destroy=True))
    with pytest.raises(ApplyError, match="cannot ask Ray"):
        stack().destroy()
    assert server.names("rayclusters") == ["c"]


@pytest.mark.parametrize("plural", ["rayclusters", "rayjobs", "configmaps", "secrets"])
def test_promise_3_forbidden_is_never_absent(stack, proxy, plural):
    declared = stack(cluster(), job(), manifest("Secret", "s", {"stringData": {"k": "v"}}))
    proxy.fault = lambda request: refusal(403) if request.plural == plural else None
    commands = [declared.plan, declared.apply, declared.destroy]
    if plural == "secrets":  # a pull request's plan need not read them
        assert "checked at apply" in str(declared.plan())
        commands = [declared.apply]
    for command in commands:
        with pytest.raises(Forbidden):
            command()
    assert proxy.writes() == []


def test_promise_3_a_missing_permission_is_found_before_the_first_write(stack, proxy, server):
    rules = [
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]},
        {"apiGroups": ["ray.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
    ]
    server.create("roles", {"metadata": {"name": "reader"}, "rules": rules})
    server.create(
        "rolebindings",
        {
            "metadata": {"name": "reader"},
            "roleRef": {"kind": "Role", "name": "reader"},
            "subjects": [{"kind": "User", "name": "reader"}],
        },
    )
    proxy.user, declared = "reader", stack(cluster(depends_on=[config()]))
    wait_until_allowed(server, "reader")
    assert len(declared.plan().changes) == 2
    with pytest.raises(Forbidden, match=r"cannot create rayclusters.*Nothing was written"):
        declared.apply()
    assert proxy.writes() == []


def wait_until_allowed(server, user):
    path, headers = server.path("configmaps"), {"Impersonate-User": user}
    wait_for(lambda: server.send("GET", path, None, headers).status == 200, "the Role to count")
