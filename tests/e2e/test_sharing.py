"""Promise 7, and the idle TTL. On Kubernetes the reaper is a real pod under its real Role."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from rayinfra import Cluster, Job, SharedCluster
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.live import CLUSTER, IDLE_SINCE, JOB
from tests.sandbox.waiting import wait_for
from tests.support.targets import bearer, python

LEAVE_ACTORS = """
import ray, ray.data

@ray.remote(num_cpus=0)
class Keeper:
    def ping(self): ...

ray.data.range(2, override_num_blocks=1).map(lambda row: row).take_all()
ray.get(Keeper.options(name="mine", namespace="me", lifetime="detached").remote().ping.remote())
"""
DRIVER = (
    "import ray, subprocess; ray.init(); ray.kill(ray.get_actor('mine', 'me'));"
    "subprocess.run({!r}, shell=True)"
)


def test_promise_7_stacks_share_one_warm_cluster_until_it_idles(target):
    def stack(name):
        pool = SharedCluster(f"pool-of-{name}", target.spec(), idle_ttl="40s")
        return target.stack(Job("work", "true", pool), name=name)

    assert "shared_cluster.pool-of-a will be created" in str(stack("a").plan())
    name = stack("a").apply()["job.work"].cluster_name
    uid, first_deadline = (
        target.cluster(name).uid,
        stack("a").status()["shared_cluster.pool-of-a"].expires_at,
    )
    for other in "bc":
        [reuse] = [change for change in stack(other).plan().changes if change.action == "reuse"]
        assert "old, also used by a" in reuse.reason
        assert stack(other).apply()["job.work"].cluster_name == name
        assert target.cluster(name).uid == uid

    status = stack("a").status()["shared_cluster.pool-of-a"]
    assert status.holders == ("a", "b", "c")
    assert status.expires_at > first_deadline, "each job restarts the clock"
    assert [change.action for change in stack("a").plan(destroy=True).changes] == [
        "delete",
        "release",
    ]
    stack("a").destroy()
    assert [claim.stack for claim in Claims.of(target.cluster(name)).claims] == ["b", "c"]

    target.until_gone(name)
    assert not stack("b").plan().has_changes
    if not target.is_local:
        assert f"delete cluster {name}: it has been idle" in target.kubectl(
            "logs", "deploy/rayinfra-reaper"
        )
        assert name in target.kubectl("get", "events", "--field-selector=reason=Reaped")


def test_promise_7_twenty_simultaneous_applies_create_one_cluster(target):
    # No node starts here, as twenty drivers would take minutes on two cores.
    pool = SharedCluster("pool", target.never_starting_spec())

    def apply(number):
        stack = target.stack(Job("work", "true", pool), name=f"stack-{number}")
        return stack.apply(no_wait=True)["job.work"]

    with ThreadPoolExecutor(20) as threads:
        results = list(threads.map(apply, range(20)))
    [cluster] = target.backend.list(CLUSTER)
    assert {result.cluster_name for result in results} == {cluster.name}
    assert [job.job.cluster for job in target.backend.list(JOB)] == [cluster.name] * 20
    assert len(Claims.of(cluster).claims) == 20


def test_scope_keeps_equal_specs_apart_and_count_spreads_jobs(target):
    spec = target.never_starting_spec()
    pool, apart = SharedCluster("pool", spec, count=2), SharedCluster("apart", spec, scope="mine")
    jobs = [Job(f"job-{number}", "true", pool) for number in range(4)]
    result = target.stack(*jobs, Job("alone", "true", apart)).apply(no_wait=True)
    used = sorted(result[job].cluster_name for job in jobs)
    assert used[0] == used[1] != used[2] == used[3]
    assert result["job.alone"].cluster_name not in used
    assert len(target.backend.list(CLUSTER)) == 3


def test_promise_8_work_keeps_a_cluster_past_its_idle_ttl_and_rays_own_actors_do_not(target):
    """Each kind of work begins before the one before it ends, and is then the only one."""
    long, direct, driver = target.gate(), target.gate(), target.gate()
    cluster = Cluster("idling", target.spec(head={"ray_resources": {"CPU": 2}}), idle_ttl="3s")
    stack = target.stack(Job("long", long.command, cluster))

    def is_kept_by(work):
        def only_that():
            busy = stack.status()[cluster].busy
            return len(busy) == 1 and work in busy[0]

        wait_for(only_that, f"{work} to be all that runs", interval=1)
        past_the_ttl = target.backend.now() + 9
        wait_for(lambda: target.backend.now() > past_the_ttl, "the idle TTL and two sweeps")
        assert not target.cluster("idling").deleting
        wait_for(only_that, f"{work} to be running still")

    def submit(entrypoint):
        with stack.dashboard(cluster) as ray:
            headers = {**bearer(ray.token), "Content-Type": "application/json"}
            body = json.dumps({"entrypoint": entrypoint}).encode()
            urllib.request.urlopen(
                urllib.request.Request(f"{ray.dashboard_url}/api/jobs/", body, headers)
            )

    stack.apply(no_wait=True)
    long.until_started()
    is_kept_by("job.long")

    submit(f"{direct.command}; {python(LEAVE_ACTORS)}")
    direct.until_started()
    long.open()
    is_kept_by("Ray job raysubmit_")

    direct.open()
    is_kept_by("detached actor mine")
    assert target.cluster("idling").marks[IDLE_SINCE] == "busy"

    # Outside the job that starts it, and without its id, it is a driver like any other.
    detached = (
        f"env -u RAY_JOB_CONFIG_JSON_ENV_VAR setsid -f {python(DRIVER.format(driver.command))}"
    )
    submit(f"{detached} > /dev/null 2>&1; until [ -e {driver.started_file} ]; do sleep 0.2; done")
    is_kept_by("is connected")

    actors = target.backend.ask_ray(target.cluster("idling"), "/api/v0/actors?detail=true")
    alive = [a["class_name"] for a in actors["data"]["result"]["result"] if a["state"] == "ALIVE"]
    assert any("Stats" in name for name in alive), "Ray Data has left its actors"
    driver.open()
    target.until_gone("idling")


def test_promise_8_a_head_that_never_starts_does_not_keep_its_cluster(target):
    stack = target.stack(Cluster("headless", target.never_starting_spec(), idle_ttl="2s"))
    stack.apply(no_wait=True)
    target.until_gone("headless")
    assert [change.action for change in stack.plan().changes] == ["create"]


def test_promise_8_ttl_waits_for_work_unless_forced(target):
    gate, unstarted = target.gate(), target.never_starting_spec()

    def stack(force_ttl=False, **lifetime):
        busy = Cluster("busy", target.spec(), force_ttl=force_ttl, **lifetime)
        awaited = Cluster("awaited", unstarted, **lifetime)
        jobs = Job("running", gate.command, busy), Job("pending", "true", awaited)
        return target.stack(*jobs, name="ttl")

    stack().apply(no_wait=True)
    gate.until_started()
    patient = stack(ttl="1s")
    patient.apply(no_wait=True)
    assert target.sweep(later=60) == []
    assert "goes once idle" in patient.status()["cluster.busy"].expiry
    patient.cancel("pending")
    target.until_gone("awaited")
    assert patient.status()["cluster.busy"].state == "ready"

    stack(ttl="1s", force_ttl=True).apply(target="cluster.busy", no_wait=True, force=True)
    target.until_gone("busy")
    wait_for(lambda: patient.status()["job.running"].state == "failed", "its job to fail")
