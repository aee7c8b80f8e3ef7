"""Fit, against a real ResourceQuota and LimitRange. The pods exist, but no node takes them."""

import json
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rayinfra import (
    Application,
    Cluster,
    ClusterSpec,
    Head,
    Job,
    Service,
    SharedCluster,
    Stack,
    Submitter,
    WorkerGroup,
)
from rayinfra.capacity.amounts import number, read_amounts
from rayinfra_kuberay import KubeRay
from tests.e2e.test_least_privilege import as_user
from tests.planning.declare import IMAGE
from tests.safety.server import NAMESPACES, Server
from tests.sandbox.waiting import wait_for

NOWHERE = {"node_selector": {"pool": "none"}}
KEYS = (
    *("pods", "cpu", "requests.memory", "limits.cpu", "limits.memory", "requests.nvidia.com/gpu"),
    *("secrets", "count/rayclusters.ray.io", "count/rayjobs.ray.io", "count/jobs.batch"),
    "count/roles.rbac.authorization.k8s.io",
)
DEFAULTS = {
    "type": "Container",
    "defaultRequest": {"cpu": "150m", "memory": "100Mi"},
    "default": {"cpu": "3", "memory": "5Gi"},
}


@pytest.fixture
def new_server(kubernetes):
    """Makes namespaces."""
    with ExitStack() as servers:

        def make():
            server = servers.enter_context(closing(Server(f"test-{secrets.token_hex(4)}")))
            server.call("POST", NAMESPACES, {"metadata": {"name": server.namespace}})
            servers.callback(server.call, "DELETE", f"{NAMESPACES}/{server.namespace}")
            wait_for(lambda: server.get("serviceaccounts", "default"), "the service account")
            return server

        yield make


def stack(server, *resources, name="demo"):
    return Stack(name, resources, KubeRay(namespace=server.namespace, reaper=False))


def set_quota(server, hard, name="team", **spec):
    if server.get("resourcequotas", name):
        server.patch("resourcequotas", name, {"spec": {"hard": hard}})
    else:
        body = {"metadata": {"name": name}, "spec": {"hard": hard, **spec}}
        server.create("resourcequotas", body)

    def counted():
        status = server.get("resourcequotas", name)["status"]
        return read_amounts(status.get("hard")) == read_amounts(hard) and (
            status["used"].keys() == hard.keys()
        )

    wait_for(counted, "the quota to be counted")


def used(server, name="team"):
    found = read_amounts(server.get("resourcequotas", name)["status"]["used"])
    return {key: number(amount) for key, amount in found.items() if amount}


def fit(declared):
    return json.loads(declared.plan().to_json())["fit"]


def refusal(server, cluster):
    conditions = server.get("rayclusters", cluster).get("status", {}).get("conditions", ())
    return next((c["message"] for c in conditions if c["type"] == "ReplicaFailure"), "")


def generated(seed):
    chance = random.Random(seed)

    def container(name, **more):
        side = chance.choice(["requests", "limits", None])
        size = {"cpu": chance.choice(["50m", "700m", "2500m"]), "memory": "300Mi"}
        return {"name": name, "image": IMAGE, "resources": {side: size} if side else {}, **more}

    def role():
        init = [container("stays", restartPolicy="Always"), container("first")]
        chance.shuffle(init)
        pod = {"initContainers": init[: chance.randrange(3)]}
        if chance.random() < 0.4:
            pod["containers"] = [{}, container("beside")]
        if chance.random() < 0.5:
            pod["activeDeadlineSeconds"] = 3600
        return {
            "cpu": chance.choice([None, "100m", 1.5]),
            "memory": chance.choice([None, "128Mi", "1G"]),
            "pod_template": {"spec": {key: value for key, value in pod.items() if value}},
            **NOWHERE,
        }

    def spec(autoscaling):
        size = {"min_replicas": 1, "max_replicas": 3} if autoscaling else {"replicas": 1}
        first = WorkerGroup("a", **size, num_hosts=chance.choice([1, 2]), **role())
        return ClusterSpec(
            IMAGE, head=Head(**role()), workers=[first, WorkerGroup("b", gpu=2, **role())]
        )

    named, pool = Cluster("named", spec(seed % 2)), SharedCluster("pool", spec(not seed % 2))
    submitter = Submitter(**role()) if seed % 2 else Submitter(native=True, cpu=None, **NOWHERE)
    own = Job("own", "python run.py", spec(False), submitter=submitter)
    return [named, pool, SharedCluster("same", pool.spec), own]


def counted_equals_charged(server, seed):
    declared = stack(server, *generated(seed))
    server.create("limitranges", {"metadata": {"name": "sizes"}, "spec": {"limits": [DEFAULTS]}})
    set_quota(server, dict.fromkeys(KEYS, "0"))
    set_quota(server, {"pods": "0", "cpu": "0"}, "brief", scopes=["Terminating"])
    needs = {"team": {}, "brief": {}}
    for misfit in fit(declared):
        assert misfit["verdict"] == "cannot_start"
        needs[misfit["limit"].split()[1]][misfit["resource"]] = misfit["need"]
    assert needs["team"].keys() == set(KEYS)
    for name, need in needs.items():
        if need:
            set_quota(server, {key: str(amount) for key, amount in need.items()}, name)
    declared.apply(no_wait=True, require_fit=True)

    def all_exist():
        # The operator starts a submitter only once the job's cluster is ready.
        own = [name for name in server.names("rayclusters") if "own" in name]
        if own and not used(server).get("count/jobs.batch"):
            server.patch("rayclusters", f"{own[0]}/status", {"status": {"state": "ready"}})
        return len(server.names("pods")) == needs["team"]["pods"]

    wait_for(all_exist, "every pod to exist")
    wait_for(lambda: all(used(server, name) == needs[name] for name in needs), "the same charge")
    assert {misfit["verdict"] for misfit in fit(declared)} == {"cannot_reach_maximum"}


