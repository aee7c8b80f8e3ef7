"""What a plan counts, and what it holds that against."""

import itertools
import json
import os
import random
from decimal import Decimal

import networkx
import pytest

from rayinfra import (
    DeleteCluster,
    Deletion,
    Head,
    PlanError,
    SharedCluster,
    Submitter,
)
from rayinfra.capacity.amounts import read_amounts
from rayinfra.capacity.demand import Requirement
from rayinfra.capacity.overlap import heaviest_moment
from rayinfra.capacity.room import Bounds, Machine, Quota, Room, Taint
from rayinfra.lifecycle.live import JobState
from tests.planning.declare import cluster, config, elastic, fixed, job, manifest, spec
from tests.planning.memory import MemoryBackend
from tests.support import cli

QUEUE = {"kueue.x-k8s.io/queue-name": "batch"}


def limit(world, hard, used=None, scopes=(), bounds=()):
    quota = Quota("ResourceQuota team", read_amounts(hard), read_amounts(used), scopes)
    world.surveyor.limits = Room([quota] * bool(hard), bounds)


def document(plan):
    return json.loads(plan.to_json())


def misfits(plan):
    return [(m["verdict"], m["resource"], m["need"], m["free"]) for m in document(plan)["fit"]]


def need(world, *resources, key="requests.cpu", **options):
    limit(world, {key: 0})
    (misfit,) = document(world.plan(*resources, **options))["fit"]
    return misfit["need"]


def run(name, cpu, **arguments):
    """A job of that many CPUs in all."""
    on = spec(head=Head(cpu=cpu - 1))
    return job(name, on=on, submitter=Submitter(cpu=1), **arguments)


def test_a_misfit_names_the_limit_the_need_and_what_is_free(world):
    limit(world, {"requests.cpu": 6, "requests.nvidia.com/gpu": 4}, {"requests.cpu": 4})
    plan = world.plan(cluster(elastic(least=2, most=8, cpu=8, gpu=1)))
    assert str(plan).splitlines()[-2:] == [
        "Warning: cannot start: the stack needs 17.5 of requests.cpu, and ResourceQuota team has "
        "2 free of 6.",
        "Warning: cannot reach its maximum: the stack may need 8 of requests.nvidia.com/gpu, and "
        "ResourceQuota team has 4 free of 4.",
    ]
    assert "! Warning: cannot start" in plan.to_markdown()
    assert misfits(plan) == [
        ("cannot_start", "requests.cpu", 17.5, 2),
        ("cannot_reach_maximum", "requests.nvidia.com/gpu", 8, 4),
    ]


def test_require_fit_refuses_only_what_cannot_start_and_writes_nothing(world, tmp_path):
    limit(world, {"cpu": "3.5"})
    too_large = world.stack(cluster(elastic(least=3)))
    with pytest.raises(PlanError, match=r"does not fit.*\n  cannot start: .* needs 4.5 of cpu"):
        too_large.plan(require_fit=True, out=tmp_path / "saved")
    for plan in (None, too_large.plan()):
        with pytest.raises(PlanError, match="does not fit"):
            too_large.apply(plan, require_fit=True)
    assert (world.writes, list(tmp_path.iterdir())) == ([], [])
    world.stack(cluster(elastic(least=2))).apply(require_fit=True)
    assert world.names("cluster") == ["c"]


def test_what_the_stack_holds_is_free_for_it(world):
    world.apply(cluster(fixed(replicas=3)))
    limit(world, {"cpu": 7}, used={"cpu": 4 + 2})
    assert misfits(world.plan(cluster(fixed(replicas=4)))) == []
    assert misfits(world.plan(cluster(fixed(replicas=5)))) == [("cannot_start", "cpu", 6, 5)]
    assert misfits(world.plan(cluster(fixed(replicas=4), name="instead"))) == []
    limit(world, {"cpu": 1}, used={"cpu": 4})  # lowered since: what runs goes on running
    assert misfits(world.plan(cluster(fixed(replicas=3)))) == []


