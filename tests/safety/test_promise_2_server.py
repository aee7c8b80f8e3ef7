"""Plans are true of what a real server does: admission, defaults, empties and apiVersions."""

from collections import Counter

import attrs
import pytest

from rayinfra import ApplyError, Cluster, PlanError, SharedCluster, Stack, WorkerGroup
from rayinfra_kuberay import KubeRay
from tests.planning.declare import actions, effects
from tests.planning.generating import Generator
from tests.safety.declare import ELSEWHERE, cluster, config, elastic, fixed, job, manifest, spec
from tests.safety.proxy import LOSE_RESPONSE, refusal
from tests.sandbox.waiting import wait_for
from tests.support.admission import mirror, mutating, relabel, sidecar


@pytest.fixture
def converge(stack):
    def apply(*resources, **options):
        declared = stack(*resources)
        plan = declared.plan()
        declared.apply(plan, **options)
        assert not (after := declared.plan()).has_changes, str(after)
        return actions(plan)

    return apply


@pytest.fixture
def admission(server):
    labelled = map(relabel, ("configmaps", "secrets", "rayclusters", "rayjobs"))
    with mutating(server.namespace, sidecar("0"), mirror(), *labelled):
        yield


def test_promise_2_generated_stacks_converge_under_admission(stack, server, converge, admission):
    for seed in (3, 4):
        generator = Generator(seed, ELSEWHERE)
        for _ in range(3):
            converge(*generator.resources())
            generator.edit()
    pool = SharedCluster("pool", spec(fixed()), count=2, scope="eight jobs")
    converge(*(job(f"j{number}", on=pool) for number in range(8)))
    clusters = server.list("rayclusters")
    for each in clusters:
        assert each["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["name"] == "audit"
    names = [each["metadata"]["name"] for each in clusters]
    pools = Counter(name.rpartition("-")[0] for name in names)
    (wide,) = (c.name.rpartition("-")[0] for c in stack(pool, name="other").plan().changes)
    assert 1 <= pools.pop(wide) <= 2 and set(pools.values()) <= {1}


def test_promise_6_admission_is_remembered_though_apply_is_cut_short(
    stack, server, proxy, converge, admission
):
    lost, cut = cluster(fixed(), name="lost"), cluster(fixed(), name="cut")
    faults = {"POST rayclusters/lost": LOSE_RESPONSE, "PATCH rayclusters/cut": refusal(400)}
    proxy.fault = lambda request: faults.pop(str(request), None)
    with pytest.raises(ApplyError):
        stack(lost, cut).apply()
    events = []
    assert converge(lost, cut, on_event=events.append) == {"cluster.cut": "update"}
    (said,) = [event.message for event in events if "the server added" in event.message]
    assert "added to head.pod_template.spec.containers, changed workers.a.image" in said

    groups = server.get("rayclusters", "cut")["spec"]["workerGroupSpecs"]
    groups[0]["template"]["spec"]["containers"][0]["image"] = "by-hand"
    server.patch("rayclusters", "cut", {"spec": {"workerGroupSpecs": groups}})
    assert effects(stack(lost, cut).plan()) == {"workers.a.image": "forces replacement"}


def test_promise_2_what_the_reaper_creates_under_admission_is_no_drift(server, admission):
    pool = SharedCluster("pool", spec(elastic()))
    first, second = (job(name, on=pool, labels={"team": "a"}) for name in ("first", "second"))
    provider = KubeRay(namespace=server.namespace)
    Stack("demo", [first], provider).apply(detach=True)
    (started,) = wait_for(lambda: server.names("rayjobs"), "the reaper to start the job")
    server.finish_job(started)
    (made,) = server.list("rayclusters")
    made["spec"]["workerGroupSpecs"][0]["replicas"] = 1  # as the autoscaler would
    server.patch("rayclusters", made["metadata"]["name"], {"spec": made["spec"]})
    plan = Stack("demo", [first, second], provider).plan()
    assert actions(plan) == {"shared_cluster.pool": "reuse", "job.second": "create"}


def test_promise_2_values_are_compared_as_the_server_treats_them(stack, server, converge):
    def declared(peer, size, pod, more=None, **claim):
        labels = {"matchLabels": {"app": "a"}}
        template = {
            "metadata": {"labels": {"app": "a"}},
            "spec": {"containers": [{"name": "c", "image": "none"}], **pod},
        }
        deployment = {"replicas": 0, "selector": labels, "template": template, **(more or {})}
        network = {"podSelector": {}, "ingress": [{"from": [peer]}]}
        claim = {"accessModes": ["ReadWriteOnce"], **claim}
        return [
            manifest("NetworkPolicy", "n", {"spec": network}, "networking.k8s.io/v1"),
            manifest("Deployment", "d", {"spec": deployment}, "apps/v1"),
            manifest(
                "LimitRange", "l", {"spec": {"limits": [{"type": "Pod", "max": {"memory": size}}]}}
            ),
            manifest(
                "PersistentVolumeClaim",
                "v",
                {"spec": {**claim, "resources": {"requests": {"storage": "1024Mi"}}}},
            ),
            config(data={"size": size}),
        ]

    first = {"namespaceSelector": {}}
    converge(*declared(first, "1024Gi", {}, storageClassName="some"))
    same = declared(first, "1048576Mi", {"nodeSelector": {}, "tolerations": []})
    assert converge(*same) == {"configmap.settings": "update"}

    recreate = {"strategy": {"type": "Recreate"}}
    edited = converge(*declared({"podSelector": {}}, "1048576Mi", {}, recreate))
    assert edited == {"networkpolicy.n": "update", "deployment.d": "update"}
    assert server.get("deployments", "d")["spec"]["strategy"] == recreate["strategy"]
    policies = f"/apis/networking.k8s.io/v1/namespaces/{server.namespace}/networkpolicies"
    (rule,) = server.call("GET", f"{policies}/n")["spec"]["ingress"]
    assert rule == {"from": [{"podSelector": {}}]}
    no_class = declared({"podSelector": {}}, "1048576Mi", {}, recreate, storageClassName="")
    assert actions(stack(*no_class).plan()) == {"persistentvolumeclaim.v": "replace"}


def test_promise_3_an_object_keeps_its_owner_under_each_api_version(stack, proxy, converge):
    def scaler(version, name="h", **arguments):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        content = {"spec": {"maxReplicas": 2, "scaleTargetRef": target}}
        return manifest(
            "HorizontalPodAutoscaler", name, content, f"autoscaling/{version}", **arguments
        )

    converge(scaler("v1"), scaler("v1", "stays"))
    with pytest.raises(PlanError, match="belongs to stack demo"):
        stack(scaler("v2", adopt=True), name="other").plan()
    moved = converge(scaler("v2"), scaler("v1", "stays"))
    assert moved == {"horizontalpodautoscaler.h": "update"}
    assert sorted(proxy.created("horizontalpodautoscalers")) == ["h", "stays"]
    assert len(stack().plan(destroy=True).changes) == 2


def test_a_cluster_that_kuberay_suspends_when_idle_is_resumed_for_a_job(stack, server, converge):
    def idling(policy):
        options = {"idleTerminationOptions": {"timeoutSeconds": 600, "policy": policy}}
        shape = spec(WorkerGroup("a", max_replicas=2))
        return attrs.evolve(shape, overrides={**ELSEWHERE, **options})

    if "idleSuspend" not in str(server.call("GET", "/openapi/v3/apis/ray.io/v1")):
        pytest.skip("it needs KubeRay 1.8")
    shown = str(stack(Cluster("c", idling("Delete"))).plan())
    assert "deleted after 10m with no driver (by KubeRay)" in shown and "kept until" not in shown
    own, pool = Cluster("c", idling("Suspend")), SharedCluster("pool", idling("Suspend"))
    converge(own, pool)
    for name in (names := server.names("rayclusters")):
        server.patch("rayclusters", name, {"spec": {"idleSuspend": True}})
        server.patch("rayclusters", f"{name}/status", {"status": {"conditions": []}})
    assert converge(own, pool) == {}
    assert {each.state for each in stack(own, pool).status()} == {"suspended"}
    converge(job("a", on=own), job("b", on=pool))
    assert server.names("rayclusters") == names
    assert not any(each["spec"]["idleSuspend"] for each in server.list("rayclusters"))


def test_a_cluster_keeps_its_token_for_the_clean_up_of_redis(stack, server):
    options = {**ELSEWHERE, "gcsFaultToleranceOptions": {"redisAddress": "redis.invalid:6379"}}
    specs = {"plain": spec(), "tolerant": attrs.evolve(spec(), overrides=options)}
    declared = stack(*(Cluster(name, each) for name, each in specs.items()))
    declared.apply()
    for name in specs:
        held = server.patch(
            "rayclusters", name, {"metadata": {"finalizers": ["test.invalid/hold"]}}
        )
        owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name}
        owners = [{**owner, "uid": held["metadata"]["uid"], "blockOwnerDeletion": True}]
        server.create("secrets", {"metadata": {"name": name, "ownerReferences": owners}})
    declared.destroy(no_wait=True)
    wait_for(lambda: not server.get("secrets", "plain"), "the other cluster's token to go")
    finalizers = server.get("rayclusters", "tolerant")["metadata"]["finalizers"]
    assert finalizers == ["test.invalid/hold"] and server.get("secrets", "tolerant")
    for name in specs:
        server.patch("rayclusters", name, {"metadata": {"finalizers": None}})