def test_the_demand_of_generated_stacks_is_what_the_quota_is_charged(new_server):
    servers = [new_server() for _ in range(4)]
    with ThreadPoolExecutor(len(servers)) as pool:
        list(pool.map(counted_equals_charged, servers, range(len(servers))))


def cluster(name, replicas=1, **group):
    workers = [WorkerGroup("a", replicas=replicas, **NOWHERE, **group)]
    return Cluster(name, ClusterSpec(IMAGE, head=Head(**NOWHERE), workers=workers))


def test_what_cannot_start_for_a_quota_is_refused_and_what_is_left_of_it_fits(new_server):
    server = new_server()
    set_quota(server, {"cpu": "6"})
    stack(server, cluster("theirs"), name="other").apply(no_wait=True)
    wait_for(lambda: used(server) == {"cpu": 2}, "the neighbour's pods")
    too_large = stack(server, cluster("c", replicas=4))
    assert [(m["need"], m["free"]) for m in fit(too_large)] == [(5, 4)]
    too_large.apply(no_wait=True)
    wait_for(lambda: "exceeded quota" in refusal(server, "c"), "the server to refuse a worker")
    # It holds less than it asks for, and only that is free for it.
    assert [(m["need"], m["free"]) for m in fit(too_large)] == [(5, 4)]
    assert fit(stack(server, cluster("c", replicas=3))) == []


def test_the_pods_that_a_plan_objects_to_are_those_that_the_server_refuses(new_server):
    server = new_server()
    limits = [
        {"type": "Container", "min": {"memory": "64Mi"}, "default": {"memory": "4Gi"}},
        {"type": "Container", "maxLimitRequestRatio": {"cpu": "4"}},
        {"type": "Pod", "max": {"cpu": "4"}},
    ]
    for index, entry in enumerate(limits):
        server.create(
            "limitranges", {"metadata": {"name": f"r{index}"}, "spec": {"limits": [entry]}}
        )
    groups = {
        "fine": {"cpu": 4, "requests": {"cpu": 1}, "memory": None},
        "small": {"memory": "32Mi"},
        "large": {"cpu": 5},
        "bursts": {"cpu": 2, "requests": {"cpu": "400m"}},
        "unsized": {"cpu": None},
        "above-default": {"memory": "5Gi", "limits": {"memory": None}},
    }
    declared = stack(server, *(cluster(name, **group) for name, group in groups.items()))
    objected = {a.removeprefix("cluster.") for misfit in fit(declared) for a in misfit["addresses"]}
    assert objected == groups.keys() - {"fine"}
    declared.apply(no_wait=True)
    wait_for(lambda: all(refusal(server, name) for name in objected), "each to be refused")
    wait_for(lambda: any("fine-a-worker" in pod for pod in server.names("pods")), "the other's pod")


def test_nodes_prices_and_a_quota_that_requires_sizes_are_read(new_server):
    server = new_server()
    set_quota(server, {"limits.memory": "1Ti"})
    prices = {"metadata": {"name": "rayinfra-prices"}, "data": {"cpu": "0.5", "currency": "EUR"}}
    server.create("configmaps", prices)
    text = str(
        stack(server, Cluster("c", ClusterSpec(IMAGE, head=Head(cpu=500, memory=None)))).plan()
    )
    assert "Cost: 0.00 -> 250.00 EUR an hour." in text
    assert "head: a pod needs 500 CPUs, and the largest node for it has 32." in text
    assert "ResourceQuota team refuses it: container ray-head has no memory limit" in text


def test_the_released_role_plans_unchecked_and_the_published_one_checks(kubectl, tmp_path):
    kubectl("apply", "--filename", Path(__file__).parents[1] / "formats" / "v1" / "roles.yaml")
    kubectl("create", "quota", "team", "--hard=cpu=1")
    kubectl("create", "configmap", "rayinfra-prices", "--from-literal=cpu=2")
    declared = Stack("demo", [cluster("c")], as_user(kubectl, "rayinfra-plan", tmp_path))
    assert str(declared.plan(require_fit=True)).splitlines()[-2:] == [
        "Cost: 0.00 -> 4.00 an hour. Unpriced: memory.",
        "Fit: not checked against LimitRanges, ResourceQuotas and nodes (you may not list them).",
    ]
    for role in KubeRay().roles():
        kubectl("apply", "--filename=-", input=role)
    wait_for(lambda: fit(declared), "the new Role to hold")
    assert "Fit: not checked against nodes (you" in str(declared.plan())


def test_a_rollout_counts_both_of_its_clusters(new_server):
    server = new_server()
    set_quota(server, {"cpu": "3"})

    def declared(model):
        app = Application("app:build", args={"model": model})
        return stack(server, Service("api", app, cluster("unused").spec))

    declared("v1").apply(no_wait=True, require_fit=True)
    wait_for(lambda: used(server) == {"cpu": 2}, "the service's pods")
    assert fit(declared("v1")) == []
    assert [(m["verdict"], m["need"], m["free"]) for m in fit(declared("v2"))] == [
        ("cannot_start", 4, 3)
    ]