def test_workers_that_the_autoscaler_added_are_in_the_way(world):
    world.apply(cluster(elastic()))
    world.body("cluster", "c")["spec"]["workerGroupSpecs"][0]["replicas"] = 6
    assert need(world, cluster(elastic(most=9)), cluster(name="new")) == 1.5 + 6 + 1


def test_only_jobs_that_can_run_at_once_are_added(world):
    first = run("first", 4)
    left, right = (run(name, 3, depends_on=[config(name, depends_on=[first])]) for name in "lr")
    last = run("last", 5, depends_on=[left, right])
    assert need(world, last) == 6
    assert need(world, last, run("apart", 2)) == 8
    assert need(world, last, parallelism=1) == 5
    assert need(world, *(run(f"j{n}", 2) for n in range(30))) == 20
    assert "Jobs take turns: their clusters have at most 4 CPUs" in str(world.plan(last))


@pytest.mark.parametrize(("stages", "cpus"), [([], 6), ([DeleteCluster("1h")], 6), (None, 4)])
def test_a_cluster_that_outstays_its_job_counts_beside_the_next(world, stages, cpus):
    first = run("first", 4, deletion=Deletion(on_success=stages))
    assert need(world, run("next", 3, depends_on=[first])) == cpus


def test_a_running_job_counts_and_one_that_has_succeeded_does_not(world):
    world.apply(run("done", 9))
    world.outcome = JobState.RUNNING
    world.stack(run("done", 9), job("going", on=cluster())).apply(no_wait=True)
    assert need(world, run("done", 9), job("going", on=cluster()), run("new", 2)) == 1 + 0.2 + 2


def test_equal_shared_clusters_count_once_and_a_pool_at_its_count(world):
    one, same = (SharedCluster(name, spec(fixed())) for name in ("one", "same"))
    assert need(world, one, same) == 3
    pool = SharedCluster("pool", spec(fixed()), count=3)
    assert need(world, *(job(name, on=pool) for name in "abcd")) == 9.8
    limit(world, {"cpu": 4})
    assert misfits(world.plan(pool)) == [("cannot_reach_maximum", "cpu", 9, 4)]


def test_a_warm_shared_cluster_takes_no_more_room(world):
    pool = SharedCluster("pool", spec(fixed()))
    world.stack(pool, name="other").apply()
    limit(world, {"cpu": 3}, used={"cpu": 3})
    assert misfits(world.plan(pool)) == []


def test_a_queue_is_no_misfit_unless_one_job_is_above_the_whole_quota(world):
    limit(world, {"cpu": 5}, used={"cpu": 5})
    plan = world.plan(*(run(name, 4, labels=QUEUE) for name in "abc"))
    assert misfits(plan) == []
    assert "Fit: not checked against queue batch" in str(plan)
    assert misfits(world.plan(run("a", 6, labels=QUEUE))) == [("cannot_start", "cpu", 6, 5)]


def test_a_scoped_quota_counts_only_its_pods(world):
    high = fixed(pod_template={"spec": {"priorityClassName": "high"}})
    for scope, pods in {
        Requirement("PriorityClass", "In", ("high",)): 2,
        Requirement("PriorityClass", "NotIn", ("high",)): 4,
        Requirement("NotTerminating", "Exists"): 6,
        Requirement("BestEffort", "Exists"): 0,
    }.items():
        limit(world, {"pods": 0, "count/rayclusters.ray.io": 0}, scopes=(scope,))
        found = misfits(world.plan(cluster(high, fixed("b", 3))))
        assert found == [("cannot_start", "pods", pods, 0)] * bool(pods)


def test_manifests_count_their_pods_and_storage(world):
    pod = {"spec": {"containers": [{"name": "c", "resources": {"limits": {"cpu": "300m"}}}]}}
    web = manifest("Deployment", "web", {"spec": {"replicas": 3, "template": pod}}, "apps/v1")
    claim = {"spec": {"resources": {"requests": {"storage": "5Gi"}}}}
    assert need(world, web) == 0.9
    assert (
        need(world, manifest("PersistentVolumeClaim", "d", claim), key="requests.storage")
        == 5 << 30
    )
    for damaged in ({"replicas": "two", "template": []}, {"template": {"spec": {"containers": 1}}}):
        assert document(world.plan(manifest("Deployment", "web", {"spec": damaged}, "apps/v1")))


def test_like_pods_outside_a_bound_are_one_warning(world):
    limit(world, {}, bounds=[Bounds("LimitRange sizes", "Container", most={"cpu": Decimal(4)})])
    plan = world.plan(*(cluster(elastic(cpu=8), name=f"c{n}") for n in range(5)))
    assert str(plan).splitlines()[-1] == (
        "Warning: cannot reach its maximum: cluster.c0, cluster.c1 and 3 more: workers.a: "
        "LimitRange sizes refuses it: container ray-worker has a cpu limit of 8, and the most is 4."
    )


def test_a_pod_is_held_against_the_nodes_that_it_may_get(world):
    gpu_node = {"cpu": 16, "memory": "8Gi", "nvidia.com/gpu": 2}
    world.surveyor.nodes = [
        Machine(read_amounts({"cpu": 4, "memory": "64Gi"})),
        Machine(read_amounts(gpu_node), {"pool": "gpu"}, (Taint("team", "ml", "NoSchedule"),)),
    ]

    def plan(**group):
        return world.plan(cluster(fixed(**group)))

    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    assert misfits(plan(cpu=8)) == [("cannot_start", "cpu", 8, 4)]
    assert misfits(plan(gpu=4, **tolerant)) == [("cannot_start", "nvidia.com/gpu", 4, 2)]
    assert "no one node has that" in str(plan(cpu=8, memory="32Gi", **tolerant))
    assert "Fit: within the nodes' sizes." in str(plan(cpu=8, gpu=2, **tolerant))
    unknown = plan(cpu=99, node_selector={"pool": "made-on-demand"})
    assert misfits(unknown) == []
    assert "not checked against nodes with pool=made-on-demand (there is none now)" in str(unknown)


def test_locally_the_plan_warns_when_the_machine_is_too_small(tmp_path):
    cpus = os.cpu_count()
    (tmp_path / "infra.py").write_text(
        "from rayinfra import *\n"
        f"spec = ClusterSpec(head=Head(cpu={cpus + 1}, memory='1Mi'))\n"
        "stack = Stack('big', [Cluster('c', spec)])\n"
    )
    env = {"RAYINFRA_HOME": str(tmp_path / "home")}
    done = cli.rayinfra("plan", "--require-fit", cwd=tmp_path, env=env, code=1)
    assert (
        f"too small: the stack needs {cpus + 1} CPUs, and this machine has {cpus}." in done.stdout
    )
    assert "does not fit" in done.stderr


@pytest.mark.parametrize("seed", range(20))
def test_the_heaviest_moment_is_that_of_a_search_through_all(seed):
    chance = random.Random(seed)
    names = list("abcdefgh")
    needs = {n: [m for m in names[:i] if chance.random() < 0.3] for i, n in enumerate(names)}
    weights = {name: Decimal(chance.randrange(4)) / 4 for name in names}
    order = networkx.transitive_closure(networkx.DiGraph(needs))
    sets = (s for size in range(9) for s in itertools.combinations(names, size))
    unordered = (s for s in sets if not any(order.has_edge(a, b) for a in s for b in s))
    assert heaviest_moment(weights, needs, 10) == max(sum(weights[n] for n in s) for s in unordered)


def test_a_provider_that_states_no_demand_still_has_totals(monkeypatch):
    world = MemoryBackend()
    monkeypatch.delattr(type(world.dialect), "demand")
    world.apply(cluster(fixed(gpu=1)))
    plan = world.plan(cluster(fixed(replicas=3, gpu=1)), job(on=spec(elastic(most=2))))
    assert str(plan).splitlines()[-1] == (
        "Capacity: adds 2 CPUs and 1 GPU; autoscaling may add another 2 CPUs and 0 GPUs."
    )
